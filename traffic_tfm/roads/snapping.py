"""Which segments an event lies on, by position and direction."""

import math
import re
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

REACH_M = 30
MIN_OVERLAP_M = 100  # or half of the shorter of the two; less is a junction or a bridge
COMPASS = {"n": 0, "ne": 45, "e": 90, "se": 135, "s": 180, "sw": 225, "w": 270, "nw": 315}


def compass(direction: object) -> int | None:
    """Degrees from north for `northbound`, `NB`, `SW` or `Südwest`."""
    text = re.sub(r"bound$|b$|[\W_]", "", str(direction).lower())
    for letter, words in (
        ("n", "north|norden|nord"),
        ("s", "south|süden|süd|sud"),
        ("w", "westen|west|ouest"),
        ("e", "east|osten|ost|est"),
    ):
        text = re.sub(words, letter, text)
    return COMPASS.get(text)


def snap(events: gpd.GeoDataFrame, segments: gpd.GeoDataFrame) -> "pd.Series[str]":
    """Segment ids, indexed by the events they carry.

    A line, or the two ends of one, is drawn upstream first. A point takes the nearest road, in both directions
    unless the event has a `direction`. `both` puts a line on both directions too.
    """
    segments, events = segments[segments.geometry.notna()], events[events.geometry.notna()]
    matches = []
    if len(segments) and len(events):
        flat = segments.estimate_utm_crs()
        roads, ids = segments.geometry.to_crs(flat).to_numpy(), segments["segment_id"].to_numpy()
        headings = [compass(direction) for direction in segments["direction"]]
        tree = shapely.STRtree(roads)
        for key, shape, direction in zip(events.index, events.geometry.to_crs(flat), events["direction"], strict=True):
            reach = float(REACH_M)
            if shape.geom_type == "MultiPoint" and len(shape.geoms) > 1:
                shape = shapely.LineString(shape.geoms)
                reach = max(reach, min(0.15 * shape.length, 300))  # the road bends away from the chord
            if not shape.length:  # one point, perhaps given twice
                shape = shape.centroid
            near = [
                i
                for i in tree.query(shape, "dwithin", reach)
                if _runs_along(shape, direction, roads[i], headings[i], reach)
            ]
            if near and not shape.length:
                nearest = min(shape.distance(roads[i]) for i in near)
                near = [i for i in near if shape.distance(roads[i]) <= nearest + REACH_M / 2]
            matches += [(key, ids[i]) for i in near]
    return pd.Series(
        [segment for _, segment in matches], pd.Index([key for key, _ in matches], events.index.dtype), "str"
    )


def _runs_along(event: Any, direction: object, road: Any, road_heading: float | None, reach: float) -> bool:
    meeting, tolerance = shapely.shortest_line(event, road).centroid, 80
    if event.length and road.length:
        overlap = road.intersection(event.buffer(reach, cap_style="flat"))
        if overlap.length < min(max(MIN_OVERLAP_M, 2.5 * reach), road.length / 2, event.length / 2):
            return False
        meeting, tolerance = overlap.centroid, 45
    if not event.length and road_heading is not None and compass(direction) is not None:
        road = meeting  # labels name the route's direction, so they agree even where the road runs another way
    heading = _heading(event, meeting) if event.length else compass(direction)
    road_heading = _heading(road, meeting) if road.length else road_heading
    if heading is None or road_heading is None:
        return True
    turn = abs((heading - road_heading + 180) % 360 - 180)
    return turn <= tolerance or (str(direction).lower() == "both" and turn >= 180 - tolerance)


def _heading(line: Any, point: Any) -> float | None:
    if shapely.get_dimensions(line) != 1:
        return None
    at = line.project(point)
    a, b = line.interpolate(max(at - REACH_M, 0)), line.interpolate(at + REACH_M)
    return math.degrees(math.atan2(b.x - a.x, b.y - a.y))
