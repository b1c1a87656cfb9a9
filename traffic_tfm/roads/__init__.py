"""Geometry: tiles, links between segments, snapping, and the graph for routes."""
