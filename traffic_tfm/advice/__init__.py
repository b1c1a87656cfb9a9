"""What a stored forecast means for someone on the road: alerts and routes. It needs no model."""
