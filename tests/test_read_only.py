import os
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import KEY, make_project, readings

NOBODY = 65534


@contextmanager
def read_only(project, pattern):
    """Permissions do not bind root, so root acts as another user meanwhile."""
    paths = [project.folder, *project.folder.rglob("*")]
    refusing = {project.folder} if pattern == "." else set(project.folder.glob(pattern))
    for path in paths:
        path.chmod(0o555 if path in refusing else 0o777)
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        for path in paths:
            path.chmod(0o777)


@pytest.mark.skipif(sys.platform == "win32", reason="A folder's mode does not stop writes there.")
@pytest.mark.parametrize("pattern", [".", "store/observations", "store/.locks/*", "store/**/"])
def test_a_post_to_a_read_only_folder_gets_503_and_can_be_repeated(pattern):
    with TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        project = make_project(Path(folder), {"obs.csv": readings(days=1)})
        project.ingest()
        client = TestClient(create_app(project), "http://localhost", headers=KEY, raise_server_exceptions=False)

        def post(hour):
            row = {"segment_id": "a", "time": f"2024-05-01T0{hour}:00Z", "volume": 31}
            return client.post("/v1/observations", json=[row])

        post(0).raise_for_status()
        with read_only(project, pattern):
            refused, read = post(1), client.get("/v1/observations")
        assert (refused.status_code, read.status_code) == (503, 200)
        assert "Permission denied" in refused.json()["detail"]
        assert post(1).json()["added"] == 1
