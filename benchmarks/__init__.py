"""Measurements of error and speed. Run each with `python -m benchmarks.NAME`."""
