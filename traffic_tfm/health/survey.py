"""Judges every sensor of a history at the end of its readings."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from traffic_tfm.health.faults import Array, Fault
from traffic_tfm.health.judge import EARLIER_DAYS, Steps, hourly, judge, steps_judged
from traffic_tfm.health.onset import onsets
from traffic_tfm.health.wild import wild_days
from traffic_tfm.panel.archive import Archive
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.history import BLOCK_CELLS, History

DAYS = max(EARLIER_DAYS) + 2


def survey(history: History, calendar: Calendar, lasts: "pd.Series[pd.Timestamp]", archive: Archive) -> pd.DataFrame:
    """By segment: its `state`, `since` when it has had it, a jump's `factor`, and its `wild_days` in the last weeks.

    `lasts` are the segments' newest readings, and `archive` does the reading. `or_earlier` marks a fault that is as
    old as the readings that were looked at.
    """
    task, end = history.task, history.floor(history.until)
    grid = history.grid(end - pd.Timedelta(days=DAYS), end)
    sampled = grid.steps + hourly(task, DAYS * 24)
    kept = np.unique(np.concatenate([sampled, *(grid.steps + steps.ravel() for steps in steps_judged(task))]))
    read, highs = _read_once(archive, grid, kept, task.steps_per_day)

    dates = grid.times().tz_convert(history.config.timezone).date
    is_occasion = calendar.describe(dates[0], dates[-1])["occasion"].reindex(dates).to_numpy()
    _, former_level = archive.former_levels(np.array([int(end.timestamp())]))
    trusted = history.segment_ids.isin(history.config.trusted_segments)
    [faults] = judge(task, np.array([grid.steps]), read, is_occasion, former_level, trusted)

    gravest = faults & -faults
    table = pd.DataFrame({"state": "ok", "since": lasts + history.step, "or_earlier": False, "factor": np.nan})
    table = table.reindex(history.segment_ids).assign(wild_days=wild_days(task.measure, highs).sum(0))
    table["since"] = table["since"].where(gravest > 0)
    for fault in Fault:
        has_it = gravest == fault
        table.loc[has_it, "state"] = str(fault.name).lower()
        if fault not in Fault.SILENT | Fault.LATE and has_it.any():
            samples = read(sampled)[:, has_it]
            start, factor = onsets(fault, samples, former_level[0, has_it])
            table.loc[has_it, "since"] = grid.times()[sampled[start]]
            table.loc[has_it, "or_earlier"] = start <= np.isfinite(samples).argmax(0)
            table.loc[has_it, "factor"] = factor.astype(float).round(2)
    return table


def _read_once(archive: Archive, grid: Grid, kept: Steps, steps_per_day: int) -> tuple[Callable[[Steps], Array], Array]:
    """Reads a few days at a time. Returns a reader for the `kept` steps, and each day's highest readings."""
    rows = np.full((len(kept) + 1, archive.segment_count), np.nan, np.float32)  # the last stays empty
    highs = []
    steps_at_once = max(BLOCK_CELLS // (archive.segment_count * steps_per_day), 1) * steps_per_day
    for first in range(0, grid.steps, steps_at_once):
        values = archive.read(grid.part(first, min(first + steps_at_once, grid.steps)))
        [places] = np.nonzero((kept >= first) & (kept < first + len(values)))
        rows[places] = values[kept[places] - first]
        highs.append(np.fmax.reduce(values.reshape(-1, steps_per_day, values.shape[1]), 1))
    return lambda steps: rows[np.where(steps < 0, -1, kept.searchsorted(steps))], np.concatenate(highs)
