"""What surrounds the readings: segments, links, weather, calendars and events."""
