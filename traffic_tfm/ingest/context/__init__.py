"""Reads the context of the readings: segments, links, weather, calendars and events."""
