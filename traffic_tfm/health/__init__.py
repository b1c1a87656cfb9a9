"""The one judge of a sensor's health, for reports, forecasts, alerts and `status`. It needs no torch."""
