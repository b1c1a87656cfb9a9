"""Starts the API and MLflow's pages."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from traffic_tfm import Project
from traffic_tfm.errors import InputError
from traffic_tfm.progress import say

MLFLOW_SETTINGS = {
    # Nothing may leave the machine.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # The job workers take 1.5 GB, for features that are not used here.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    # The address of the runs should stay in sight.
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "PYTHONWARNINGS": "ignore",
}


def serve_api(project: Project, host: str, port: int) -> None:
    import uvicorn
    from uvicorn.importer import import_from_string

    # The service is named, not imported: `pipelines` and `service` do not depend on each other.
    create_app = import_from_string("traffic_tfm.service.app:create_app")
    application = create_app(project, host)
    _check_port_is_free(host, port)
    say(f"The map is at http://{host}:{port}; the API is described at /docs. Stop with Ctrl+C.")
    uvicorn.run(application, host=host, port=port, log_level="warning")


def serve_mlflow(project: Project, port: int) -> None:
    """Prints the address of the project's runs, and serves them unless the project has an MLflow server already."""
    location = project.workspace.mlflow
    if location.is_http:
        print(f"This project uses an MLflow server. Its runs are at {_runs_page(project, location.shown_uri)}")
        return
    _check_port_is_free("127.0.0.1", port)
    runs_page = _runs_page(project, f"http://127.0.0.1:{port}")
    say(f"MLflow is starting. Stop with Ctrl+C.\nThis project's runs are at {runs_page}")
    options = [
        "--host=127.0.0.1",
        f"--port={port}",
        f"--allowed-hosts=127.0.0.1:{port},localhost:{port}",
        "--workers=1",
        "--no-serve-artifacts",
        f"--default-artifact-root={location.artifacts}",
        "--uvicorn-opts=--log-level warning",
    ]
    variables = {
        **os.environ,
        **MLFLOW_SETTINGS,
        # A database's address can hold a password, which other users could read on a command line.
        "MLFLOW_BACKEND_STORE_URI": location.uri,
        "MLFLOW_REGISTRY_STORE_URI": location.uri,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    _hand_over_to([sys.executable, "-P", "-m", "mlflow", "server", *options], variables)


def _runs_page(project: Project, server: str) -> str:
    """MLflow's front page leads to traces, of which a project has none. This is the table of training runs."""
    # Opening the tracker also sets up the database, and follows a move of the project's folder.
    experiment_id = project.workspace.tracker.experiment_id
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def _hand_over_to(command: list[str], variables: dict[str, str]) -> NoReturn:
    """Runs `command` in place of this process, so that a signal to stop reaches it."""
    if sys.platform == "win32":
        # There, execve splits arguments at their spaces and returns to the prompt. Ctrl+C reaches a child anyway.
        sys.exit(subprocess.call(command, env=variables))
    os.execve(command[0], command, variables)


def _check_port_is_free(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        # os.strerror does not know the numbers of Windows' socket errors.
        reason = str(error.strerror).partition(" (while attempting")[0]
        raise InputError(f"Cannot listen on {host}:{port}: {reason}. Choose another --port.") from None
