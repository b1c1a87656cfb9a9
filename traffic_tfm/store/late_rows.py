"""Finds the live rows that came late or corrected others. A backtest counts them only from their arrival."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from traffic_tfm.instants import as_times
from traffic_tfm.panel.grid import Grid, coarsened
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.revisions import Revisions
from traffic_tfm.store.readings import BACKFILL

if TYPE_CHECKING:
    from traffic_tfm.store.history import StoredHistory


def find_revisions(history: "StoredHistory", panel: Panel) -> Revisions | None:
    grid = Grid(panel.start_s, panel.task.step_s, len(panel.values))
    commits = history.readings.live_commits(history.task.measure, pd.Timestamp(panel.time(0)))
    if commits.empty:
        return None
    known_from = pd.Series(_first_origins(commits, history, grid), commits.index)
    # A commit is late for its rows up to the step before the first origin that saw it.
    first_late = np.floor(grid.position(commits["first"]))
    after_late = np.minimum(known_from.to_numpy() - 1, np.floor(grid.position(commits["last"])) + 1)
    late_steps = np.unique(grid.spread(commits, first_late, after_late)["step"])
    day = history.task.steps_per_day
    parts = [
        _values_over_time(history, grid, known_from, first, min(first + day, stop))
        for start, stop in grid.ranges(grid.times()[late_steps])
        for first in range(start, stop, day)
    ]
    if not parts:
        return None
    rows = pd.concat(parts).sort_values("known_from", kind="stable")
    return Revisions(*(torch.tensor(rows[name].to_numpy()) for name in ("known_from", "step", "segment", "value")))


def _first_origins(commits: pd.DataFrame, history: "StoredHistory", grid: Grid) -> np.ndarray:
    """The first origin that saw each commit.

    Stored runs say which commits they saw. Between runs, the clock and the schedule's wait decide.
    """
    by_clock = np.ceil(grid.position(commits["arrived"]) - history.config.schedule.wait / grid.step_s)
    by_clock[commits["arrived"] - commits["last"] > BACKFILL] = 0
    runs = history.store.runs.live(history.task.name, as_times([grid.start_s])[0])
    origins = np.concatenate([[-1], grid.position(runs["origin"]), [np.inf]])
    seen_from_here_on = np.minimum.accumulate(runs["data_sequence"].to_numpy()[::-1])[::-1]
    last_to_miss = seen_from_here_on.searchsorted(commits.index)
    return np.asarray(by_clock.clip(origins[last_to_miss] + 1, origins[last_to_miss + 1]), np.int64)


def _values_over_time(
    history: "StoredHistory", grid: Grid, known_from: "pd.Series[int]", first: int, stop: int
) -> pd.DataFrame:
    """step, segment, known_from, value: for each cell with a late row, its value at first and after each arrival."""
    start_s, stop_s = grid.start_s + first * grid.step_s, grid.start_s + stop * grid.step_s
    measures = [history.task.measure, "volume"] if history.task.measure == "speed" else [history.task.measure]
    rows = history.readings.versions(measures, start_s, stop_s, history.sequence)
    rows = rows.assign(
        step=(rows["start"] - grid.start_s) // grid.step_s,
        segment=history.segment_ids.get_indexer(pd.Index(rows.pop("segment_id"))),
        known_from=rows["sequence"].map(known_from).where(rows["arrived"].notna()).fillna(0).astype(np.int64),
    ).query("segment >= 0")
    cell = ["step", "segment"]
    late = rows.loc[rows["known_from"] > rows["step"] + 1, [*cell, "known_from"]]
    states = pd.concat([late.assign(known_from=0), late]).drop_duplicates(ignore_index=True)
    seen = states.reset_index(names="state").merge(rows, on=cell, suffixes=("_state", ""))
    seen = seen[seen["known_from"] <= np.maximum(seen["known_from_state"], seen["step"] + 1)]

    # Each state becomes a segment of its own, so that intervals and steps add up as they always do.
    seen["segment_id"] = pd.Categorical.from_codes(seen["state"], pd.RangeIndex(len(states)))
    settled = history.readings.settled(seen, measures, history.task.step_s)
    readings_per_step = grid.step_s // history.config.step
    state = settled["segment_id"].cat.codes.to_numpy()
    step_start_s = grid.start_s + states["step"].to_numpy()[state] * grid.step_s
    part = (settled["start"].to_numpy() - step_start_s) // history.config.step
    inside = (part >= 0) & (part < readings_per_step)
    readings = {name: np.full((readings_per_step, len(states)), np.nan, np.float32) for name in history.measures}
    for name, values in readings.items():
        values[part[inside], state[inside]] = settled[name].to_numpy()[inside]
    return states.assign(value=coarsened(readings, history.task.measure, readings_per_step)[0])
