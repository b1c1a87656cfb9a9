"""Frames as CSV, Parquet, GeoJSON and GeoPackage, for files and for the API."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from traffic_tfm.errors import InputError
from traffic_tfm.saving import replacing

if TYPE_CHECKING:
    import geopandas as gpd

TABULAR = (".csv", ".parquet")
SPATIAL = (".geojson", ".gpkg")


def check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Called before the work, so that a mistyped name costs nothing."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}. End its name in one of {', '.join(suffixes)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Writes frames with the same columns, one after another, to one CSV or Parquet file."""
    is_csv = path.suffix.lower() == ".csv"
    with replacing(path) as part, ExitStack() as closing:
        writer = None

        def write(frame: pd.DataFrame) -> None:
            nonlocal writer
            table = _for_csv(frame) if is_csv else _arrow(frame)
            kind = pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter
            writer = writer or closing.enter_context(kind(str(part), table.schema))
            writer.write_table(table)

        yield write


def write_frame(frame: pd.DataFrame, path: Path, segments: "gpd.GeoDataFrame") -> None:
    """In a spatial format each row gets its segment's geometry, or none."""
    if path.suffix.lower() in TABULAR:
        with table_writer(path) as write:
            write(frame)
        return
    with replacing(path) as part:
        if path.suffix.lower() == ".geojson":
            part.write_bytes(to_geojson(frame, geojson_shapes(segments)))
        else:
            located = segments[["segment_id", "geometry"]].merge(frame, how="right", on="segment_id")
            located.to_file(part, driver="GPKG", use_arrow=True)


def to_csv(frame: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    pyarrow.csv.write_csv(_for_csv(frame), content)
    return content.getvalue()


def to_parquet(frame: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    pq.write_table(_arrow(frame), content)
    return content.getvalue()


def to_json(frame: pd.DataFrame, lines: bool = False) -> str:
    """An array of objects, or one object on each line."""
    times = {
        str(name): pd.Series(_iso(pa.array(frame[name])), frame.index, "str")
        for name in frame.select_dtypes("datetimetz")
    }
    return frame.assign(**times).to_json(orient="records", lines=lines)


def geojson_shapes(segments: "gpd.GeoDataFrame") -> dict[str, str]:
    import shapely

    return dict(zip(segments["segment_id"], shapely.to_geojson(segments.geometry.to_numpy()), strict=True))


def geojson_features(frame: pd.DataFrame, shapes: dict[str, str]) -> Iterator[str]:
    """Each segment's geometry is encoded once, however many rows it has."""
    rows = zip(frame["segment_id"].tolist(), to_json(frame, lines=True).split("\n"), strict=False)
    return (f'{{"type":"Feature","geometry":{shapes.get(key) or "null"},"properties":{row}}}' for key, row in rows)


def to_geojson(frame: pd.DataFrame, shapes: dict[str, str]) -> bytes:
    return ('{"type":"FeatureCollection","features":[' + ",\n".join(geojson_features(frame, shapes)) + "]}").encode()


def _arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False)


def _iso(times: pa.Array) -> pa.Array:
    distinct = pc.unique(times)
    texts = pc.strftime(distinct.cast(pa.timestamp("s", "UTC"), safe=False), "%Y-%m-%dT%H:%M:%SZ")
    return texts.take(pc.index_in(times, distinct))


def _for_csv(frame: pd.DataFrame) -> pa.Table:
    """Times in ISO 8601. Text that a spreadsheet would run as a formula gets an apostrophe; `-12#3` is harmless."""
    table = _arrow(frame)
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_timestamp(column.type):
            table = table.set_column(place, name, _iso(column))
        elif pa.types.is_large_string(column.type) or pa.types.is_string(column.type):
            formula = r"^([=@\t\r]|[-+][\d.#_]*[^\d.#_])"
            if pc.any(pc.match_substring_regex(column.unique(), formula)).as_py():
                table = table.set_column(place, name, pc.replace_substring_regex(column, formula, r"'\1"))
    return table
