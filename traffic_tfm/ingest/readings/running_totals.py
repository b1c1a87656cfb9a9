"""Counters whose volumes are running totals: recognising them, and taking their differences."""

import numpy as np
import pandas as pd

from traffic_tfm.errors import NeedsSettingError
from traffic_tfm.ingest.readings.origins import Origins

MIN_READINGS, LOOKED_AT_STEPS = 24, 100


def check_not_rising(rows: pd.DataFrame, step_s: int, origins: Origins) -> None:
    """Asks where a segment's first volumes rise by uneven amounts, and fall seldom or only as a counter that resets."""
    segment, start = rows["segment"].to_numpy(), rows["start"].to_numpy()
    first = np.full(segment.max() + 1, start.max())
    np.minimum.at(first, segment, start)
    rows = rows[start < first[segment] + LOOKED_AT_STEPS * step_s].dropna(subset="volume")
    rows = rows.sort_values(["segment", "start", "late_s"])
    before = rows["volume"].shift().where(rows["segment"].diff() == 0)
    rise = rows["volume"] - before
    signs = pd.DataFrame(
        {
            "rises": rise > 0,
            "uneven": rise.diff().abs() > 0.1 * rise + 1,
            "falls": rise < 0,
            "resets": (rows["volume"] < 0.6 * before) & (rise.shift() > 0),  # traffic ebbs over several steps
        }
    )[before.notna()].groupby(rows["segment"])
    shares, changes = signs.mean(), signs.size()
    seldom_by_chance = np.minimum(0.5 - 1.5 / np.sqrt(changes), 0.33)  # noise falls half the time
    only_resets = (shares["falls"] < seldom_by_chance) & (shares["resets"] > 0.7 * shares["falls"])
    is_total = ((shares["falls"] < 0.05) | only_resets) & (shares["rises"] > 0.5) & (shares["uneven"] > 0.3)
    for code in shares.index[is_total & (changes >= MIN_READINGS - 1)][:100]:
        example = rows[rows["segment"] == code]
        volumes = ", ".join(f"{volume:.0f}" for volume in example["volume"][:4])
        error = NeedsSettingError(
            f"{origins.label(example)}: the volumes of {origins.ids[code]!r} only rise ({volumes}, ...).",
            setting="If they are running totals, set cumulative = true. If they are counts, set it to false.",
            change="If they are running totals, give their differences.",
            likely={"cumulative": True},
        )
        origins.refuse(example, error)


def differences(rows: pd.DataFrame) -> "pd.Series[float]":
    """Each row's `total` less that of the interval before, or NaN without one. Later rows replace earlier ones."""
    totals = rows.dropna(subset="total")
    ends = totals.assign(start=totals["start"] + totals["interval_s"])[["segment", "start", "total"]]
    before = rows[["segment", "start"]].merge(ends.drop_duplicates(["segment", "start"], keep="last"), how="left")
    return rows["total"] - before["total"].to_numpy()
