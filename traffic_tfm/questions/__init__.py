"""What people ask of a forecast: what if, why, which alerts, and which route."""
