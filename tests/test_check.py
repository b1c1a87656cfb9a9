import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable

from tests.making import cli, make_project, readings, write
from tests.test_backup import LATER, post
from traffic_tfm import Project
from traffic_tfm.live.upkeep import tables_by_lock
from traffic_tfm.store.inventory import table_names

FILES = {
    "obs1.csv": readings(),
    "obs2.csv": readings(["c"]),
    "roads.csv": "segment_id,latitude,longitude\na,52.5,13.4\nb,52.51,13.4\nc,52.52,13.4",
}
POSTS = 12  # enough for a checkpoint of the log


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Commit 0 of its readings has the files, 1 to 12 an hour of posted rows each, and 13 an exclusion."""
    project = make_project(tmp_path_factory.mktemp("whole"), FILES, more='[[segments]]\npaths = "roads.csv"')
    project.ingest()
    project.train(max_steps=2)
    project.promote(1)
    project.forecast()
    for hour in range(POSTS):
        post(project, LATER[2 * hour : 2 * hour + 2])
    project.exclude("a", start="2024-04-25", end="2024-04-26", reason="stuck")
    project.forecast()
    project.monitor()
    return project


@pytest.fixture
def project(whole, tmp_path):
    return Project(shutil.copytree(whole.folder, tmp_path / "roads"))


def largest(project, pattern):
    return max(project.folder.glob(pattern), key=lambda path: path.stat().st_size)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def overwrite_inside(path):
    with path.open("r+b") as file:
        file.seek(30)
        file.write(b"\xff" * 200)


def contents(folder):
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def repaired(project, capsys):
    """Checks, repairs and checks again. Returns what the first two said."""
    before = contents(project.folder / "store")
    found, repair = (cli(capsys, "check", "-p", project.folder, *more) for more in ([], ["--repair"]))
    assert (found[0], repair[0]) == (1, 0), repair
    assert "check --repair" in found[1]
    assert before <= contents(project.folder)
    assert Project(project.folder).check().damage == []
    return found[1], repair[1]


def assert_runs_on(project, whole):
    """A correction must win, which it does only if the store's numbers have gone on rising."""
    assert project.workspace.store.readings.sequence() > whole.workspace.store.readings.sequence()
    post(project, LATER[:1].assign(volume=7))
    assert project.observations(LATER["time"][0]).query("segment_id == 'a'")["volume"].iloc[0] == 7
    assert len(project.forecast()) == 9
    project.compact()
    assert project.check().damage == []


def test_a_whole_project_passes_and_is_left_as_it_is(project, capsys):
    before = contents(project.folder)
    assert cli(capsys, "check", "--repair", "-p", project.folder)[:2] == (0, "Nothing is damaged or missing.\n")
    assert contents(project.folder) == before
    known = {table.name for tables in tables_by_lock(project.workspace.store).values() for table in tables}
    assert set(table_names(project.workspace.store.root)) - known == {"extents"}


@pytest.mark.parametrize(
    ("harm", "words"), [(cut_short, "cut short"), (overwrite_inside, "corrupt"), (os.remove, "missing")]
)
def test_readings_from_files_come_back_without_undoing_a_correction_or_an_exclusion(
    project, whole, capsys, harm, words
):
    post(project, FILES["obs1.csv"][:1].assign(volume=1))
    rows = project.observations()
    harm(path := largest(project, "store/observations/*.parquet"))
    status, _, error = cli(capsys, "export", "observations", "--out", project.folder / "o.csv", "-p", project.folder)
    assert (status, len(error.splitlines())) == (1, 1)
    assert "Run `traffic-tfm check -p" in error

    found, repair = repaired(project, capsys)
    assert (
        f"observations/{path.name}: {words}. It held 720 rows, from 2024-04-21 02:00 CEST to 2024-05-01 01:00 CEST. "
        "Sources: obs1.csv, obs2.csv."
    ) in found
    assert "Not recovered" not in repair
    pd.testing.assert_frame_equal(project.observations(), rows)
    assert_runs_on(project, whole)


def test_posted_rows_and_files_that_are_gone_are_named_as_lost(project, capsys):
    project.compact()
    for path in project.folder.glob("store/observations/*.parquet"):
        cut_short(path)
    (project.folder / "obs2.csv").rename(project.folder / "away.csv")
    _, repair = repaired(project, capsys)
    assert "Not recovered: rows that were posted" in repair
    assert "gone or cannot be read: obs2.csv. Put them back" in repair
    assert len(project.observations()) == 480 - 24
    (project.folder / "away.csv").rename(project.folder / "obs2.csv")
    project.ingest(reread=True)
    assert len(project.observations()) == 720 - 24


def test_a_merged_file_is_replaced_by_those_that_it_was_made_from(project, whole, capsys):
    project.compact()
    cut_short(largest(project, "store/observations/*.parquet"))
    assert "Not recovered" not in repaired(project, capsys)[1]
    pd.testing.assert_frame_equal(project.observations(), whole.observations())


@pytest.mark.slow
@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("*11.json", os.remove),
        ("*12.json", cut_short),
        ("*.checkpoint.parquet", cut_short),
        ("*.checkpoint.parquet", os.remove),
        ("_last_checkpoint", cut_short),
        ("*", os.remove),
    ],
)
def test_a_broken_log_loses_no_reading_and_doubles_none(project, whole, capsys, pattern, harm, compacted):
    if compacted:
        project.compact()
    for path in project.folder.glob(f"store/observations/_delta_log/{pattern}"):
        harm(path)
    assert "Not recovered" not in repaired(project, capsys)[1]
    pd.testing.assert_frame_equal(project.observations(), whole.observations())
    assert not project.workspace.store.readings.table.read().duplicated().any()
    assert_runs_on(project, whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "lost"),
    [
        ("observations", "rows that were posted"),
        ("sources", "where readings came from"),
        ("amendments", "exclusions"),
        ("settings", "earlier units"),
        ("segments", "segments that the files no longer list"),
        ("runs", "stored forecasts"),
        ("forecasts", "stored forecasts"),
        ("scores", "live scores"),
    ],
)
def test_a_missing_table_does_not_pass_for_a_new_one(project, whole, capsys, table, lost):
    shutil.rmtree(project.folder / "store" / table)
    status, _, error = cli(capsys, "compact", "-p", project.folder)
    assert (status, f"{table} is missing. Run `traffic-tfm check" in error) == (1, True)
    found, repair = repaired(project, capsys)
    assert f"{table}: the table is missing" in found
    assert lost in repair
    expected = 720 + 2 * POSTS * (table != "observations") - 24 * (table != "amendments")
    assert len(project.observations()) == expected
    assert project.segments()["geometry"].notna().all()
    post(project, LATER[-2:])
    assert_runs_on(project, whole)
    assert project.stored_forecast()["origin"][0] == pd.Timestamp("2024-05-02T00:00Z")


@pytest.mark.parametrize(
    ("older", "words"),
    [
        ("observations", "Sources: obs3.csv"),
        ("sources", "lacks the record of the newest readings"),
        ("forecasts", "lacks the rows of the newest run"),
    ],
)
def test_a_copy_whose_tables_are_of_different_moments_is_made_whole(project, whole, capsys, older, words):
    write(project.folder, {"obs3.csv": readings(["c"], days=1, end="2024-05-01T12:00Z")})
    os.utime(project.folder / "obs3.csv", (0, 0))
    project.ingest()
    project.forecast()
    rows = project.observations()
    shutil.rmtree(project.folder / "store" / older)
    shutil.copytree(whole.folder / "store" / older, project.folder / "store" / older)
    assert words in repaired(project, capsys)[0]
    project = Project(project.folder)
    assert len(project.stored_forecast()) == 9
    pd.testing.assert_frame_equal(project.observations(), rows)
    assert_runs_on(project, whole)


def test_a_repair_that_could_not_read_the_files_again_is_still_due(project, whole, capsys):
    cut_short(largest(project, "store/observations/*.parquet"))
    write(project.folder, {"roads.csv": "nothing,of,use\n1,2,3\n"})
    status, said, _ = cli(capsys, "check", "--repair", "-p", project.folder)
    assert (status, "could not be read again" in said) == (1, True)
    write(project.folder, {"roads.csv": FILES["roads.csv"]})
    assert "has not yet read the source files again" in repaired(project, capsys)[0]
    pd.testing.assert_frame_equal(project.observations(), whole.observations())


@pytest.mark.parametrize(
    ("pattern", "harm", "words"),
    [
        ("models/task/1-*/weights.safetensors", overwrite_inside, "It held version 1"),
        ("models/task/1-*", shutil.rmtree, "missing"),
        ("models/task/serving", overwrite_inside, "It named the model that serves"),
        ("mlflow/mlflow.db", cut_short, "mlflow/mlflow.db: corrupt"),
    ],
)
def test_the_champion_serves_again_after_damage_to_it_or_to_mlflow(project, capsys, pattern, harm, words):
    harm(largest(project, pattern))
    assert words in repaired(project, capsys)[0]
    assert set(Project(project.folder).forecast()["model_version"]) == {"1"}


def test_a_store_of_a_later_format_is_not_repaired(project, capsys):
    DeltaTable(project.workspace.store.readings.table.uri).alter.set_table_description("traffic-tfm store, format 9")
    status, _, error = cli(capsys, "check", "--repair", "-p", project.folder)
    assert (status, "Upgrade traffic-tfm" in error) == (2, True)


def test_a_store_of_the_first_release_is_backed_up_checked_and_repaired(tmp_path, capsys):
    shutil.unpack_archive(Path(__file__).parent / "released" / "0.1.0.tar.xz", tmp_path / "released", filter="data")
    original = Project(next(tmp_path.rglob("traffic.toml")).parent)
    project = Project(original.backup(tmp_path / "copy").folder)
    assert project.check().damage == []
    cut_short(largest(project, "store/observations/*.parquet"))
    found, repair = repaired(project, capsys)
    assert "Sources: " in found
    assert "any of the lost readings that were posted" in repair
    pd.testing.assert_frame_equal(project.observations(), original.observations())


def test_damage_that_only_a_query_would_meet_is_found(project):
    path = largest(project, "store/observations/*.parquet")
    content = path.read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    path.write_bytes(content[: footer - 400] + b"\xff" * 400 + content[footer:])  # the index of its pages
    assert [(found.file, found.problem) for found in project.check().damage] == [(path.name, "corrupt")]
