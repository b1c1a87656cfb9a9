import multiprocessing
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pandas as pd
import pytest

from tests import crashing, servers
from tests.making import cli, make_project, readings, wait_for, write
from traffic_tfm import InputError, Project, UnavailableError
from traffic_tfm.ingest.from_requests import PostedBody, store_posted_observations
from traffic_tfm.store.folders import Folder

LATER = readings(days=1, end="2024-05-02T00:00Z")


def post(project, rows):
    store_posted_observations(project.workspace, PostedBody(rows.to_csv(index=False).encode(), ".csv"))


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_backup_is_a_whole_project_that_needs_nothing_of_the_original(project_of, tmp_path, capsys):
    project = project_of({"obs.csv": readings(), "notes/read me.txt": "kept"})
    project.ingest()
    project.train(max_steps=2)
    project.promote(1)
    for hour in range(12):  # past a checkpoint of the log
        post(project, LATER[2 * hour : 2 * hour + 2])
    project.exclude("a", start="2024-04-25", end="2024-04-26", reason="stuck")
    forecast, rows = project.forecast(), project.observations()
    status, said, _ = cli(capsys, "backup", "-p", project.folder, "--out", tmp_path / "a copy, 100% #1")
    written_ns = (project.folder / "obs.csv").stat().st_mtime_ns
    shutil.rmtree(project.folder)

    copy = Project(tmp_path / "a copy, 100% #1")
    assert (status, "Copied the project" in said, copy.check().is_sound) == (0, True, True)
    assert (copy.folder / "obs.csv").stat().st_mtime_ns == written_ns
    assert (copy.folder / "notes" / "read me.txt").read_text() == "kept"
    assert copy.ingest().files_read == 0
    pd.testing.assert_frame_equal(copy.observations(), rows)
    assert copy.stored_forecast()["q50"].tolist() == forecast["q50"].tolist()
    shutil.rmtree(next(copy.folder.glob("models/task/1-*")))  # so it must come from the copy's MLflow
    assert set(copy.forecast()["model_version"]) == {"1"}
    copy.compact()


def test_what_mlflow_has_not_committed_stays_out_of_a_backup(project_of, tmp_path):
    project = project_of({"obs.csv": readings(days=1)})
    (project.folder / "mlflow").mkdir()
    with closing(sqlite3.connect(project.folder / "mlflow" / "mlflow.db")) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE runs (n); INSERT INTO runs VALUES (1)")
        database.execute("INSERT INTO runs VALUES (2)")
        project.backup(tmp_path / "copy")
    assert os.listdir(tmp_path / "copy" / "mlflow") == ["mlflow.db"]
    with closing(sqlite3.connect(tmp_path / "copy" / "mlflow" / "mlflow.db")) as copy:
        assert copy.execute("SELECT n FROM runs").fetchall() == [(1,)]


@pytest.mark.parametrize("how", ["setting", "link", "variable"])
def test_the_copy_of_a_store_that_lies_elsewhere_uses_its_own(project_of, tmp_path, monkeypatch, how):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    if how == "variable":
        monkeypatch.setenv("TRAFFIC_TFM_STORE", str(elsewhere))
    project = project_of({"obs.csv": readings(days=1)}, top=f"store = '{elsewhere}'" if how == "setting" else "")
    if how == "link":
        (project.folder / "store").symlink_to(elsewhere)
    project.ingest()
    said = str(project.backup(tmp_path / "copy"))
    assert ("Unset TRAFFIC_TFM_STORE" in said) == (how == "variable")
    with pytest.raises(InputError, match="lies inside"):
        project.backup(elsewhere / "copy")
    monkeypatch.delenv("TRAFFIC_TFM_STORE", raising=False)
    before = files_of(elsewhere)
    post(copy := Project(tmp_path / "copy"), LATER)
    assert len(copy.observations()) == 96
    assert files_of(elsewhere) == before


@pytest.mark.parametrize(("out", "words"), [("project0/copy", "lies inside"), ("full", "not an empty folder")])
def test_a_target_in_use_is_refused(project_of, tmp_path, capsys, out, words):
    project = project_of({"obs.csv": readings(days=1)})
    write(tmp_path / "full", {"mine.txt": "mine"})
    before = files_of(tmp_path)
    status, _, said = cli(capsys, "backup", "-p", project.folder, "--out", tmp_path / out)
    assert (status, words in said, files_of(tmp_path)) == (2, True, before)


def test_a_backup_that_was_interrupted_does_not_open(project_of, tmp_path, monkeypatch):
    project = project_of({"obs.csv": readings(days=1)})
    project.ingest()

    def interrupt(path):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("traffic_tfm.safekeeping.backup._flush", interrupt)
        project.backup(tmp_path / "copy")
    with pytest.raises(InputError, match=r"has no traffic\.toml"):
        Project(tmp_path / "copy")
    with pytest.raises(InputError, match="not finished"):
        project.backup(tmp_path / "copy")


def test_a_damaged_store_gives_no_backup(project_of, tmp_path):
    project = project_of({"obs.csv": readings(days=1)})
    project.ingest()
    next(project.folder.glob("store/observations/*.parquet")).write_text("cut short")
    with pytest.raises(UnavailableError, match="traffic-tfm check"):
        project.backup(tmp_path / "copy")
    assert not (tmp_path / "copy" / "traffic.toml").exists()


@pytest.mark.slow
def test_a_store_on_s3_is_copied_to_a_folder_and_repaired_where_it_is(tmp_path, monkeypatch):
    with servers.s3(tmp_path) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        project = make_project(tmp_path / "roads", {"obs.csv": readings()}, top='store = "s3://traffic/north"')
        project.ingest()
        project.train(max_steps=2)
        project.forecast()
        project.backup(tmp_path / "copy")
        assert project.check().is_sound

        table = Folder("s3://traffic/north/observations")
        [name] = table.names("")
        table.write(name, table.read(name)[:500])
        with pytest.raises(UnavailableError, match="traffic-tfm check"):
            Project(project.folder).observations()
        assert project.check(repair=True).is_sound
        assert len(project.observations()) == 480
        assert next(project.folder.glob(f"damaged/*/observations/{name}")).stat().st_size == 500
    post(copy := Project(tmp_path / "copy"), LATER)  # the server is gone by now
    assert (len(copy.observations()), len(copy.stored_forecast()), copy.check().is_sound) == (528, 6, True)


@pytest.mark.slow
def test_backups_beside_a_live_feed_all_open_whole(project_of, tmp_path):
    """Set BACKUPS for more of them."""
    project = project_of({"obs.csv": readings()})
    project.ingest()
    project.train(max_steps=2)
    project.forecast()
    folder, names = project.folder, ("post", "drop", "forecast", "compact")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.crashing", "traffic_tfm.live.upkeep"])
    workers = [context.Process(target=crashing.work, args=[name, folder], daemon=True) for name in names]
    acknowledged = []
    try:
        for worker in workers:
            worker.start()
        wait_for(lambda: all(crashing.notes(folder, name) for name in names) or crashing.notes(folder, "errors"), 300)
        for number in range(int(os.environ.get("BACKUPS", 5))):
            acknowledged.append({name: crashing.notes(folder, name) for name in ("post", "drop")})
            project.backup(tmp_path / f"backup{number}")
            time.sleep(0.3)
        assert project.check().damage == []
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    print("done beside the backups:", {name: len(crashing.notes(folder, name)) for name in names})
    assert crashing.notes(folder, "errors") == []
    assert acknowledged[0] != acknowledged[-1]

    for number, batches in enumerate(acknowledged):
        copy = Project(tmp_path / f"backup{number}")
        assert copy.check().damage == []
        rows = copy.observations(crashing.START)
        expected = pd.concat(crashing.batch(name, int(n)) for name, numbers in batches.items() for n in numbers)
        assert len(expected.merge(rows, on=["segment_id", "time", "volume"])) == len(expected)
        assert len(rows) % crashing.ROWS == 0
        assert copy.stored_forecast()["q50"].notna().all()

        copy.ingest()
        dropped = copy.observations(crashing.START)["segment_id"].str.startswith("drop").sum()
        assert dropped == crashing.ROWS * len(list(copy.folder.glob("obs-*.csv")))
        assert len(copy.forecast())
