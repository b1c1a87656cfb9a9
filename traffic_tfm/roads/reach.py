"""Finds the segments within reach of a place."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely


def within_reach(places: gpd.GeoSeries, reach_m: "pd.Series[float]", segments: gpd.GeoDataFrame) -> pd.DataFrame:
    """Returns `segment_id` and `nearness`, with the place's index repeated for each segment.

    Nearness falls evenly from 1 at the place to 0 at the end of its reach, as the crow flies.
    """
    segments = segments[segments.geometry.notna()]
    if segments.empty or places.empty:
        return pd.DataFrame({"segment_id": pd.Series(dtype="str"), "nearness": np.empty(0)}, places.index[:0])
    utm = segments.estimate_utm_crs()
    roads, shapes = segments.geometry.to_crs(utm).to_numpy(), places.to_crs(utm).to_numpy()
    place, road = shapely.STRtree(roads).query(shapes, "dwithin", reach_m.to_numpy())
    nearness = 1 - shapely.distance(shapes[place], roads[road]) / reach_m.to_numpy()[place]
    columns = {"segment_id": segments["segment_id"].array[road], "nearness": nearness.round(3)}
    return pd.DataFrame(columns, places.index[place])
