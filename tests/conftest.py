import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from traffic_tfm.pipelines.city import generate_city
from traffic_tfm.pipelines.demo import write_project

from tests.making import SECRET, make_project
from traffic_tfm import Project

CITY_END = pd.Timestamp("2024-06-12T06:00Z")
REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def _smaller_validation_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("traffic_tfm.evaluation.validation.CALIBRATION_ROWS", 4000)
        patch.setattr("traffic_tfm.evaluation.validation.SCORING_ROWS", 6000)
        yield


@pytest.fixture(autouse=True)
def _api_key(monkeypatch):
    monkeypatch.setenv("TRAFFIC_TFM_API_KEY", SECRET)


@pytest.fixture
def clock(monkeypatch):
    """A simulated clock. It stands still until it is set."""
    simulated = SimpleNamespace(now=pd.Timestamp.now("UTC"))
    simulated.set = lambda time: setattr(simulated, "now", pd.Timestamp(time))
    monkeypatch.setattr("traffic_tfm.clock.now", lambda: simulated.now)
    return simulated


@pytest.fixture(scope="session")
def city():
    return generate_city(CITY_END, days=84, blocks=3)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, city):
    """The generated city with a champion and a stored run for both tasks. Tests must not change it."""
    project = write_project(tmp_path_factory.mktemp("city"), city)
    project.ingest()
    project.train("speed", max_steps=250)
    project.train("volume", max_steps=100)
    project.forecast()
    return project


@pytest.fixture
def copied(trained, tmp_path):
    """A copy of `trained` that a test may change."""
    return Project(shutil.copytree(trained.folder, tmp_path / "a copy, 100% #1"))


@pytest.fixture
def project_of(tmp_path):
    """Makes a project from files given as {name: content} and the lines of its settings."""
    made = []

    def make(files, observations="", **options):
        made.append(make_project(tmp_path / f"project{len(made)}", files, observations, **options))
        return made[-1]

    return make


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.exists():
        pytest.skip("The agencies' files are not part of the repository; see CONTRIBUTING.md.")
    return REAL_DATA
