"""What was known when: live rows that came late, or corrected others, count only from their arrival."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.panel.grid import Grid, coarsened
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import Panel
from traffic_tfm.store.readings import BACKFILL


@dataclass(frozen=True)
class Revisions:
    """The values that cells of a panel had over time, ordered by the origin from which each was known."""

    known_from: Tensor
    steps: Tensor
    segments: Tensor
    values: Tensor

    def until(self, origins: Tensor) -> Iterator[tuple[Tensor, "Revisions"]]:
        """Groups of the origins' places that knew the same, oldest first, with what became known since the last."""
        known = torch.searchsorted(self.known_from, origins, right=True)
        order, done = known.argsort(stable=True), 0
        counts, sizes = known[order].unique_consecutive(return_counts=True)
        for count, places in zip(counts.tolist(), order.split(sizes.tolist()), strict=True):
            cells = pd.Index((self.steps[done:count] << 24 | self.segments[done:count]).numpy())
            newest = done + torch.tensor(~cells.duplicated(keep="last")).nonzero()[:, 0]
            yield places, Revisions(*(column[newest] for column in vars(self).values()))
            done = count


def find_revisions(history: History, panel: Panel) -> Revisions | None:
    """None where every reading was known by the end of its step."""
    grid, readings = Grid(panel.start_s, panel.task.step_s, len(panel.values)), history.store.readings
    commits = readings.live_commits(history.task.measure, pd.Timestamp(panel.time(0)))
    if commits.empty:
        return None
    known_from = pd.Series(_first_origins(commits, history, grid), commits.index)
    # A commit is late for its rows up to the step before the first origin that saw it.
    first, stop = (
        np.floor(grid.position(commits["first"])),
        np.minimum(known_from - 1, np.floor(grid.position(commits["last"])) + 1),
    )
    late = grid.spread(commits, first, stop.to_numpy())["step"].unique()
    parts = [
        _versions(history, grid, known_from, begin, min(begin + history.task.steps_per_day, end))
        for start, end in grid.runs(as_times(grid.start_s + np.sort(late) * grid.step_s))
        for begin in range(start, end, history.task.steps_per_day)
    ]
    if not parts:
        return None
    rows = pd.concat(parts).sort_values("known_from", kind="stable")
    return Revisions(*(torch.tensor(rows[name].to_numpy()) for name in ("known_from", "step", "segment", "value")))


def _first_origins(commits: pd.DataFrame, history: History, grid: Grid) -> np.ndarray:
    """Stored runs say which commits they saw. For other origins, the clock and the schedule's wait decide."""
    by_clock = np.ceil(grid.position(commits["arrived"]) - history.config.schedule.wait / grid.step_s)
    by_clock[commits["arrived"] - commits["last"] > BACKFILL] = 0
    runs = history.store.runs.live(history.task.name, as_times([grid.start_s])[0])
    origins = np.concatenate([[-1], grid.position(runs["origin"]), [np.inf]])
    seen_from_here_on = np.minimum.accumulate(runs["data_sequence"].to_numpy()[::-1])[::-1]
    missed = seen_from_here_on.searchsorted(commits.index)
    return np.asarray(by_clock.clip(origins[missed] + 1, origins[missed + 1]), np.int64)


def _versions(history: History, grid: Grid, known_from: "pd.Series[int]", first: int, stop: int) -> pd.DataFrame:
    """step, segment, known_from, value: for each cell with a late row, its value at first and after each arrival."""
    rows = history.store.readings.versions(history.columns, *grid.part(first, stop).span())
    rows = rows.assign(
        step=np.floor(grid.position(rows["time"])).astype(np.int64),
        segment=history.segment_ids.get_indexer(pd.Index(rows["segment_id"])),
        known_from=rows["sequence"].map(known_from).where(rows["arrived"].notna()).fillna(0).astype(np.int64),
    ).query("segment >= 0 and sequence <= @history.sequence")
    cell = ["step", "segment"]
    late = rows.loc[rows["known_from"] > rows["step"] + 1, [*cell, "known_from"]]
    states = pd.concat([late.assign(known_from=0), late]).drop_duplicates(ignore_index=True)
    # Each state becomes a segment of its own on a grid of one step, so that coarser steps add up as they always do.
    seen = states.reset_index(names="state").merge(rows, on=cell, suffixes=("_state", ""))
    seen = seen[seen["known_from"] <= np.maximum(seen["known_from_state"], seen["step"] + 1)].sort_values("sequence")
    parts = grid.step_s // history.config.step
    seen["part"] = ((as_seconds(seen["time"]) - grid.start_s) // history.config.step % parts).astype(np.int64)
    every = pd.MultiIndex.from_product([range(parts), states.index])
    winners = seen.groupby(["part", "state"])[history.columns].last().reindex(every)
    readings = {name: winners[name].to_numpy(np.float32).reshape(parts, len(states)) for name in history.columns}
    return states.assign(value=coarsened(readings, history.task.measure, parts)[0])
