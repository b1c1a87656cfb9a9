"""Tidy frames become a (time, segment) panel, from which windows are cut. It knows no store."""
