"""A store that 0.1.0 made from many files gets its sources, whole, and can then be corrected like any other."""

import shutil
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable

from tests.making import post, rows_of, with_settings
from traffic_tfm import InputError, Project
from traffic_tfm.store.tables import Table

ARCHIVE = Path(__file__).with_name("released") / "0.1.0-files.tar.xz"


def unpacked(folder):
    shutil.unpack_archive(ARCHIVE, folder, filter="data")
    return Project(folder / "files")


@pytest.fixture
def project(tmp_path):
    return unpacked(tmp_path)


def assert_as_released(project, but=()):
    expected = pd.read_csv(project.folder / "expected.csv", parse_dates=["time"])
    found = Project(project.folder).observations()[expected.columns]
    expected, found = (rows[~rows["segment_id"].isin(but)].reset_index(drop=True) for rows in (expected, found))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def volumes(project, segment_id):
    return project.observations().query("segment_id == @segment_id")["volume"].tolist()


def delete_line(path, number):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:number] + lines[number + 1 :]))


def test_it_is_read_without_a_write_and_migrates_with_the_first(project):
    readings = project.workspace.store.readings
    sequence = readings.sequence()
    assert_as_released(project)
    assert readings.sequence() == sequence
    states = project.sources().set_index("source")["state"]
    assert (len(states), states["data/gone.csv"], states["data/north.csv"]) == (7, "moved away", "read")
    assert DeltaTable(readings.table.uri).metadata().description.endswith("format 2")
    assert_as_released(project)


def test_the_first_ingest_finds_the_hourly_counter_and_changes_nothing_else(project):
    project.ingest()
    assert volumes(project, "slow") == [100] * 48
    assert_as_released(project, but=["slow"])
    assert project.ingest().files_read == 0


@pytest.mark.parametrize("migrated_first", [False, True])
def test_its_files_can_be_mended_and_excluded(project, migrated_first):
    if migrated_first:
        project.ingest()
    delete_line(project.folder / "data" / "log.csv", 30)
    project.ingest()
    delete_line(project.folder / "data" / "north.csv", 10)
    project.ingest()
    assert (len(volumes(project, "log")), len(volumes(project, "north")), volumes(project, "log")[3]) == (47, 47, 777)
    assert [project.exclude(source=name, reason="why").readings for name in ("south.csv", "gone.csv")] == [48, 48]
    assert volumes(project, "south") + volumes(project, "gone") == []
    assert_as_released(project, but=["slow", "log", "north", "south", "gone"])


def test_a_step_and_a_unit_that_are_changed_with_the_upgrade_relabel_nothing(project):
    changed = with_settings(with_settings(project, "15min", "1h"), "km/h", "mph")
    for _ in ("before", "after"):
        gone = changed.observations().query("segment_id == 'gone'")
        assert gone[["volume", "speed"]].round(3).to_numpy().tolist() == [[400, 50]] * 12
        post(changed, rows_of(("north", "2024-05-01 12:00Z", 400)))


def test_a_zone_that_is_changed_with_the_upgrade_is_refused_while_a_file_is_gone(project):
    changed = with_settings(project, '"UTC"', '"Asia/Tokyo"')
    with pytest.raises(InputError, match=r"data/gone\.csv"):
        changed.ingest()
    assert_as_released(changed)


def test_a_migration_that_stops_before_any_of_its_writes_is_finished_by_the_next(tmp_path, monkeypatch):
    committing = Table._committing
    for stop in count():
        project, writes = unpacked(tmp_path / str(stop)), count()

        def commit_or_stop(table, *arguments, stop=stop, writes=writes):
            if next(writes) >= stop:
                raise InputError("stopped")
            return committing(table, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Table, "_committing", commit_or_stop)
            try:
                project.sources()
                break
            except InputError:
                pass
        assert_as_released(project)
        Project(project.folder).compact()
        assert Project(project.folder).exclude(source="south.csv", reason="why").readings == 48
        assert_as_released(project, but=["south"])
    assert stop >= 4
