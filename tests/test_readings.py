"""The store's two quick ways to read, against a plain replay of its commits."""

import shutil

import numpy as np
import pandas as pd
import pytest

from traffic_tfm import InputError, UnavailableError
from traffic_tfm.ingest.from_frames import Choices
from traffic_tfm.instants import as_seconds
from traffic_tfm.panel.grid import Grid
from traffic_tfm.store.readings import Readings

IDS, TIMES = pd.Index(["a", "b", "c"]), pd.date_range("2024-05-01", periods=8, freq="h", tz="UTC")


CONFIG = Choices("1h", "UTC", step="1h", measure="volume", reading_step="1h", task_name="volume").config()


def opened(root):
    return Readings(str(root), CONFIG)


def commit(readings, rows):
    change = readings.begin()
    change.record_settings({"step_s": 3600})
    rows = pd.DataFrame(rows, columns=["segment_id", "time", "volume", "speed"])
    change.land([rows.assign(start=as_seconds(rows["time"]), batch=change.new_batch(), interval_s=3600)])
    return readings.sequence()


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_and_the_summary_follow_corrections_through_compaction_and_a_restart(tmp_path, seed):
    random, readings, states = np.random.default_rng(seed), opened(tmp_path), {}
    expected = np.full((len(TIMES), len(IDS)), np.nan, np.float32)
    for number in range(9):
        steps, segments = np.divmod(random.choice(expected.size, 5, replace=False), len(IDS))
        volumes = np.where(random.random(5) < 0.3, np.nan, random.integers(0, 999, 5))
        sequence = commit(
            readings, {"segment_id": IDS[segments], "time": TIMES[steps], "volume": volumes, "speed": number}
        )
        expected[steps, segments] = np.where(np.isnan(volumes), expected[steps, segments], volumes)
        states[sequence] = expected.copy()
        if number == 4:
            readings.table.compact()
            readings.save_summary()
    readings.table.compact()
    restarted = opened(tmp_path)
    for sequence, values in reversed(states.items()):
        found = restarted.on_grid(
            "volume", IDS[1:], Grid(int(TIMES[1].timestamp()), 3600, 6), sequence, 3600, lambda _: None
        )
        np.testing.assert_equal(found, values[1:7, 1:])
        read = {name: TIMES[np.isfinite(column)] for name, column in zip(IDS, values.T, strict=True)}
        ends = {name: {"first": times[0], "last": times[-1]} for name, times in read.items() if len(times)}
        assert restarted.summary("volume", sequence)[["first", "last"]].to_dict("index") == ends


def test_a_saved_summary_is_not_used_for_a_table_that_was_made_anew(tmp_path):
    commit(readings := opened(tmp_path), [("a", TIMES[0], 1.0, 1.0)])
    readings.save_summary()
    shutil.rmtree(tmp_path / "observations")
    commit(readings := opened(tmp_path), [("b", TIMES[0], 1.0, 1.0)])
    assert readings.summary().index.tolist() == ["b"]


def test_an_error_between_the_parts_of_a_commit_is_raised_as_it_is_and_stores_nothing(tmp_path):
    def parts():
        yield pd.DataFrame({"segment_id": ["a"], "time": TIMES[:1], "volume": 1.0, "sequence": 0})
        raise InputError("the second part is wrong")

    table = opened(tmp_path).table
    with pytest.raises(InputError, match="second part"):
        table.append(parts())
    assert table.read().empty


def test_the_summary_follows_readings_that_were_restored_from_a_backup(tmp_path):
    root, backup = tmp_path / "store", tmp_path / "backup"
    commit(running := opened(root), [("a", TIMES[0], 1.0, 1.0)])
    shutil.copytree(root / "observations", backup)
    commit(running, [("lost", TIMES[1], 1.0, 1.0)])
    running.save_summary()
    shutil.rmtree(root / "observations")
    shutil.copytree(backup, root / "observations")
    for name in "bc":
        commit(opened(root), [(name, TIMES[2], 1.0, 1.0)])
    assert [readings.summary().index.tolist() for readings in (running, opened(root))] == [["a", "b", "c"]] * 2


def test_a_damaged_summary_is_made_again_and_damaged_readings_are_named(tmp_path):
    commit(readings := opened(tmp_path), [("a", TIMES[0], 1.0, 1.0)])
    readings.save_summary()
    next(tmp_path.glob("extents/*.parquet")).write_text("damaged")
    opened(tmp_path).save_summary()
    assert readings.first_and_last.saved.read()["segment_id"].tolist() == ["a"]
    next(tmp_path.glob("observations/*.parquet")).write_text("a damaged file")
    with pytest.raises(UnavailableError, match="observations failed"):
        readings.on_grid("volume", IDS, Grid(int(TIMES[0].timestamp()), 3600, 1), 0, 3600, lambda _: None)
