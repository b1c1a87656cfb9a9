"""Finds the interval that each reading covers, from how its segment's stamps are spaced.

A reading covers the project's step unless the stamps show otherwise. Stamps inside a step show a shorter interval.
A longer one looks like missing rows, so it takes a run of equal gaps, or fewer if the counts rise to match. Counts that
are no higher than the segment's others at those hours show that rows are missing after all.
"""

from dataclasses import dataclass
from math import gcd

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.ingest.readings.intervals import jitter_s
from traffic_tfm.task import HOUR_S, MINUTE_S

COMMON_S = np.array([20, 30, 60, 120, 180, 300, 600, 900, 1200, 1800, HOUR_S])
INTERVALS_S = np.union1d(COMMON_S, [240, 360, 720])
TOO_LONG_S = np.array([2, 3, 4, 6, 8, 12, 24]) * HOUR_S
CONVINCING_GAPS = 12  # equal ones, which need no rise in the counts
OUTAGE_S = 3 * HOUR_S  # counts on either side of a longer gap say nothing about each other
TELLING_VEHICLES = 20  # fewer differ too much by chance
NEVER_S = 1 << 40  # the gap after a segment's last reading

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Spacing:
    step_s: int
    ends: bool  # whether stamps end their interval
    may_be_shorter: bool
    may_be_longer: bool

    def placed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns each row's `start`, `interval_s` and `late_s`, found anew.

        `rows` has those three, `segment`, `volume` and `is_stored`. Stored rows show how a segment counted before.
        """
        # Stamps that end their interval are mirrored in time, which makes them starts.
        sign = -1 if self.ends else 1
        phase_s = int(-rows["start"][~rows["is_stored"]].iloc[0] % self.step_s)  # not 0 in zones such as +05:30
        stamp_s = (rows["start"] + rows["late_s"] + rows["interval_s"] * self.ends).to_numpy(np.int64)
        keys = rows["segment"].to_numpy(np.int64) << 35 | sign * (stamp_s + phase_s) + (1 << 34)
        keys, point = np.unique(keys, return_inverse=True)
        points = pd.DataFrame({"segment": keys >> 35, "moment": keys % (1 << 35) - (1 << 34)})
        points["stored_s"] = _by_point(rows["interval_s"].where(rows["is_stored"], 0), point)
        points["volume"] = _by_point(rows["volume"], point)

        points["interval_s"] = self._shortest_intervals(points) if self.may_be_shorter else self.step_s
        points["slot"] = _slots(points)
        if self.may_be_longer:
            points["interval_s"] = self._with_longer_intervals(points)
        interval_s = points["interval_s"].to_numpy()[point]
        edge_s = sign * points["slot"].to_numpy()[point] - phase_s
        found = {"start": edge_s - interval_s * self.ends, "interval_s": interval_s, "late_s": stamp_s - edge_s}
        return pd.DataFrame(found, rows.index)

    def _shortest_intervals(self, points: pd.DataFrame) -> Numbers:
        """Gives points among stamps that lie inside steps the usual gap of those stamps, and the others the step."""
        step_s, segment, moment = self.step_s, points["segment"].to_numpy(), points["moment"].to_numpy()
        stored_s = points["stored_s"].to_numpy()
        otherwise = np.where((stored_s > 0) & (stored_s < step_s), stored_s, step_s)
        is_inside = np.minimum(moment % step_s, -moment % step_s) > jitter_s(step_s) + 1
        gap_s = _gaps(segment, moment)
        gap_s = np.where(gap_s == NEVER_S, np.append(NEVER_S, gap_s[:-1]), gap_s)
        inside = points.assign(gap_s=gap_s)[is_inside & (gap_s < NEVER_S)]
        if inside.empty:
            return otherwise
        # Missing rows only lengthen gaps, so a low one is the usual one.
        usual_s = inside.groupby("segment")["gap_s"].quantile(1 / 3, "lower")
        each_usual_s = inside["segment"].map(usual_s)
        is_exact = (inside["gap_s"] % each_usual_s == 0) & (inside["moment"] % each_usual_s == 0)
        exact = is_exact.groupby(inside["segment"])
        is_steady = (exact.mean() > 0.8) & (exact.size() >= 3) & usual_s.isin(INTERVALS_S) & (usual_s % step_s != 0)
        nearest_s = COMMON_S[np.abs(np.log(usual_s.to_numpy()[:, None] / COMMON_S)).argmin(1)]
        own_s = usual_s.where(is_steady, np.where(usual_s < 0.7 * step_s, np.minimum(nearest_s, step_s), step_s))
        own_s = own_s.reindex(segment, fill_value=step_s).to_numpy()

        # A sensor may change its interval, so only the points near such stamps take it.
        place = np.arange(len(points))
        low = np.maximum(place - 4, segment.searchsorted(segment))
        high = np.minimum(place + 5, segment.searchsorted(segment, "right"))
        inside_before = np.append(0, is_inside.cumsum())
        step = (segment << 35) + (moment + int(jitter_s(step_s))) // step_s
        is_near = (inside_before[high] - inside_before[low] >= 2) | np.isin(step, step[is_inside])
        return np.where(is_near & (own_s != step_s), own_s, otherwise)

    def _with_longer_intervals(self, points: pd.DataFrame) -> Numbers:
        segment, slot = points["segment"].to_numpy(), points["slot"].to_numpy()
        base_s = points["interval_s"].to_numpy()
        gap_s = _gaps(segment, slot)
        result = base_s.copy()
        points = points.assign(usual=_usual_volumes(points, gap_s == base_s))
        candidates = np.concatenate([INTERVALS_S[INTERVALS_S >= MINUTE_S], TOO_LONG_S])
        shown = np.union1d(pd.unique(gap_s), pd.unique(points["stored_s"].to_numpy()))
        for interval_s in np.intersect1d(candidates[candidates > base_s.min()], shown)[::-1]:
            follows_one = np.append(False, gap_s[:-1] == interval_s)
            fits = (gap_s >= interval_s) & ((gap_s % interval_s == 0) | (gap_s == NEVER_S) | follows_one)
            fits &= (result == base_s) & (interval_s % base_s == 0) & (slot % gcd(interval_s, self.step_s) == 0)
            result[_in_convincing_runs(points, gap_s, fits, int(interval_s))] = interval_s
        return result


def _by_point(values: "pd.Series[float]", point: NDArray[np.intp]) -> np.ndarray:
    """The highest value of the rows at each point."""
    highest = np.zeros(point.max() + 1, values.to_numpy().dtype)
    np.fmax.at(highest, point, values.to_numpy())
    return highest


def _gaps(segment: Numbers, seconds: Numbers) -> Numbers:
    """The time to each point's successor in its segment."""
    return np.append(np.where(np.diff(segment) == 0, np.diff(seconds), NEVER_S), NEVER_S)


def _slots(points: pd.DataFrame) -> Numbers:
    """The start of each point's interval. Stamps that would share one are spread over the nearest that are free."""
    segment, moment, interval_s = (points[name].to_numpy() for name in ("segment", "moment", "interval_s"))
    tolerance_s = np.minimum(interval_s // 5, 59)
    slot: Numbers = (moment + tolerance_s) // interval_s * interval_s
    is_crowded = (_gaps(segment, slot) == 0) & (_gaps(segment, moment) >= interval_s / 4)
    is_uneven = np.isin(segment, segment[is_crowded])
    if not is_uneven.any():
        return slot

    # Each uneven stamp goes to the nearest interval, after allowing for how late its segment's stamps usually are.
    turn = pd.Series(np.exp(2j * np.pi * (moment % interval_s) / interval_s))
    usual = turn.groupby(segment).transform("sum").to_numpy()
    usually_late_s = (np.angle(usual) / (2 * np.pi) * interval_s + interval_s / 4) % interval_s - interval_s / 4
    nearest = np.round((moment - usually_late_s) / interval_s).astype(np.int64) * interval_s
    slot = np.where(is_uneven, nearest, slot)
    gap_s = _gaps(segment, slot)
    first = np.flatnonzero((gap_s == 0) & (_gaps(segment, moment) >= interval_s / 4))
    room_before_s = np.append(NEVER_S, gap_s)[first]
    has_room_after = gap_s[first + 1] > interval_s[first]
    has_room_before = room_before_s > interval_s[first]
    # Of two that share an interval, the one moves that is further from it.
    later_is_further = moment[first + 1] + moment[first] - 2 * usually_late_s[first] > 2 * slot[first]
    moves_later = has_room_after & (later_is_further | ~has_room_before)
    later, earlier = first[moves_later] + 1, first[has_room_before & ~moves_later]
    slot[later] += interval_s[later]
    slot[earlier] -= interval_s[earlier]
    return slot


def _usual_volumes(points: pd.DataFrame, is_regular: NDArray[np.bool_]) -> "pd.Series[float]":
    """The mean of the segment's regular counts in each point's hour of the week, or else of the day."""
    hour = points["slot"] // HOUR_S
    regular = points["volume"].where(is_regular)
    by_week, by_day = (
        regular.groupby(points["segment"] * hours + hour % hours).transform("mean") for hours in (7 * 24, 24)
    )
    return by_week.fillna(by_day)


def _are_as_usual(points: pd.DataFrame, members: pd.DataFrame, interval_s: int) -> "pd.Series[bool]":
    """Says for each run whether its counts are nearer to the usual ones than to what `interval_s` would make them."""
    counts = points.iloc[members["place"]].assign(run=members["run"].to_numpy()).dropna(subset=["volume", "usual"])
    counts["halfway"] = counts["usual"] * np.sqrt(interval_s / counts["interval_s"])
    sums = counts.groupby("run")[["volume", "usual", "halfway"]].sum()
    return (sums["volume"] < sums["halfway"]) & (sums["usual"] >= TELLING_VEHICLES)


def _in_convincing_runs(points: pd.DataFrame, gap_s: Numbers, fits: NDArray[np.bool_], interval_s: int) -> np.ndarray:
    """Returns the places of the points that cover `interval_s`, of those whose gaps fit it."""
    segment, volume, base_s = (points[name].to_numpy() for name in ("segment", "volume", "interval_s"))
    places = np.flatnonzero(fits)
    if not len(places):
        return places
    begins_run = np.append(True, (np.diff(places) > 1) | (np.diff(segment[places]) != 0))
    # A stored reading of this interval vouches for its run, and so does one that covers it for other reasons.
    is_known = (points["stored_s"].to_numpy()[places] == interval_s) | (base_s[places] == interval_s)
    members = pd.DataFrame(
        {"place": places, "run": begins_run.cumsum(), "equal": gap_s[places] == interval_s, "is_known": is_known}
    )
    has_begun = (members["equal"] | members["is_known"]).groupby(members["run"]).cumsum() > 0
    members = members[has_begun]
    runs = members.groupby("run").agg(
        first=("place", "first"), last=("place", "last"), equal=("equal", "sum"), is_known=("is_known", "any")
    )
    first, last, equal = (runs[name].to_numpy() for name in ("first", "last", "equal"))
    gap_before_s, gap_after_s = np.append(NEVER_S, gap_s)[first], gap_s[last]
    times_as_long = interval_s / base_s[first]

    is_whole_series = (gap_before_s == NEVER_S) & (gap_after_s == NEVER_S)
    has_neighbour = np.zeros(len(runs), bool)
    counts_agree = np.ones(len(runs), bool)
    for edge, neighbour, apart_s in ((first, first - 1, gap_before_s), (last, last + 1, gap_after_s)):
        count = volume.take(neighbour, mode="clip")
        is_close = apart_s <= OUTAGE_S
        has_neighbour |= is_close
        counts_agree &= ~is_close | ((count >= 5) & (volume[edge] >= 0.7 * times_as_long * count))
    enough = np.where(is_whole_series | (has_neighbour & (times_as_long >= 3)), 2, 4)
    is_convincing = equal >= CONVINCING_GAPS
    if interval_s <= HOUR_S:
        is_convincing |= (equal >= enough) & counts_agree
    is_convincing &= 2 * equal >= last - first
    is_convincing &= ~_are_as_usual(points, members, interval_s).reindex(runs.index, fill_value=False).to_numpy(bool)
    return np.asarray(members["place"][members["run"].isin(runs.index[is_convincing | runs["is_known"]])])
