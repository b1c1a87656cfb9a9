"""Keeps the store true to its sources: what was read, what has changed since, and what a user took out."""
