"""A project's training runs, backtests and comparisons. Each is logged to MLflow."""
