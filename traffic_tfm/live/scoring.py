"""Scores stored forecasts as their readings arrive, and again where a reading is corrected."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from traffic_tfm.evaluation.metrics import SUMS as TERMS
from traffic_tfm.evaluation.metrics import terms
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.history import History
from traffic_tfm.store.scores import SUMS, Cursor
from traffic_tfm.store.tables import literal
from traffic_tfm.task import QUANTILE_NAMES, Task
from traffic_tfm.workspace import Workspace

PART_ROWS = 1_500_000


def score_live(workspace: Workspace, task: Task) -> int:
    """Returns how many forecast rows met a reading for the first time.

    The sums always equal those of every live run against the readings as they now stand.
    """
    store = workspace.store
    with store.lock("scores"):
        before, numbered = store.scores.cursor(task.name), store.runs.index.version()
        history = History.of(store, workspace.config, task)
        changed, withdrawals = None, len(store.readings.withdrawn())
        if before.runs >= 0:  # a withdrawal can change any reading
            earlier, after = store.readings.before_withdrawal(before.withdrawals), before.readings
            changed = earlier.changed_times(
                history.columns, after if withdrawals == before.withdrawals else -1, history.sequence
            )
        new = store.runs.index.read(
            f"task = {literal(task.name)} AND live AND number > {before.runs} AND number <= {numbered}"
        )
        starts = new["origin"].tolist() + ([] if changed is None else changed[:1].tolist())
        if not starts:
            return 0
        horizon = task.horizon * history.step
        runs = store.runs.live(task.name, min(starts) - horizon).query(
            "number <= @numbered and measure == @task.measure"
        )
        sums: list[pd.DataFrame] = []
        if len(runs):
            grid = history.grid(
                runs["origin"].min(), min(runs["origin"].max() + horizon, history.floor(history.until) + history.step)
            )
            first = grid.position(runs["origin"][runs["number"] > before.runs])
            ahead = grid.spread(pd.DataFrame(index=range(len(first))), first, first + task.horizon)["step"]
            times = grid.times()[ahead.unique()].sort_values()
            size = max(PART_ROWS // (task.horizon * len(history.segment_ids)), 1)
            for start, stop in grid.runs(times if changed is None else times.union(changed)):
                for begin in range(start, stop, size):
                    sums += _differences(history, grid.part(begin, min(begin + size, stop)), runs, before)
        store.scores.add(task.name, sums, Cursor(history.sequence, numbered, withdrawals))
    return int(sum(part["scored"].sum() for part in sums if "lead" in part))


def _differences(history: History, grid: Grid, runs: pd.DataFrame, before: Cursor) -> Iterator[pd.DataFrame]:
    """What these steps now add to the sums, less what they added before; by lead and by segment."""
    start, stop = grid.span()
    runs = runs[(runs["origin"] < stop) & (runs["origin"] + history.task.horizon * history.step > start)]
    if runs.empty or (rows := history.store.runs.rows_at(runs, start, stop)).empty:
        return
    run = pd.Index(runs["run_id"]).get_indexer(pd.Index(rows["run_id"]))
    step = grid.position(rows["time"]).astype(np.int64)
    segment = history.segment_ids.get_indexer(pd.Index(rows["segment_id"]))
    now = np.where(segment >= 0, history.values(grid)[step, segment], np.nan)
    was_scored = (segment >= 0) & (runs["number"].to_numpy()[run] <= before.runs)
    then = np.where(
        was_scored, history.values(grid, as_of=(before.readings, before.withdrawals))[step, segment], np.nan
    )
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
