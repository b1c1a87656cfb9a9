"""Brings readings of other intervals to the project's step, without changing their rate."""

from math import gcd

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.panel.grid import coarsened


def step_starts(seconds: NDArray[np.int64], step_s: int, zone: str) -> NDArray[np.int64]:
    """The start of the step that holds each moment. Steps follow the local clock."""
    local = as_seconds(as_times(seconds).tz_convert(zone).tz_localize(None)).astype(np.int64)
    return seconds - local % step_s


def on_step(rows: pd.DataFrame, values: list[str], step_s: int, zone: str) -> pd.DataFrame:
    """Takes rows with categorical `segment_id`, `start` in seconds, `interval_s`, `batch` and the `values`.

    A longer count is shared evenly among its steps. Shorter ones add up where all of a step's are there, and other
    measures are averaged. No two rows may have the same segment, start and interval. The results of different
    intervals may share a step, and keep `batch` to decide between them.
    """
    is_regular = rows["interval_s"] == step_s
    if is_regular.all():
        return rows
    others = rows[~is_regular].groupby("interval_s")
    converted = [_converted(part, values, int(part["interval_s"].iloc[0]), step_s, zone) for _, part in others]
    return pd.concat([rows[is_regular], *converted], ignore_index=True)


def _converted(rows: pd.DataFrame, values: list[str], interval_s: int, step_s: int, zone: str) -> pd.DataFrame:
    """Cuts each row into pieces that divide both its interval and the step, and joins the pieces of each step."""
    piece_s = gcd(interval_s, step_s)
    per_row, per_step = interval_s // piece_s, step_s // piece_s
    start = (rows["start"].to_numpy()[:, None] + np.arange(per_row) * piece_s).ravel()
    segment = rows["segment_id"].cat.codes.to_numpy().repeat(per_row)
    step_start = start if per_step == 1 else step_starts(start, step_s, zone)
    cell, keys = pd.factorize(step_start << 24 | segment)

    pieces = {name: np.full((per_step, len(keys)), np.nan, np.float32) for name in values}
    for name in values:
        share = 1 / per_row if name == "volume" else 1
        pieces[name][(start - step_start) // piece_s, cell] = rows[name].to_numpy().repeat(per_row) * share
    batch = np.zeros(len(keys), np.int32)
    np.maximum.at(batch, cell, rows["batch"].to_numpy(np.int32).repeat(per_row))
    joined = pd.DataFrame({name: coarsened(pieces, name, per_step)[0] for name in values})
    if "closed" in values:
        joined["closed"] = np.ceil(joined["closed"])
    ids = pd.Categorical.from_codes(keys & 0xFFFFFF, dtype=rows["segment_id"].dtype)
    joined = joined.assign(segment_id=ids, start=keys >> 24, interval_s=np.int32(interval_s), batch=batch)
    return joined.dropna(subset=values, how="all")
