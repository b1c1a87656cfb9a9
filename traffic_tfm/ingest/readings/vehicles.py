"""Turns a row for each vehicle into a count and a mean speed for each interval."""

import numpy as np
import pandas as pd

from traffic_tfm.ingest.readings.origins import Origins
from traffic_tfm.task import HOUR_S

QUIET_S = 6 * HOUR_S  # a longer time without any vehicle is taken for an outage


def counted(rows: pd.DataFrame, measures: list[str], step_s: int, origins: Origins) -> pd.DataFrame:
    """In the result, `late_s` is how far into its interval the last vehicle came, and `first_s` the first."""
    groups = _with_repeated_hour(rows, origins).groupby(["file", "segment", "start"], as_index=False)
    means = {name: (name, "sum" if name == "volume" else "mean") for name in measures}
    others = {name: (name, "first") for name in ("row", "stamp", "interval_s")}
    counts = groups.agg(**means, **others, late_s=("late_s", "max"), first_s=("late_s", "min"))
    gap_s = -counts.groupby(["file", "segment"])["start"].diff(-1).fillna(0)
    empty_after = np.where(gap_s <= QUIET_S, np.maximum(gap_s // step_s - 1, 0), 0).astype(int)
    empty = counts.loc[counts.index.repeat(empty_after), ["file", "segment", "start", *others]]
    empty["start"] += (empty.groupby(level=0).cumcount() + 1) * step_s
    return pd.concat([counts, empty.assign(volume=np.float32(0), late_s=0, first_s=0)], ignore_index=True)


def continued(rows: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """Where a file or a request begins inside an interval, adds the vehicles that were counted there before it."""
    key = ["segment", "start"]
    rows = rows.reset_index(drop=True)
    earlier = stored.sort_values("batch")
    is_shared = rows.duplicated(key, keep=False) | rows[key].merge(
        earlier[key].drop_duplicates(), how="left", indicator=True
    )["_merge"].eq("both")
    shared = rows[is_shared].sort_values([*key, "first_s"], kind="stable")
    # Each round takes one more file of those that share an interval, so that a sum includes the sums before it.
    for _, part in shared.groupby(shared.groupby(key).cumcount()):
        before = (
            part[[*key, "first_s"]].reset_index().merge(earlier[[*key, "late_s", *earlier.filter(["volume", "speed"])]])
        )
        before = before[before["late_s"] < before["first_s"]].drop_duplicates("index", keep="last").set_index("index")
        own = rows.loc[before.index]
        volume = own["volume"] + before["volume"]
        if "speed" in rows:
            speed = (own["speed"] * own["volume"] + before["speed"] * before["volume"]) / volume
            rows.loc[before.index, "speed"] = speed.fillna(own["speed"]).astype(np.float32)
        rows.loc[before.index, "volume"] = volume.astype(np.float32)
        earlier = pd.concat([earlier, rows.loc[part.index]])
    return rows


def _with_repeated_hour(rows: pd.DataFrame, origins: Origins) -> pd.DataFrame:
    """Vehicles come in order, so in the hour that autumn repeats, winter time begins where the clock goes back."""
    second = pd.Series(origins.field(rows, "second"), rows.index)
    in_hour = rows[second > rows["start"]]
    series = [in_hour["file"], in_hour["segment"]]
    goes_back = (in_hour["start"] + in_hour["late_s"]).groupby(series).diff() < -HOUR_S / 4
    is_winter = goes_back.groupby(series).cummax()
    return rows.assign(start=rows["start"].mask(is_winter.reindex(rows.index, fill_value=False), second.astype(int)))
