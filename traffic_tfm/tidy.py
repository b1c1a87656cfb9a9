"""The columns and types of tidy frames, whether they lie in a store or in memory."""

from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

if TYPE_CHECKING:
    import geopandas as gpd

TEXT, NUMBER, COUNT, TIME = pa.string(), pa.float64(), pa.int64(), pa.timestamp("us", "UTC")
WEATHER_KEY = ["station", "time", "issued"]

SEGMENTS = pa.schema(
    {
        "segment_id": TEXT,
        "name": TEXT,
        "direction": TEXT,
        "road_class": TEXT,
        "lanes": NUMBER,
        "length_m": NUMBER,
        "speed_limit": NUMBER,
        "from_node": TEXT,
        "to_node": TEXT,
        "geometry": pa.binary(),  # WKB, longitude and latitude on WGS 84
    }
)
LINKS = pa.schema({"from_id": TEXT, "to_id": TEXT, "found_by": TEXT})
WEATHER = pa.schema(
    {
        "station": TEXT,
        "latitude": NUMBER,
        "longitude": NUMBER,
        "time": TIME,
        "interval_s": COUNT,
        "issued": TIME,  # null for observed weather
        "temperature_c": NUMBER,
        "precipitation_mm": NUMBER,
        "snowfall_cm": NUMBER,
    }
)
EVENTS = pa.schema(
    {
        "event_id": TEXT,
        "segment_id": TEXT,  # null where the event lies on no segment, and * for the whole network
        "start": TIME,
        "end": TIME,
        "impact": NUMBER,  # the share of the road taken; 1 is a closure
        "announced": TIME,  # null counts as known all along
        "kind": TEXT,  # null for works
        "size": NUMBER,  # in any unit that its kind keeps to
        "nearness": NUMBER,  # from 1 at the event's place to 0 at the end of its reach; null counts as 1
    }
)
# The user's columns that are known in advance. A segment_id of * stands for the whole network.
INPUTS = pa.schema({"name": TEXT, "segment_id": TEXT, "start": TIME, "end": TIME, "value": NUMBER, "announced": TIME})
SPECIAL_DAYS = pa.schema({"date": pa.date32(), "kind": TEXT, "name": TEXT})


def as_table(frame: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    """A column of `schema` that the frame lacks is left empty, and other columns are dropped."""
    columns = []
    for field in schema:
        if field.name in frame and frame[field.name].notna().any():
            columns.append(pa.array(frame[field.name], from_pandas=True).cast(field.type))
        else:
            columns.append(pa.nulls(len(frame), field.type))
    return pa.Table.from_arrays(columns, schema=schema)


def conform(frame: pd.DataFrame, schema: pa.Schema) -> pd.DataFrame:
    conformed: pd.DataFrame = as_table(frame, schema).to_pandas()
    return conformed


def empty(schema: pa.Schema) -> pd.DataFrame:
    return conform(pd.DataFrame(), schema)


def with_shapes(segments: pd.DataFrame) -> "gpd.GeoDataFrame":
    import geopandas as gpd  # not needed for stored forecasts or `status`

    return gpd.GeoDataFrame(segments, geometry=gpd.GeoSeries.from_wkb(segments["geometry"], crs="EPSG:4326"))
