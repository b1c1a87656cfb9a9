"""Positions in metres."""

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

EARTH_RADIUS_M = 6_371_000


def cartesian_m(longitude: ArrayLike, latitude: ArrayLike) -> NDArray[np.float64]:
    """Returns points in 3D. Straight distances between them hold over a network, wherever on Earth it lies."""
    x, y = np.radians(longitude), np.radians(latitude)
    return np.asarray(EARTH_RADIUS_M * np.stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)], -1))


def centres_m(shapes: gpd.GeoSeries) -> NDArray[np.float64]:
    """Returns each shape's centre as `cartesian_m` does, and NaN where there is no geometry."""
    centres = shapely.centroid(shapes.to_numpy())
    return cartesian_m(shapely.get_x(centres), shapely.get_y(centres))
