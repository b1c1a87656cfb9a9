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
    """Methods name a road by its place in `ids`, and a point on it by the share of its length that lies before."""

    def __init__(self, segments: gpd.GeoDataFrame, links: pd.DataFrame) -> None:
        lines = segments[shapely.get_dimensions(segments.geometry.to_numpy()) == 1]
        if lines.empty:
            raise InputError("Routes need segments that are lines. Add their file under [[segments]], and ingest.")
        self.ids = pd.Index(lines["segment_id"])
        self._lines = shapely.line_merge(lines.geometry.to_numpy(), directed=True)
        utm = lines.estimate_utm_crs()
        self._to_metres = Transformer.from_crs(lines.crs, utm, always_xy=True)
        self._lines_m = gpd.GeoSeries(self._lines, crs=lines.crs).to_crs(utm).to_numpy()
        self._tree = shapely.STRtree(self._lines_m)
        self.length_m = np.where(lines["length_m"] > 0, lines["length_m"], shapely.length(self._lines_m))
        self.following: list[list[int]] = [[] for _ in self.ids]
        driven = links[links["found_by"] != "distance"]  # mere neighbours are not connected
        starts, ends = (self.ids.get_indexer(pd.Index(driven[end])).tolist() for end in ("from_id", "to_id"))
        for before, after in zip(starts, ends, strict=True):
            if min(before, after) >= 0:
                self.following[before].append(after)

    def joins(self, before: int, after: int) -> bool:
        """Says whether one road leads into the other. This includes a U-turn, which the links leave out."""
        gap = shapely.get_coordinates(self._lines_m[before])[-1] - shapely.get_coordinates(self._lines_m[after])[0]
        return after in self.following[before] or bool(np.hypot(*gap) <= JOIN_TOLERANCE_M)

    def near(self, point: Point, usable: NDArray[np.bool_]) -> list[tuple[int, float]]:
        """Returns (road, share) for the nearest usable road, and for any as near, such as its other direction."""
        if not (abs(point[0]) <= 180 and abs(point[1]) <= 90):
            raise InputError("A point is its longitude and then its latitude, in degrees.")
        at = shapely.Point(np.nan_to_num(self._to_metres.transform(*point), posinf=1e9, neginf=-1e9))
        roads = self._tree.query(at, "dwithin", REACH_M)
        roads = np.sort(roads[usable[roads]])
        if not len(roads):
            raise InputError(
                f"No segment with a forecast lies within {REACH_M} m of longitude {point[0]:.5g}, "
                f"latitude {point[1]:.5g}."
            )
        distance = shapely.distance(self._lines_m[roads], at)
        roads = roads[distance <= distance.min() + JOIN_TOLERANCE_M]
        shares = np.nan_to_num(shapely.line_locate_point(self._lines_m[roads], at, normalized=True)).round(4)
        return list(zip(roads.tolist(), shares.tolist(), strict=True))

    def line(self, parts: Sequence[tuple[int, float, float]]) -> shapely.MultiLineString:
        """Draws a route from its parts, each of which is a road and the shares at which it is entered and left."""
        pieces = []
        for road, first, last in parts:
            line = self._lines[road]
            is_cut = line.geom_type == "LineString" and last - first < 1
            pieces.append(substring(line, first, last, normalized=True) if is_cut else line)
        return shapely.MultiLineString(
            [piece for piece in shapely.get_parts(pieces) if piece.geom_type == "LineString"]
        )
