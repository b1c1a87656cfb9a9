"""Backups, and finding and repairing damaged files."""
