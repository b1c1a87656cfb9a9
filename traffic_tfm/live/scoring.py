"""Scores stored forecasts as their readings arrive, and again where a reading is corrected."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from traffic_tfm.evaluation.metrics import SUMS as TERMS
from traffic_tfm.evaluation.metrics import terms
from traffic_tfm.panel.grid import Grid
from traffic_tfm.store.history import StoredHistory
from traffic_tfm.store.scores import SUMS, Cursor
from traffic_tfm.store.tables import literal
from traffic_tfm.task import QUANTILE_NAMES, UNSTATED, Task
from traffic_tfm.workspace import Workspace

PART_ROWS = 1_500_000


def score_live(workspace: Workspace, task: Task) -> int:
    """Returns how many forecast rows met a reading for the first time.

    The sums always equal those of every live run against the readings as they now stand.
    """
    store = workspace.store
    with store.lock("scores"):
        before, last_run = store.scores.cursor(task.name), store.runs.index.version()
        history = workspace.history(task)
        now = Cursor(history.sequence, last_run)
        changed = _changed_times(history, before, now)
        new_runs = store.runs.index.read(
            f"task = {literal(task.name)} AND live AND number > {before.runs} AND number <= {last_run}"
        )
        starts = [*new_runs["origin"], *changed[:1]]
        if not starts:
            return 0
        runs = store.runs.live(task.name, min(starts) - task.horizon * history.step)
        runs = runs[(runs["number"] <= last_run) & (runs["measure"] == task.measure)]
        runs = runs[runs["unit"].isin([workspace.config.unit(task.measure), UNSTATED])]
        sums = [
            part
            for grid in _steps_to_score(history, runs, changed, before)
            for part in _differences(history, grid, runs, before)
        ]
        store.scores.add(task.name, sums, now)
    return int(sum(part["scored"].sum() for part in sums if "lead" in part))


def _changed_times(history: StoredHistory, before: Cursor, now: Cursor) -> pd.DatetimeIndex:
    """The intervals whose readings may have changed since runs were last scored."""
    if before.runs < 0:
        return pd.DatetimeIndex([], tz="UTC")
    written = history.readings.changed_times(history.measures, before.readings, now.readings)
    spans = history.readings.amended_spans(before.readings, now.readings)
    if spans.empty:
        return written
    origins = history.store.runs.live(history.task.name, pd.Timestamp(0, tz="UTC"))["origin"]
    if origins.empty:
        return written
    grid = history.grid(origins.min(), origins.max() + history.task.horizon * history.step)
    is_amended = np.zeros(grid.steps, bool)
    for first, stop in ((spans.to_numpy() - grid.start_s) // grid.step_s).clip(0).tolist():
        is_amended[first : stop + 1] = True
    return written.union(grid.times()[is_amended])


def _steps_to_score(
    history: StoredHistory, runs: pd.DataFrame, changed: pd.DatetimeIndex, before: Cursor
) -> Iterator[Grid]:
    """Yields the steps that new runs forecast, and those with changed readings, in parts that fit in memory."""
    if runs.empty:
        return
    horizon = history.task.horizon
    last_read = max([history.until, *changed[-1:]])  # an exclusion may have moved the end back
    stop = min(runs["origin"].max() + horizon * history.step, history.floor(last_read) + history.step)
    grid = history.grid(runs["origin"].min(), stop)
    new_runs = runs[runs["number"] > before.runs]
    origins = grid.position(new_runs["origin"])
    forecast_steps = np.unique(grid.spread(new_runs[["number"]], origins, origins + horizon)["step"])
    steps_at_once = max(PART_ROWS // (horizon * len(history.segment_ids)), 1)
    for start, end in grid.ranges(grid.times()[forecast_steps].union(changed)):
        for first in range(start, end, steps_at_once):
            yield grid.part(first, min(first + steps_at_once, end))


def _differences(history: StoredHistory, grid: Grid, runs: pd.DataFrame, before: Cursor) -> Iterator[pd.DataFrame]:
    """Yields what these steps now add to the sums, less what they added before: by lead, and then by segment."""
    start, stop = grid.span()
    runs = runs[(runs["origin"] < stop) & (runs["origin"] + history.task.horizon * history.step > start)]
    if runs.empty or (rows := history.store.runs.rows_at(runs, start, stop)).empty:
        return
    run = pd.Index(runs["run_id"]).get_indexer(pd.Index(rows["run_id"]))
    step = grid.position(rows["time"]).astype(np.int64)
    segment, ids = pd.factorize(rows["segment_id"])
    was_scored = runs["number"].to_numpy()[run] <= before.runs
    now = history.values(grid, pd.Index(ids))[step, segment]
    then = replace(history, sequence=before.readings).values(grid, pd.Index(ids))[step, segment]
    then = np.where(was_scored, then, np.nan)
    differs = (now != then) & ~(np.isnan(now) & np.isnan(then))
    rows, run, step = rows[differs], run[differs], step[differs]
    sums = pd.DataFrame(_terms(rows, now[differs]) - _terms(rows, then[differs]), columns=SUMS).assign(
        model_version=runs["model_version"].array[run],
        day=rows["time"].dt.floor("D").array,
        lead=step - grid.position(runs["origin"]).astype(np.int64)[run] + 1,
        segment_id=rows["segment_id"].array,
    )
    for detail in ("lead", "segment_id"):
        yield sums.groupby(["model_version", "day", detail])[SUMS].sum().reset_index()


def _terms(rows: pd.DataFrame, actual: np.ndarray) -> np.ndarray:
    """Row, SUMS; zero without a reading."""
    readings = torch.tensor(actual, dtype=torch.float32)
    columns = [TERMS.index(name) for name in SUMS if name in TERMS]
    own = terms(torch.tensor(rows[list(QUANTILE_NAMES)].to_numpy()), readings)[:, columns]
    profile = (readings - torch.tensor(rows["weekly_profile"].to_numpy())).abs()
    return torch.cat([own, profile[:, None]], 1).where(readings.isfinite()[:, None], 0).double().numpy()
