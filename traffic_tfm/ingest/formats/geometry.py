"""Reads geometry from vector files and from columns of tables, as longitude and latitude on WGS 84."""

import json
import warnings
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from traffic_tfm.config import Located
from traffic_tfm.errors import InputError, NeedsSettingError
from traffic_tfm.ingest.formats import cells, files
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table, frame_table

WGS84 = "EPSG:4326"
LOCATED = files.TABLES | files.VECTOR  # the suffixes of files that can hold geometry
COORDINATES = ("longitude", "latitude", "end_longitude", "end_latitude")

Shapes = Any  # a NumPy array of shapely geometries and None


@dataclass(frozen=True)
class Features:
    """A table that may have a place for each row, either as the shapes of a vector file or in its columns."""

    table: Table
    shapes: gpd.GeoSeries | None = None  # by row; None for a plain table

    def locate(self, columns: list[str | None], source: Located, zone: str | None) -> tuple[pd.DataFrame, Shapes]:
        """Returns the rows of `columns`, and the geometry of each. A table's repeated rows count once.

        `zone` is the project's time zone, which helps to notice swapped axes.
        """
        if self.shapes is not None:
            shapes = _in_wgs84(self.shapes.to_numpy(), source.crs or self.shapes.crs, zone, self.table.label)
            return next(self.table.chunks()), shapes
        place_columns = {name: self.table.optional(getattr(source, name), name) for name in ("geometry", *COORDINATES)}
        frame = self.table.distinct([*columns, *place_columns.values()])
        shapes = _from_columns(frame, place_columns, source, self.table.label)
        return frame, _in_wgs84(shapes, source.crs, zone, self.table.label)


def open_features(path: Path | Features, source: Located, expected: Collection[str]) -> list[Features]:
    if isinstance(path, Features):
        return [path]
    with files.reading(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not _is_vector(path):
            return [Features(table) for table in open_tables(path, source, expected)]
        if files.suffix(path.name) in files.PARQUET:
            frame = gpd.read_parquet(path)
        else:
            address = _gdal_address(path)
            layers = gpd.list_layers(address).dropna()["name"]
            if len(layers) > 1 and not source.layer:
                cause = f"{path} has several layers: {', '.join(layers)}."
                raise NeedsSettingError(cause, "Set `layer`.", likely={"layer": layers.iloc[0]})
            frame = gpd.read_file(address, layer=source.layer or next(iter(layers), None), datetime_as_string=True)
    return [frame_features(str(path), frame)]


def frame_features(label: str, frame: pd.DataFrame) -> Features:
    """A named index counts as columns, an index of times as `time`, and a GeoDataFrame brings its geometry."""
    shapes = frame.geometry if isinstance(frame, gpd.GeoDataFrame) and frame.active_geometry_name in frame else None
    columns = pd.DataFrame(frame if shapes is None else frame.drop(columns=shapes.name))
    if isinstance(columns.index, pd.DatetimeIndex) and columns.index.name is None:
        columns = columns.rename_axis("time")
    in_index = [name for name in columns.index.names if name is not None and name not in columns]
    return Features(frame_table(label, columns.reset_index(in_index) if in_index else columns), shapes)


def _is_vector(path: Path) -> bool:
    kind = files.suffix(path.name)
    if kind in files.PARQUET:
        return b"geo" in (pq.read_schema(path).metadata or {})
    if kind == ".zip":
        return _zipped_vector(path) is not None
    if kind == ".json":
        with files.members(path)[0].open() as stream:
            return b'"Feature' in stream.read(100_000)
    return kind not in files.TABLES


def _zipped_vector(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        files.check_archive(archive, str(path))
        names = [n for n in archive.namelist() if files.suffix(n) in files.VECTOR and not n.startswith("__MACOSX")]
    if len(names) > 1:
        raise InputError(f"{path} holds several vector files: {', '.join(names)}. Unpack it and name one.")
    return names[0] if names else None


def _gdal_address(path: Path) -> str:
    if path.suffix.lower() == ".zip":
        return f"/vsizip/{path}/{_zipped_vector(path)}"
    return f"/vsigzip/{path}" if path.suffix.lower() == ".gz" else str(path)


def _from_columns(frame: pd.DataFrame, columns: dict[str, str | None], source: Located, label: str) -> Shapes:
    if column := columns["geometry"]:
        parsed = [_parse_shape(cell, f"{label}, row {row}, column {column!r}") for row, cell in frame[column].items()]
        return np.array(parsed, object)
    x, y, end_x, end_y = (cells.number_column(frame, columns[name], source, label) for name in COORDINATES)
    shapes = np.full(len(frame), None, object)
    placed = np.isfinite(x + y) & ((x != 0) | (y != 0))  # 0, 0 stands for "unknown"
    line = placed & np.isfinite(end_x + end_y) & ((x != end_x) | (y != end_y))
    shapes[placed] = shapely.points(x[placed], y[placed])
    shapes[line] = shapely.linestrings(np.stack([x, y, end_x, end_y], 1)[line].reshape(-1, 2, 2))
    return shapes


def _parse_shape(cell: Any, where: str) -> Any:
    text = str(cell).strip()
    if pd.isna(cell) or text.lower() in cells.BLANKS:
        return None
    try:
        if isinstance(cell, bytes):
            return shapely.from_wkb(cell)
        if text.startswith("{"):
            return shapely.from_geojson(text)
        if text[0].isalpha():
            return shapely.from_wkt(text.split(";")[-1])
        latitude, longitude = json.loads(f"[{text.strip('()[]')}]")
        return shapely.Point(longitude, latitude)
    except (ValueError, TypeError, shapely.errors.ShapelyError):
        raise InputError(f'{where}: {text[:60]!r} is not WKT, WKB, GeoJSON or "latitude, longitude".') from None


def _in_wgs84(shapes: Shapes, crs: Any, zone: str | None, label: str) -> Shapes:
    try:
        series = gpd.GeoSeries(shapely.force_2d(shapes), crs=CRS.from_user_input(crs or WGS84))
    except CRSError:
        raise InputError(f'{crs!r} is not a coordinate system. Write its code, such as crs = "EPSG:25833".') from None
    shapes = series.to_crs(WGS84).to_numpy().copy()
    shapes[shapely.is_empty(shapes)] = None
    x, y = shapely.get_coordinates(shapes).T
    outside = (np.abs(x) > 180) | (np.abs(y) > 90)
    if 0 < outside.sum() < len(x) / 2:
        raise InputError(
            f"{label} has a point at latitude {y[outside][0]}, longitude {x[outside][0]}. Correct or remove it."
        )
    if len(x) and max(np.abs(x).max(), np.abs(y).max()) > 180:
        raise NeedsSettingError(
            f"{label} has coordinates such as ({x[0]:.0f}, {y[0]:.0f}), which are not longitude and latitude.",
            setting='Name their coordinate system, such as crs = "EPSG:25833".',
            change="Convert them, or give a GeoDataFrame its `crs`.",
        )
    if len(x) and (np.abs(y).max() > 90 or _looks_swapped(float(np.median(x)), float(np.median(y)), zone)):
        raise InputError(
            f"{label}: latitude {np.median(y):.2f} and longitude {np.median(x):.2f} look swapped"
            f"{f' for the time zone {zone}' if zone else ''}. Exchange `latitude` and `longitude`, or the file's axes."
        )
    return shapes


def zone_at(longitude: float, latitude: float) -> str | None:
    """Returns the time zone at a point, or None at sea."""
    import tzfpy  # slow to import

    name = tzfpy.get_tz(longitude, latitude)
    return name if name and not name.startswith("Etc/") else None


def zone_of(segments: gpd.GeoDataFrame) -> str | None:
    """Returns the time zone where the segments lie, or None if they have no geometry or their clocks differ."""
    points = shapely.get_coordinates(segments.geometry.to_numpy())
    zones = pd.Series([zone_at(x, y) for x, y in points[:: len(points) // 200 + 1]], dtype=object).dropna()
    offsets = {datetime(2024, 7, 1, tzinfo=ZoneInfo(zone)).utcoffset() for zone in zones}
    return str(zones.mode()[0]) if len(offsets) == 1 else None


def _looks_swapped(x: float, y: float, zone: str | None) -> bool:
    """Says whether a point lies on land, and on the clock of `zone`, only once its axes are exchanged."""
    day = datetime(2024, 1, 15)

    def fits(longitude: float, latitude: float) -> bool:
        local_zone = zone_at(longitude, latitude)
        if local_zone is None:
            return False
        return zone in (None, "UTC") or ZoneInfo(local_zone).utcoffset(day) == ZoneInfo(zone).utcoffset(day)

    return abs(x) <= 90 and not fits(x, y) and fits(y, x)
