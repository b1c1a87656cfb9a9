"""The segments that are lines, as a graph to drive on."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from pyproj import Transformer
from shapely.ops import substring

from traffic_tfm.errors import InputError
from traffic_tfm.roads.links import JOIN_TOLERANCE_M

REACH_M = 1000

Point = tuple[float, float]  # longitude, latitude


class Roads:
    def __init__(self, segments: gpd.GeoDataFrame, links: pd.DataFrame) -> None:
        lines = segments[shapely.get_dimensions(segments.geometry.to_numpy()) == 1]
        if lines.empty:
            raise InputError("Routes need segments that are lines. Add their file under [[segments]], and ingest.")
        self.ids = pd.Index(lines["segment_id"])
        self._lines = shapely.line_merge(lines.geometry.to_numpy(), directed=True)
        flat = lines.estimate_utm_crs()
        self._flatten = Transformer.from_crs(lines.crs, flat, always_xy=True)
        self._flat = gpd.GeoSeries(self._lines, crs=lines.crs).to_crs(flat).to_numpy()
        self._tree = shapely.STRtree(self._flat)
        self.length_m = np.where(lines["length_m"] > 0, lines["length_m"], shapely.length(self._flat))
        self.following: list[list[int]] = [[] for _ in self.ids]
        driven = links[links["found_by"] != "distance"]
        starts, ends = (self.ids.get_indexer(pd.Index(driven[end])).tolist() for end in ("from_id", "to_id"))
        for before, after in zip(starts, ends, strict=True):
            if min(before, after) >= 0:
                self.following[before].append(after)

    def joins(self, before: int, after: int) -> bool:
        """Also by a U-turn, which the links leave out."""
        gap = shapely.get_coordinates(self._flat[before])[-1] - shapely.get_coordinates(self._flat[after])[0]
        return after in self.following[before] or bool(np.hypot(*gap) <= JOIN_TOLERANCE_M)

    def near(self, point: Point, usable: NDArray[np.bool_]) -> list[tuple[int, float]]:
        """The nearest road and those as near, such as its other direction, each with how far along the point lies."""
        if not (abs(point[0]) <= 180 and abs(point[1]) <= 90):
            raise InputError("A point is its longitude and then its latitude, in degrees.")
        at = shapely.Point(np.nan_to_num(self._flatten.transform(*point), posinf=1e9, neginf=-1e9))
        found = self._tree.query(at, "dwithin", REACH_M)
        if not len(found := np.sort(found[usable[found]])):
            raise InputError(
                f"No segment with a forecast lies within {REACH_M} m of longitude {point[0]:.5g}, "
                f"latitude {point[1]:.5g}."
            )
        distance = shapely.distance(self._flat[found], at)
        found = found[distance <= distance.min() + JOIN_TOLERANCE_M]
        shares = np.nan_to_num(shapely.line_locate_point(self._flat[found], at, normalized=True)).round(4)
        return list(zip(found.tolist(), shares.tolist(), strict=True))

    def line(self, parts: Sequence[tuple[int, float, float]]) -> shapely.MultiLineString:
        pieces = [
            substring(line, first, last, normalized=True)
            if (line := self._lines[road]).geom_type == "LineString" and last - first < 1
            else line
            for road, first, last in parts
        ]
        return shapely.MultiLineString(
            [piece for piece in shapely.get_parts(pieces) if piece.geom_type == "LineString"]
        )
