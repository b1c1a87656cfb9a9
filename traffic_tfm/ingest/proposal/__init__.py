"""What `init` makes of the files: settings proposed from names and values, and questions where they do not decide."""
