"""Files become tables, and their cells become text, numbers, times and shapes."""
