"""Travel times through a stored run: each segment counts with its forecast for the moment at which it is reached."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import shapely

from traffic_tfm import clock
from traffic_tfm.display import Parts, Result, in_local_time, local_time
from traffic_tfm.errors import InputError, NotFoundError
from traffic_tfm.roads.graph import Point, Roads
from traffic_tfm.store.runs import Run, RunInfo, rests_on_bad_feed

M_PER_S = {"km/h": 1 / 3.6, "mph": 0.44704, "m/s": 1.0}
SECONDS = {"s": 1.0, "min": 60.0}
CRAWL_M_PER_S = 0.8  # a forecast of zero would never arrive

Part = tuple[int, float, float]  # a road, and the shares of its length at which it is entered and left


class NoRouteError(NotFoundError):
    """No open road leads there."""


@dataclass(frozen=True, repr=False)
class Trip(Result):
    info: RunInfo
    departure: pd.Timestamp
    legs: pd.DataFrame  # segment_id, enters, seconds, length_m, degraded, bad_feed
    range_s: tuple[float, float]  # an 80% interval
    line: shapely.MultiLineString
    step_s: int
    zone: str

    def parts(self) -> Parts:
        unit_s, unit = (60, "min") if self.seconds >= 600 else (1, "s")
        low, high = (seconds / unit_s for seconds in self.range_s)
        duration = f"{self.seconds / unit_s:.0f} {unit} (80% range: {low:.0f} to {high:.0f})"
        doubt = f"{self.bad_feed_share:.0%} of that time rests on sensors that are faulty or late."
        return [
            self.info.describe(self.step_s, self.zone),
            f"{self.length_m / 1000:.1f} km in {duration}, leaving at {local_time(self.departure, self.zone)}",
            *([doubt] if self.bad_feed_share else []),
            in_local_time(self.legs.round({"seconds": 0, "length_m": 0}), self.zone),
        ]

    @property
    def seconds(self) -> float:
        return float(self.legs["seconds"].sum())

    @property
    def bad_feed_share(self) -> float:
        """Of the travel time."""
        return float(self.legs["seconds"][self.legs["bad_feed"]].sum()) / self.seconds if self.seconds else 0.0

    @property
    def length_m(self) -> float:
        return float(self.legs["length_m"].sum())

    @property
    def arrival(self) -> pd.Timestamp:
        return self.departure + pd.Timedelta(seconds=round(self.seconds))


class Router:
    correlation = 0.05  # between the errors on a route's segments; chosen on a validation span by benchmarks.advice

    def __init__(self, roads: Roads, run: Run, step_s: int, zone: str = "UTC") -> None:
        info = run.info
        if info.measure not in ("speed", "travel_time"):
            raise InputError(
                f"Routes need a task that forecasts speed or travel time, and {info.task!r} has {info.measure}. "
                "Add one under [[tasks]], and run `traffic-tfm run`."
            )
        if info.unit not in M_PER_S | SECONDS:
            example = "km/h" if info.measure == "speed" else "s"
            raise InputError(
                f'Routes need the unit. Add units = {{ {info.measure} = "{example}" }} under [[observations]], '
                "ingest, and forecast again."
            )
        self.roads = roads
        self.origin = info.origin
        self._step_s = step_s
        self._steps = run.steps
        place = pd.Index(run.rows["segment_id"][:: run.steps]).get_indexer(roads.ids)
        values = run.rows[["q10", "q50", "q90"]].to_numpy().reshape(-1, run.steps, 3)[place]
        if info.measure == "speed":
            self._seconds = roads.length_m[:, None, None] / (values[..., ::-1] * M_PER_S[info.unit]).clip(CRAWL_M_PER_S)
        else:
            self._seconds = values * SECONDS[info.unit]
        self.end = self.origin + pd.Timedelta(seconds=run.steps * step_s)
        self._has_forecast = place >= 0
        self._info = info
        self._zone = zone
        self._degraded = run.rows["degraded"].to_numpy().reshape(-1, run.steps)[place]
        closed = run.closed.to_numpy().reshape(-1, run.steps)[place]
        impassable = closed | ~self._has_forecast[:, None]
        self._cost: list[list[float]] = np.where(impassable, math.inf, self._seconds[..., 1]).tolist()

    def trip(
        self,
        start: Point | None,
        end: Point | None,
        segment_ids: Sequence[str],
        departure: pd.Timestamp | None,
        avoid: Sequence[str],
    ) -> Trip:
        """By default it leaves now; where the run does not cover now, at the run's origin."""
        now = clock.now().floor("s")
        departure = departure or (now if self.origin <= now < self.end else self.origin)
        if start and end and not segment_ids:
            return self.fastest(start, end, departure, avoid)
        if segment_ids and not (start or end or avoid):
            return self.along(segment_ids, departure)
        raise InputError("Give either a start and an end, with any segments to avoid, or the segments to drive along.")

    def along(self, segment_ids: Sequence[str], departure: pd.Timestamp) -> Trip:
        places = self.roads.ids.get_indexer(pd.Index(list(segment_ids), dtype="str"))
        for name, place in zip(segment_ids, places, strict=True):
            if place < 0 or not self._has_forecast[place]:
                raise NotFoundError(f"Segment {name!r} has no line or no forecast.")
        for before, after in pairwise(places):
            if not self.roads.joins(before, after):
                raise InputError(
                    f"Segment {self.roads.ids[after]!r} does not start where {self.roads.ids[before]!r} ends."
                )
        return self._trip([(int(place), 0.0, 1.0) for place in places], departure)

    def fastest(self, start: Point, end: Point, departure: pd.Timestamp, avoid: Sequence[str] = ()) -> Trip:
        """Dijkstra's search, with each road's cost taken at the time when it is entered."""
        departure_s = self._offset_s(departure)
        goals = dict(self.roads.near(end, self._has_forecast))
        # An entry holds a time, a road (-1 for the goal), a share of its length, and the previous part in `driven`.
        queue = [(departure_s, road, share, -1) for road, share in self.roads.near(start, self._has_forecast)]
        driven: list[tuple[Part, int]] = []
        entered = set()
        last_step = self._steps - 1
        unknown = [name for name in avoid if name not in self.roads.ids]
        if unknown:
            raise NotFoundError(f"Segment {unknown[0]!r} cannot be avoided, as it has no line. Check its id.")
        avoided = {self.roads.ids.get_loc(name) for name in avoid}
        heapq.heapify(queue)
        while queue:
            now, road, share, before = heapq.heappop(queue)
            if road < 0:
                return self._trip(_trace_back(driven, before), departure)
            if not share:  # a road that was joined part of the way along may be needed again from its start
                if road in entered:
                    continue
                entered.add(road)
            cost = math.inf if road in avoided else self._cost[road][min(int(now // self._step_s), last_step)]
            for exit_share, onward in ((goals.get(road, -1), [-1]), (1.0, self.roads.following[road])):
                if exit_share == share or (exit_share > share and cost < math.inf):
                    driven.append(((road, share, exit_share), before))
                    then = now + cost * (exit_share - share) if exit_share > share else now
                    for following in onward:
                        if following not in entered:
                            heapq.heappush(queue, (then, following, 0.0, len(driven) - 1))
        raise NoRouteError("No route leads there over open segments that have a forecast.")

    def _offset_s(self, departure: pd.Timestamp) -> float:
        offset_s = departure.timestamp() - self.origin.timestamp()
        if not 0 <= offset_s < self._steps * self._step_s:
            raise InputError(f"The departure lies outside {self._span()}.")
        return offset_s

    def _span(self) -> str:
        return f"the forecast, which runs from {self.origin.isoformat()} to {self.end.isoformat()}"

    def _trip(self, parts: list[Part], departure: pd.Timestamp) -> Trip:
        departure_s = now = self._offset_s(departure)
        parts = [(road, first, last) for road, first, last in parts if last > first]
        legs = []
        ranges = [np.zeros(3)]  # each leg's seconds at q10, q50 and q90
        for road, first, last in parts:
            step = min(int(now // self._step_s), self._steps - 1)
            if self._cost[road][step] == math.inf:
                raise NoRouteError(f"Segment {self.roads.ids[road]!r} is closed when it is reached.")
            ranges.append(self._seconds[road, step] * (last - first))
            enters = departure + pd.Timedelta(seconds=round(now - departure_s))
            seconds = ranges[-1][1]
            length_m = self.roads.length_m[road] * (last - first)
            legs.append((self.roads.ids[road], enters, seconds, length_m, self._degraded[road, step]))
            now += seconds
        if now > self._steps * self._step_s:
            raise InputError(
                f"The trip goes on past {self._span()}. Leave earlier, or use a task with a longer horizon."
            )
        gaps = np.diff(ranges, axis=1)
        below, above = np.sqrt(self.correlation * gaps.sum(0) ** 2 + (1 - self.correlation) * (gaps**2).sum(0))
        table = pd.DataFrame(legs, columns=["segment_id", "enters", "seconds", "length_m", "degraded"])
        table["bad_feed"] = rests_on_bad_feed(table["degraded"])
        range_s = now - departure_s - below, now - departure_s + above
        return Trip(self._info, departure, table, range_s, self.roads.line(parts), self._step_s, self._zone)


def _trace_back(driven: list[tuple[Part, int]], last: int) -> list[Part]:
    parts = []
    while last >= 0:
        part, last = driven[last]
        parts.append(part)
    return parts[::-1]
