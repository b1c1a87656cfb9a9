"""Segments that are likely to be congested or far from usual, with probabilities read from the quantiles.

Axes: N segments, H steps ahead, Q quantiles.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from traffic_tfm.display import SHOWN_ROWS, Parts, Result, in_local_time
from traffic_tfm.errors import InputError
from traffic_tfm.store.history import StoredHistory
from traffic_tfm.store.runs import Run, RunInfo, rests_on_bad_feed
from traffic_tfm.store.tables import literal
from traffic_tfm.task import CONGESTED_SHARE, MEDIAN, QUANTILE_NAMES, QUANTILES

UNUSUAL_SHARE = 0.3  # of the usual value
UNUSUAL_FLOOR = 0.15  # of the segment's free-flow or busy level, so that a few cars at night raise no alert
MAX_PROBABILITY = 0.99  # five quantiles say little about the far tails

Array = NDArray[np.float64]

OUTSIDE_COLUMNS = ["segment_id", "time", "reading", "q05", "q50", "q95", "origin", "degraded"]


@dataclass(frozen=True, repr=False)
class Alerts(Result):
    info: RunInfo
    ahead: pd.DataFrame  # segment_id, kind, start, peak, probability, forecast, usual, limit, degraded, bad_feed
    outside_interval: pd.DataFrame  # OUTSIDE_COLUMNS, the furthest outside first
    step_s: int
    zone: str

    def parts(self) -> Parts:
        parts: list[str | pd.DataFrame] = [self.info.describe(self.step_s, self.zone)]
        for title, rows in (("Ahead", self.ahead), ("Readings now outside their 90% interval", self.outside_interval)):
            doubtful = rows["bad_feed"].sum() if "bad_feed" in rows else 0
            parts.append(f"{title}: {len(rows):,}" + f", of which {doubtful:,} rest on a bad feed" * bool(doubtful))
            if len(rows):
                parts.append(in_local_time(rows.head(SHOWN_ROWS), self.zone))
        return parts


def alerts(history: StoredHistory, run: Run, probability: float) -> Alerts:
    if not 0 < probability <= 1:
        raise InputError("The probability lies above 0 and up to 1, such as 0.5.")
    ahead = forecast_alerts(run, probability)
    return Alerts(run.info, ahead, _outside_interval(history), history.task.step_s, history.config.timezone)


def _outside_interval(history: StoredHistory) -> pd.DataFrame:
    """The newest whole step's readings that lie outside the 90% interval of the last run before them."""
    task = history.task
    runs = history.store.runs
    stop = history.floor(history.until)
    covering = f"origin < {literal(stop)} AND origin >= {literal(stop - task.horizon * history.step)}"
    last = runs.index.read(f"task = {literal(task.name)} AND {covering}").sort_values(["origin", "number"]).tail(1)
    if last.empty:
        return pd.DataFrame(columns=OUTSIDE_COLUMNS)
    readings = pd.Series(history.values(history.grid(stop - history.step, stop))[0], history.segment_ids)
    rows = runs.rows_at(last, stop - history.step, stop, ["q05", "q50", "q95", "degraded"])
    rows = rows.assign(reading=rows["segment_id"].map(readings), origin=last["origin"].iloc[0])[OUTSIDE_COLUMNS]
    numbers = ["reading", "q05", "q50", "q95"]
    rows[numbers] = rows[numbers].astype(float).round(3)
    width = rows["q95"] - rows["q05"] + 1e-9
    excess = (rows["reading"] - rows["reading"].clip(rows["q05"], rows["q95"])).abs() / width
    return rows.loc[excess[excess > 0].sort_values(ascending=False).index].reset_index(drop=True)


def probability_below(quantiles: Array, limit: Array) -> Array:
    """Takes (..., Q) and (...). Between and beyond the quantiles, it follows a normal curve through the nearest two."""
    z = ndtri(QUANTILES)
    left = ((quantiles < limit[..., None]).sum(-1) - 1).clip(0, len(z) - 2)
    low, high = (np.take_along_axis(quantiles, (left + n)[..., None], -1)[..., 0] for n in (0, 1))
    below = ndtr(z[left] + (limit - low) / np.maximum(high - low, 1e-9) * (z[left + 1] - z[left]))
    return np.asarray(below.clip(1 - MAX_PROBABILITY, MAX_PROBABILITY))


def congestion(measure: str, quantiles: Array, free_flow: Array) -> tuple[Array, Array]:
    """The limit past which a speed or travel time is congested, and the probability of that."""
    limit = free_flow * CONGESTED_SHARE if measure == "speed" else free_flow / CONGESTED_SHARE
    below = probability_below(quantiles, limit)
    return limit, below if measure == "speed" else 1 - below


def forecast_alerts(run: Run, probability: float) -> pd.DataFrame:
    """A row for each segment and kind whose chance reaches `probability`: from when, and at its most likely step."""
    rows = run.rows
    measure = run.info.measure
    shape = (-1, run.steps)
    quantiles = rows[list(QUANTILE_NAMES)].to_numpy().reshape(*shape, len(QUANTILES))
    usual = run.usual_levels["usual"].to_numpy().reshape(shape)
    free_flow_or_busy = run.usual_levels["reference"].to_numpy().reshape(shape)
    closed = run.closed.to_numpy().reshape(shape)
    unreliable = rows["degraded"].str.contains("no_history|suspect_sensor").to_numpy().reshape(shape)
    margin = np.fmax(UNUSUAL_SHARE * usual, UNUSUAL_FLOOR * free_flow_or_busy).clip(3 if measure == "volume" else 0)
    chances = {
        "below_usual": (usual - margin, probability_below(quantiles, usual - margin)),
        "above_usual": (usual + margin, 1 - probability_below(quantiles, usual + margin)),
    }
    if measure in ("speed", "travel_time"):
        del chances["above_usual" if measure == "speed" else "below_usual"]  # a faster road needs no action
        chances["congested"] = congestion(measure, quantiles, free_flow_or_busy)
    chances = {
        kind: (limit, np.nan_to_num(chance) * ~(closed | unreliable)) for kind, (limit, chance) in chances.items()
    }
    chances["closed"] = np.full(closed.shape, np.nan), closed.astype(float)
    parts = []
    for kind, (limit, chance) in chances.items():
        [segments] = np.nonzero((chance >= probability).any(1))
        first = segments * run.steps + (chance[segments] >= probability).argmax(1)
        peak = segments * run.steps + chance[segments].argmax(1)
        columns = {
            "segment_id": rows["segment_id"].array[peak],
            "kind": kind,
            "start": rows["time"].array[first],
            "peak": rows["time"].array[peak],
            "probability": chance.ravel()[peak].round(3),
            "forecast": quantiles[..., MEDIAN].ravel()[peak],
            "usual": usual.ravel()[peak],
            "limit": limit.ravel()[peak].round(3),
            "degraded": rows["degraded"].array[peak],
        }
        parts.append(pd.DataFrame(columns))
    table = pd.concat(parts)
    table["bad_feed"] = rests_on_bad_feed(table["degraded"]) & (table["kind"] != "closed")
    order = {"bad_feed": True, "probability": False, "start": True, "segment_id": True}  # whether it rises
    return table.sort_values(list(order), ascending=list(order.values()), ignore_index=True)
