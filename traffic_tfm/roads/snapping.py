"""Finds the segments that an event lies on, by position and direction."""

import math
import re
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

REACH_M = 30
MIN_OVERLAP_M = 100  # or half of the shorter of the two; less is a junction or a bridge
COMPASS = {"n": 0, "ne": 45, "e": 90, "se": 135, "s": 180, "sw": 225, "w": 270, "nw": 315}
COMPASS_WORDS = {
    "n": "north|norden|nord",
    "s": "south|süden|süd|sud",
    "w": "westen|west|ouest",
    "e": "east|osten|ost|est",
}


def compass(direction: object) -> int | None:
    """Returns degrees from north for a direction such as `northbound`, `NB`, `SW` or `Südwest`."""
    text = re.sub(r"bound$|b$|[\W_]", "", str(direction).lower())
    for letter, words in COMPASS_WORDS.items():
        text = re.sub(words, letter, text)
    return COMPASS.get(text)


def snap(events: gpd.GeoDataFrame, segments: gpd.GeoDataFrame) -> "pd.Series[str]":
    """Returns the ids of the segments that each event lies on, with the event's index repeated for each.

    A line, or the two ends of one, is drawn upstream first. A point takes the nearest road, in both directions
    unless the event has a `direction`. `both` puts a line on both directions too.
    """
    segments = segments[segments.geometry.notna()]
    events = events[events.geometry.notna()]
    keys, ids = [], []
    if len(segments) and len(events):
        utm = segments.estimate_utm_crs()
        roads = shapely.STRtree(segments.geometry.to_crs(utm).to_numpy())
        road_ids = segments["segment_id"].to_numpy()
        headings = [compass(direction) for direction in segments["direction"]]
        for key, shape, direction in zip(events.index, events.geometry.to_crs(utm), events["direction"], strict=True):
            for road in _roads_under(shape, direction, roads, headings):
                keys.append(key)
                ids.append(road_ids[road])
    return pd.Series(ids, pd.Index(keys, events.index.dtype), "str")


def _roads_under(event: Any, direction: object, tree: shapely.STRtree, headings: list[int | None]) -> list[int]:
    reach_m = float(REACH_M)
    if event.geom_type == "MultiPoint" and len(event.geoms) > 1:
        event = shapely.LineString(event.geoms)
        reach_m = max(reach_m, min(0.15 * event.length, 300))  # the road bends away from the chord
    if not event.length:  # one point, perhaps given twice
        event = event.centroid
    roads = tree.geometries
    near = [
        i
        for i in tree.query(event, "dwithin", reach_m)
        if _runs_along(event, direction, roads[i], headings[i], reach_m)
    ]
    if near and not event.length:
        nearest = min(event.distance(roads[i]) for i in near)
        near = [i for i in near if event.distance(roads[i]) <= nearest + REACH_M / 2]
    return near


def _runs_along(event: Any, direction: object, road: Any, road_heading: float | None, reach_m: float) -> bool:
    """Says whether the two overlap enough and head the same way. An unknown heading matches any."""
    meeting = shapely.shortest_line(event, road).centroid
    tolerance_degrees = 80
    if event.length and road.length:
        overlap = road.intersection(event.buffer(reach_m, cap_style="flat"))
        if overlap.length < min(max(MIN_OVERLAP_M, 2.5 * reach_m), road.length / 2, event.length / 2):
            return False
        meeting = overlap.centroid
        tolerance_degrees = 45
    if not event.length and road_heading is not None and compass(direction) is not None:
        road = meeting  # labels name the route's direction, so they agree even where the road runs another way
    heading = _heading(event, meeting) if event.length else compass(direction)
    road_heading = _heading(road, meeting) if road.length else road_heading
    if heading is None or road_heading is None:
        return True
    turn = abs((heading - road_heading + 180) % 360 - 180)
    return turn <= tolerance_degrees or (str(direction).lower() == "both" and turn >= 180 - tolerance_degrees)


def _heading(line: Any, point: Any) -> float | None:
    if shapely.get_dimensions(line) != 1:
        return None
    at = line.project(point)
    behind = line.interpolate(max(at - REACH_M, 0))
    ahead = line.interpolate(at + REACH_M)
    return math.degrees(math.atan2(ahead.x - behind.x, ahead.y - behind.y))
