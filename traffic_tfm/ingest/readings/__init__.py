"""Tables of readings become one checked row for each segment and interval."""
