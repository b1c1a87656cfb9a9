"""Random histories of a project, against a plain reference that keeps every source's rows in a dict."""

import os
from itertools import count

import numpy as np
import pandas as pd
import pytest

from tests.making import post, with_settings, write
from traffic_tfm.ingest.from_files import ingest

IDS = list("abc")
TIMES = pd.date_range("2024-05-01", periods=40, freq="h", tz="UTC")
KM_PER_UNIT = {"km/h": 1, "mph": 1.609344}


class Reference:
    """Each source maps (segment, hour) to (speed in km/h, rank). Files also keep what they now say, as written."""

    def __init__(self):
        self.sources, self.files, self.exclusions = {}, {}, {}
        self.unit, self.ranks = "km/h", count()

    def say(self, name, rows, withdrawn=()):
        own, rank = self.sources.setdefault(name, {}), next(self.ranks)
        for key, speed in rows.items():
            if self.files.get(name, {}).get(key) != speed:
                own[key] = speed * KM_PER_UNIT[self.unit], rank
        for key in withdrawn:
            del own[key]

    def change_unit(self, unit):
        """What the files still hold is read again, and the rest is converted."""
        self.unit = unit
        for name, rows in self.files.items():
            for key, speed in rows.items():
                self.sources[name][key] = speed * KM_PER_UNIT[unit], self.sources[name][key][1]

    def readings(self):
        rows = [
            (rank, key, speed / KM_PER_UNIT[self.unit])
            for name, own in self.sources.items()
            for key, (speed, rank) in own.items()
            if not any(
                segment in (None, key[0]) and source in (None, name) and start <= key[1] < end
                for segment, source, start, end in self.exclusions.values()
            )
        ]
        return {key: speed for _, key, speed in sorted(rows)}


class Player:
    def __init__(self, project, seed):
        self.project, self.random, self.reference = project, np.random.default_rng(seed), Reference()
        self.numbers, self.window_start = count(), 0

    def rows(self, first, hours):
        return {(name, hour): self.speed() for name in IDS for hour in range(first, first + hours)}

    def speed(self):
        return int(self.random.integers(20, 120))

    def pick(self, choices):
        return list(choices)[self.random.integers(len(choices))]

    def save(self, name, rows, withdrawn=()):
        write(self.project.folder, {name: as_frame(rows)})
        assert ingest(self.project.workspace).withdrawn == len(withdrawn)
        self.reference.say(name, rows, withdrawn)
        self.reference.files[name] = rows

    def add_file(self):
        self.save(f"obs{next(self.numbers)}.csv", self.rows(self.random.integers(30), 8))

    def mend(self):
        if names := [name for name in self.reference.files if name != "obs_window.csv"]:
            name = self.pick(names)
            rows = dict(self.reference.files[name])
            deleted = self.pick([key for key in rows if key[1] > min(hour for _, hour in rows)])
            del rows[deleted]
            rows[self.pick(rows)] = self.speed()
            self.save(name, rows, [deleted])

    def move_window(self):
        self.window_start += 1
        held = self.reference.files.get("obs_window.csv", {})
        rows = self.rows(self.window_start, 6)
        self.save("obs_window.csv", {key: held.get(key, speed) for key, speed in rows.items()})

    def move_away(self):
        if names := [name for name in self.reference.files if name != "obs_window.csv"][1:]:
            name = self.pick(names)
            (self.project.folder / name).unlink()
            del self.reference.files[name]

    def post(self):
        rows = self.rows(self.random.integers(38), 2)
        self.reference.say(post(self.project, as_frame(rows)).source, rows)

    def exclude(self):
        segment, source = self.pick([None, *IDS]), self.pick([None, None, *self.reference.sources])
        start = self.random.integers(35)
        end = start + self.random.integers(1, 5)
        period = {"start": TIMES[start], "end": TIMES[end]}
        if (segment or source) and self.random.random() < 0.5:
            start, end, period = 0, len(TIMES), {}
        number = self.project.exclude(segment or (), source=source, reason="wrong", **period).number
        self.reference.exclusions[number] = segment, source, start, end

    def undo(self):
        if self.reference.exclusions:
            number = self.pick(self.reference.exclusions)
            self.project.exclude(undo=number)
            del self.reference.exclusions[number]

    def change_settings(self):
        old = self.reference.unit
        new = "mph" if old == "km/h" else "km/h"
        self.project = with_settings(self.project, old, new)
        ingest(self.project.workspace)
        self.reference.change_unit(new)

    def compact(self):
        self.project.compact()

    def check(self):
        expected = self.reference.readings()
        rows = self.project.observations()
        found = dict(
            zip(zip(rows["segment_id"], TIMES.get_indexer(rows["time"]), strict=True), rows["speed"], strict=True)
        )
        assert found == pytest.approx(expected, rel=1e-5)
        if expected:
            history = self.project.workspace.history(self.project.config.task())
            values = history.values(history.grid(TIMES[0], TIMES[-1] + history.step), pd.Index(IDS))
            on_grid = {(IDS[segment], hour): values[hour, segment] for hour, segment in np.argwhere(values >= 0)}
            assert on_grid == pytest.approx(expected, rel=1e-5)
        ends = as_frame(expected).groupby("segment_id")["time"].agg(first="min", last="max")
        assert self.project.workspace.store.readings.summary()[["first", "last"]].to_dict() == ends.to_dict()


def as_frame(rows):
    cells = [(name, TIMES[hour], speed) for (name, hour), speed in rows.items()]
    return pd.DataFrame(cells, columns=["segment_id", "time", "speed"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 3))))
def test_after_any_history_the_store_says_what_the_reference_does(project_of, seed):
    player = Player(project_of({}, 'units = { speed = "km/h" }', measure="speed"), seed)
    player.add_file()
    moves = ["add_file", "mend", "move_window", "post", "exclude", "undo"] * 3 + [
        "move_away",
        "change_settings",
        "compact",
    ] * 2
    for move in player.random.permutation(moves):
        print(move)
        getattr(player, move)()
        player.check()
