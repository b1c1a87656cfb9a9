"""MLflow takes these settings only from the environment. They are set while it works for us, and no longer."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Nothing leaves the machine, and a dead server is noticed in seconds, not minutes.
SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

_lock = threading.Lock()
_users = 0
_added: list[str] = []


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """A variable that the user has set is left alone. Calls may nest, and overlap in several threads."""
    global _users
    with _lock:
        _users += 1
        for name in SETTINGS.keys() - os.environ.keys():
            os.environ[name] = SETTINGS[name]
            _added.append(name)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _added and not _users:
                os.environ.pop(_added.pop(), None)
