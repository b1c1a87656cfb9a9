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
# The start of a text that a spreadsheet would run as a formula. An id such as `-12#3` is harmless, and does not match.
FORMULA_START = r"^([=@\t\r]|[-+][\d.#_]*[^\d.#_])"


def check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuses a name that cannot be written. Call it before the work, so that a mistyped name costs nothing."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}. End its name in one of {', '.join(suffixes)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yields a function that appends a frame to one CSV or Parquet file. All frames must have the same columns."""
    is_csv = path.suffix.lower() == ".csv"
    make_writer = pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter
    with replacing(path) as part, ExitStack() as opened:
        writer = None

        def write(frame: pd.DataFrame) -> None:
            nonlocal writer
            table = _csv_table(frame) if is_csv else _arrow_table(frame)
            if writer is None:
                # Given a name, a CSVWriter never closes its file, and Windows does not move a file that is open.
                file = opened.enter_context(pa.OSFile(str(part), "wb"))
                writer = opened.enter_context(make_writer(file, table.schema))
            writer.write_table(table)

        yield write


def write_frame(frame: pd.DataFrame, path: Path, segments: "gpd.GeoDataFrame") -> None:
    """Writes the format that the name ends in. In a spatial one, each row gets its segment's geometry, if any."""
    suffix = path.suffix.lower()
    if suffix in TABULAR:
        with table_writer(path) as write:
            write(frame)
    elif suffix == ".geojson":
        with replacing(path) as part:
            part.write_bytes(to_geojson(frame, geojson_shapes(segments)))
    else:
        located = segments[["segment_id", "geometry"]].merge(frame, how="right", on="segment_id")
        with replacing(path) as part:
            located.to_file(part, driver="GPKG", use_arrow=True)


def to_csv(frame: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    pyarrow.csv.write_csv(_csv_table(frame), content)
    return content.getvalue()


def to_parquet(frame: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    pq.write_table(_arrow_table(frame), content)
    return content.getvalue()


def to_json(frame: pd.DataFrame, lines: bool = False) -> str:
    """Returns an array of objects or, with `lines`, one object on each line."""
    times = {
        str(name): pd.Series(_iso_times(pa.array(frame[name])), index=frame.index, dtype="str")
        for name in frame.select_dtypes("datetimetz")
    }
    return frame.assign(**times).to_json(orient="records", lines=lines)


def geojson_shapes(segments: "gpd.GeoDataFrame") -> dict[str, str]:
    """Returns each segment's geometry as GeoJSON, so that it is encoded once however many rows the segment has."""
    import shapely

    shapes = shapely.to_geojson(segments.geometry.to_numpy())
    return dict(zip(segments["segment_id"], shapes, strict=True))


def geojson_features(frame: pd.DataFrame, shapes: dict[str, str]) -> Iterator[str]:
    """Yields a feature for each row, with its segment's geometry from `shapes`."""
    rows = to_json(frame, lines=True).split("\n")
    for segment_id, properties in zip(frame["segment_id"].tolist(), rows, strict=False):
        geometry = shapes.get(segment_id) or "null"
        yield f'{{"type":"Feature","geometry":{geometry},"properties":{properties}}}'


def to_geojson(frame: pd.DataFrame, shapes: dict[str, str]) -> bytes:
    features = ",\n".join(geojson_features(frame, shapes))
    return f'{{"type":"FeatureCollection","features":[{features}]}}'.encode()


def _arrow_table(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False)


def _csv_table(frame: pd.DataFrame) -> pa.Table:
    """Puts times in ISO 8601, and an apostrophe before any text that a spreadsheet would run as a formula."""
    table = _arrow_table(frame)
    for position, name in enumerate(table.column_names):
        column = table.column(position)
        if pa.types.is_timestamp(column.type):
            table = table.set_column(position, name, _iso_times(column))
        elif _has_formulas(column):
            table = table.set_column(position, name, pc.replace_substring_regex(column, FORMULA_START, r"'\1"))
    return table


def _has_formulas(column: pa.ChunkedArray) -> bool:
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return bool(is_text and pc.any(pc.match_substring_regex(column.unique(), FORMULA_START)).as_py())


def _iso_times(times: pa.Array) -> pa.Array:
    """Formatting is slow and most times repeat, so each distinct time is formatted once."""
    distinct = pc.unique(times)
    # Arrow's strftime looks up even UTC in a time zone database, which a Windows machine may lack.
    utc_seconds = distinct.cast(pa.timestamp("s"), safe=False)
    texts = pc.replace_substring_regex(utc_seconds.cast(pa.string()), "(.+) (.+)", r"\1T\2Z")
    return texts.take(pc.index_in(times, distinct))
