"""Real servers on loopback: Postgres, an S3 server, and the compose file's services as local processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.making import free_port, wait_for

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = [Path(sys.executable).parent, *Path("/usr/lib/postgresql").glob("*/bin"), ROOT / ".tools" / "bin"]
PATH = os.pathsep.join([*map(str, FOLDERS), os.environ["PATH"]])


def program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"{name} is not installed; see CONTRIBUTING.md.")


@contextmanager
def process(command, **options):
    with subprocess.Popen([program(command[0]), *map(str, command[1:])], **options) as started:
        try:
            yield started
        finally:
            started.terminate()
            try:
                started.wait(30)
            except subprocess.TimeoutExpired:
                started.kill()


def compose_services(env_file):
    command = [program("docker-compose"), "--env-file", env_file, "--profile", "gpu", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env={"PATH": PATH}))["services"]


@contextmanager
def postgres(user, password, port):
    """With a database named like its user, as the official image makes one."""
    unprivileged = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        if unprivileged:
            shutil.chown(folder, "nobody")
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **unprivileged}
        subprocess.run(
            [program("initdb"), "-D", "data", "-U", user, "--pwfile", "password", "-A", "scram-sha-256", "-N"],
            check=True,
            **options,
        )
        with process(["postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"], **options):
            create = [program("createdb"), "-h", "127.0.0.1", "-p", str(port), "-U", user, user]
            wait_for(lambda: subprocess.run(create, env=os.environ | {"PGPASSWORD": password}).returncode == 0)
            yield


@contextmanager
def s3(folder):
    """Yields the environment for its bucket `traffic`."""
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests"}
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "s3.port.iceberg": 0,
        "master.volumeSizeLimitMB": 64,
        "volume.max": 50,
    }
    command = [
        "weed",
        "server",
        "-s3",
        "-master.telemetry=false",
        *(f"-{name}={value}" for name, value in options.items()),
    ]
    with process(command, env=os.environ | keys, stderr=subprocess.DEVNULL, cwd=folder) as server:
        address = f"http://127.0.0.1:{ports['s3.port']}"
        wait_for(lambda: httpx.get(address).status_code)
        wait_for(lambda: httpx.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/traffic/").is_success)
        try:
            yield keys | {"AWS_ENDPOINT_URL": address, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
        finally:
            server.kill()  # an orderly stop takes ten seconds
