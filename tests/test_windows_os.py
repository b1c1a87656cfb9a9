"""What differs on Windows, imitated so that any system can check it."""

import mimetypes
import os
import socket
import subprocess
import sys
import tomllib
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pandas as pd
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from packaging.requirements import Requirement
from traffic_tfm.pipelines import options, servers
from traffic_tfm.service.routes.page import STATIC
from traffic_tfm.service.static_files import PageFiles

from tests.making import cli, free_port
from traffic_tfm import InputError, outputs, saving
from traffic_tfm.training import devices

READINGS = {"obs.csv": "segment_id,timestamp,volume\nA,2024-05-01T00:00Z,1\n"}


@pytest.fixture
def on_windows(monkeypatch):
    """Only the project's modules are told that this is Windows, because libraries would load its DLLs."""
    windows = SimpleNamespace(platform="win32", executable=sys.executable, exit=sys.exit)
    for module in (devices, options, saving, servers):
        monkeypatch.setattr(module, "sys", windows, raising=False)


@pytest.mark.skipif(sys.platform != "linux", reason="Open files are listed in /proc.")
@pytest.mark.parametrize("name", ["forecast.csv", "forecast.parquet"])
def test_a_table_is_closed_before_it_is_moved_into_place(name, tmp_path):
    with outputs.table_writer(tmp_path / name) as write:
        write(pd.DataFrame({"volume": [1, 2]}))
    open_files = [link.resolve() for link in Path("/proc/self/fd").iterdir()]
    assert tmp_path / name not in open_files


def test_times_are_written_without_arrows_time_zone_database(monkeypatch):
    monkeypatch.delattr("pyarrow.compute.strftime")
    frame = pd.DataFrame({"time": [pd.Timestamp("2024-05-01 02:00:00.7", tz="Europe/Berlin"), pd.NaT]})
    assert outputs.to_json(frame) == '[{"time":"2024-05-01T00:00:00Z"},{"time":null}]'
    assert outputs.to_csv(frame).splitlines() == [b'"time"', b'"2024-05-01T00:00:00Z"', b""]


def test_a_new_file_is_not_written_in_a_private_folder(tmp_path, monkeypatch):
    """On Windows, Python gives a folder of mode 0o700 an owner-only access list, which its files keep for good."""
    modes, make_folder = [], os.mkdir

    def note_mode(path, mode=0o777):
        modes.append(mode)
        make_folder(path, mode)

    monkeypatch.setattr(os, "mkdir", note_mode)
    with saving.replacing(tmp_path / "forecast.gpkg") as part:
        assert part.name == "forecast.gpkg"
        part.write_text("new")
    assert set(modes) == {0o777}
    assert os.listdir(tmp_path) == ["forecast.gpkg"]


def refuse_to_replace(monkeypatch, times):
    """Windows refuses in this way while another program has the file open."""
    refusals, replace = iter(range(1, times + 1)), Path.replace

    def refuse_at_first(source, target):
        if next(refusals, None):
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_at_first)


def test_a_file_is_replaced_once_its_reader_has_closed_it(on_windows, tmp_path, monkeypatch):
    refuse_to_replace(monkeypatch, times=2)
    with saving.replacing(tmp_path / "forecast.csv") as part:
        part.write_text("new")
    assert (tmp_path / "forecast.csv").read_text() == "new"


def test_a_file_that_stays_open_is_left_whole_with_nothing_beside_it(on_windows, tmp_path, monkeypatch):
    path = tmp_path / "forecast.csv"
    path.write_text("old")
    refuse_to_replace(monkeypatch, times=1000)
    with pytest.raises(InputError, match="open in another program"), saving.replacing(path) as part:
        part.write_text("new")
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["forecast.csv"]


def test_a_project_on_a_mapped_drive_keeps_its_drive_letter(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "resolve", lambda _: PureWindowsPath(r"\\server\share\roads"))
        folder = saving.full_path(tmp_path / "data" / ".." / "roads")
    assert folder == tmp_path / "roads"


def test_a_project_named_by_its_network_path_is_told_to_map_a_drive(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "resolve", lambda path: PureWindowsPath(str(path)))
        patch.setattr(saving, "Path", PureWindowsPath)
        with pytest.raises(InputError) as refusal:
            saving.full_path(Path("//server/share/roads"))
    assert r'net use T: "\\server\share"' in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content_type"),
    [("main.js", "text/javascript"), ("vendor/maplibre-gl.mjs", "text/javascript"), ("page.css", "text/css")],
)
def test_content_types_do_not_come_from_the_registry(name, content_type, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, Path(name).suffix, "text/plain")
    app = FastAPI()
    app.mount("/static", PageFiles(directory=STATIC))
    assert TestClient(app).get(f"/static/{name}").headers["content-type"] == f"{content_type}; charset=utf-8"


def test_mlflow_runs_as_a_child_that_sends_nothing_out(on_windows, project_of, monkeypatch, capsys):
    project, port, started = project_of(READINGS), free_port(), {}
    experiment = project.workspace.tracker.client.get_experiment_by_name("traffic-tfm")

    def start(command, env):
        started.update(command=command, variables=env)
        return 3

    monkeypatch.setattr(subprocess, "call", start)
    monkeypatch.delattr(os, "execve")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    monkeypatch.delenv("MLFLOW_MODEL_CATALOG_URI", raising=False)
    status, _, said = cli(capsys, "mlflow", "-p", project.folder, "--port", port)
    assert status == 3
    assert "--uvicorn-opts=--log-level warning" in started["command"]
    assert started["variables"]["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert started["variables"]["MLFLOW_MODEL_CATALOG_URI"] == ""
    assert f"http://127.0.0.1:{port}/#/experiments/{experiment.experiment_id}/runs?" in said


def test_a_port_in_use_is_explained_in_the_words_of_the_socket(project_of, monkeypatch, capsys):
    def refuse(*_, **__):
        raise OSError(10048, "Only one usage is permitted (while attempting to bind on address ('127.0.0.1', 8000))")

    monkeypatch.setattr(socket, "create_server", refuse)
    said = cli(capsys, "mlflow", "-p", project_of(READINGS).folder)[2]
    assert "Only one usage is permitted. Choose another --port." in said


def test_several_devices_need_no_process_groups_or_unix_signals(on_windows, tmp_path, monkeypatch):
    for name in ("os.killpg", "signal.SIGKILL", "signal.SIGHUP"):
        monkeypatch.delattr(name, raising=False)
    assert devices._run([sys.executable, "-c", "raise SystemExit(2)"], str(tmp_path)) == 2


@pytest.mark.parametrize(
    ("folder", "typed"),
    [
        ("roads", "roads"),
        ("Straßen", "Straßen"),
        (r"C:\My roads", r'"C:\My roads"'),
        ("R&D", '"R&D"'),
        ("T:\\", r'"T:\\"'),
    ],
)
def test_arguments_are_quoted_for_the_command_prompt(folder, typed, on_windows):
    assert options.quote_for_shell(folder) == typed


def test_a_suggested_command_names_the_project_in_double_quotes(on_windows, project_of, tmp_path, capsys):
    folder = project_of(READINGS).folder.rename(tmp_path / "my roads")
    assert f'`traffic-tfm run -p "{folder}"`' in cli(capsys, "forecast", "-p", folder)[2]


def test_a_pattern_is_saved_as_it_was_typed(tmp_path, monkeypatch, capsys):
    """Typer expands patterns itself where `os.name` is "nt", even those in quotes."""
    windows = SimpleNamespace(**vars(os) | {"name": "nt"})
    monkeypatch.setattr("typer.core.os", windows)
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"A,2024-05-01T{hour:02}:00Z,{hour}\n" for hour in range(24))
    Path("may.csv").write_text(f"segment_id,timestamp,volume\n{rows}")
    cli(capsys, "init", ".", "--observations", "*.csv", "--timezone", "UTC")
    assert 'paths = ["*.csv"]' in Path("traffic.toml").read_text("utf-8")


def test_windows_gets_a_pyarrow_that_needs_no_downloaded_time_zones():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    allowed_versions = [
        requirement.specifier
        for requirement in map(Requirement, project["dependencies"])
        if requirement.name == "pyarrow"
        if not requirement.marker or requirement.marker.evaluate({"sys_platform": "win32"})
    ]
    assert not all("23.0.1" in versions for versions in allowed_versions)
