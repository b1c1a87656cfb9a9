"""MLflow runs, the model registry, and which model serves."""
