"""Files, requests and frames become checked, tidy rows."""
