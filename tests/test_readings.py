"""The store's two quick ways to read, against a plain replay of its commits."""

import shutil

import numpy as np
import pandas as pd
import pytest

from traffic_tfm import InputError
from traffic_tfm.store.readings import Readings

IDS, TIMES = pd.Index(["a", "b", "c"]), pd.date_range("2024-05-01", periods=8, freq="h", tz="UTC")


def commit(readings, rows):
    readings.add(
        [
            pd.DataFrame(rows, columns=["segment_id", "time", "volume", "speed"])
            .astype({"segment_id": "category"})
            .assign(old=False)
        ]
    )
    return readings.sequence()


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_and_the_summary_follow_corrections_through_compaction_and_a_restart(tmp_path, seed):
    random, readings, states = np.random.default_rng(seed), Readings(str(tmp_path)), {}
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
    restarted = Readings(str(tmp_path))
    for sequence, values in reversed(states.items()):
        found = restarted.on_grid("volume", IDS[1:], int(TIMES[1].timestamp()), 3600, 6, sequence)
        np.testing.assert_equal(found, values[1:7, 1:])
        read = {name: TIMES[np.isfinite(column)] for name, column in zip(IDS, values.T, strict=True)}
        ends = {name: {"first": times[0], "last": times[-1]} for name, times in read.items() if len(times)}
        assert restarted.summary("volume", sequence).to_dict("index") == ends


def test_a_saved_summary_is_not_used_for_a_table_that_was_made_anew(tmp_path):
    commit(readings := Readings(str(tmp_path)), [("a", TIMES[0], 1.0, 1.0)])
    readings.save_summary()
    shutil.rmtree(tmp_path / "observations")
    commit(readings := Readings(str(tmp_path)), [("b", TIMES[0], 1.0, 1.0)])
    assert readings.summary().index.tolist() == ["b"]


def test_an_error_between_the_parts_of_a_commit_is_raised_as_it_is_and_stores_nothing(tmp_path):
    def parts():
        yield pd.DataFrame({"segment_id": ["a"], "time": TIMES[:1], "volume": 1.0, "sequence": 0})
        raise InputError("the second part is wrong")

    table = Readings(str(tmp_path)).table
    with pytest.raises(InputError, match="second part"):
        table.append(parts())
    assert table.read().empty
