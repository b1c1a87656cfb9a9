"""Starts the API and MLflow's pages."""

import os
import socket
import sys
from pathlib import Path

from traffic_tfm import Project
from traffic_tfm.errors import InputError
from traffic_tfm.progress import say


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None


def serve_api(project: Project, host: str, port: int) -> None:
    import uvicorn
    from uvicorn.importer import import_from_string

    # The service is named, not imported: `pipelines` and `service` do not depend on each other.
    application = import_from_string("traffic_tfm.service.app:create_app")(project, host)
    _check_free(host, port)
    say(f"The map is at http://{host}:{port}; the API is described at /docs. Stop with Ctrl+C.")
    uvicorn.run(application, host=host, port=port, log_level="warning")


def serve_mlflow(project: Project, port: int) -> None:
    location = project.workspace.mlflow
    if location.uri.startswith("http"):
        print(f"This project uses the MLflow server at {location.shown_uri}.")
        return
    _check_free("127.0.0.1", port)
    project.workspace.tracker  # noqa: B018  (sets up the database, and follows a move of the folder)
    say(f"MLflow is starting on http://127.0.0.1:{port}. Stop with Ctrl+C.")
    settings = {
        "MLFLOW_BACKEND_STORE_URI": location.uri,
        "MLFLOW_REGISTRY_STORE_URI": location.uri,
        "PYTHONWARNINGS": "ignore",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # 1.5 GB of workers for features that are not used here
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    options = [
        *("--host=127.0.0.1", f"--port={port}", f"--allowed-hosts=127.0.0.1:{port},localhost:{port}", "--workers=1"),
        *(
            "--no-serve-artifacts",
            f"--default-artifact-root={location.artifacts}",
            "--uvicorn-opts=--log-level warning",
        ),
    ]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *options], os.environ | settings)
