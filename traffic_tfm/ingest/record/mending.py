"""Decides which rows an edited file has withdrawn, and which it has only left behind.

A person who deletes a row means that it was wrong. A feed that holds a moving window, or overwrites its file with each
batch, drops rows that were right. Where both could be, the rows stay.
"""

import numpy as np
import pandas as pd

from traffic_tfm.task import DAY_S

FEW = 3
FAR_S = 7 * DAY_S


def withdrawn(missing: pd.DataFrame, content: pd.DataFrame, was_feed: bool, is_polled: bool) -> "pd.Series[bool]":
    """Marks the rows of `missing`, which the file held when it was last read, that were taken back.

    Both frames have `segment_id`, `start` and `value`. `content` is the file now, with `is_known` where it had a row
    at that place before, and `is_equal` where that row is unchanged. A missing row with `is_known` has lost a measure.
    """
    none = pd.Series(False, missing.index)
    known = int(content["is_known"].sum())
    gone = missing[~missing["is_known"]]
    if content.empty:
        return none
    if not known:
        return pd.Series(_is_same_but_relabelled(gone, content), missing.index)
    if 2 * content["is_equal"].sum() < len(content) and known < len(gone):  # the next batch, with a few corrections
        return none
    if missing["is_known"].sum() == known == len(content) and not content["has_same_measure"].any():
        return none  # the next batch, of another measure

    first_by_segment = content.groupby("segment_id", observed=True)["start"].min()
    first_s = first_by_segment.min()
    is_absent = ~missing["segment_id"].isin(first_by_segment.index)
    is_earlier: pd.Series[bool] = missing["start"] < first_s
    if is_earlier.sum() == 1 and not was_feed and first_s - missing["start"].min() > DAY_S:  # its date was mistyped
        is_earlier = none
    is_before_its_segment = missing["start"] < missing["segment_id"].map(first_by_segment).astype(float)
    gained = content["segment_id"][content["start"] > content["start"][content["is_known"]].max()].nunique()
    has_lost_its_start = 2 * missing["segment_id"][is_before_its_segment].nunique() >= gained
    has_moved_on = is_polled or is_earlier.any() or (gained > 0 and (was_feed or has_lost_its_start))
    is_snapshot = len(content) == len(first_by_segment)  # each sensor's latest reading
    if is_snapshot and (has_moved_on or was_feed):
        return none
    if not has_moved_on:
        return ~is_earlier

    # A reply of a feed may lack a sensor, or be cut short, without meaning anything by it.
    inside = ~is_earlier & ~is_before_its_segment
    last_by_segment = content.groupby("segment_id", observed=True)["start"].max()
    is_at_an_end = is_absent | (missing["start"] > missing["segment_id"].map(last_by_segment).astype(float))
    is_one_of_several = (inside & is_at_an_end).groupby(missing["segment_id"], observed=True).transform("sum") > 1
    return inside & ~(is_at_an_end & is_one_of_several) if known > inside.sum() else none


def is_same_but_later(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """A date that was too early gives this, but so does a feed that is stuck and repeats its last batch."""
    return _has_same_values(old, new) and new["start"].min() > old["start"].max()


def is_far_later(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Says whether the gap is too long for a feed's next batch."""
    return bool(new["start"].min() - old["start"].max() > max(np.ptp(old["start"]), FAR_S))


def _is_same_but_relabelled(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Says whether the same values now stand under another id or an earlier date, as after mending either."""
    return _has_same_values(old, new) and new["start"].min() <= old["start"].min()


def _has_same_values(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Only values that vary count, since others could be equal by chance."""
    if len(old) != len(new) or new["start"].nunique() <= FEW or new["value"].nunique() <= FEW:
        return False
    old_values, new_values = (rows.sort_values(["start", "value"])["value"].to_numpy() for rows in (old, new))
    return np.array_equal(old_values, new_values, equal_nan=True)
