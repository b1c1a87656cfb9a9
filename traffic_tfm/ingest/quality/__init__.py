"""The data-quality report of an ingest."""
