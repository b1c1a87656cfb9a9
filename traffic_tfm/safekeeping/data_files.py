"""Tests a table's Parquet files, and says what they hold."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from traffic_tfm.safekeeping.delta_log import UNREADABLE, Action
from traffic_tfm.store.folders import Folder
from traffic_tfm.store.parquet_files import described

# A compaction writes these views, of which Arrow cannot take a minimum.
PLAIN_TYPES = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


@dataclass(frozen=True)
class Statistics:
    """What the log says of a file's rows. It outlives the file."""

    rows: int | None
    lowest: dict[str, Any]  # by column
    highest: dict[str, Any]

    @classmethod
    def of(cls, add: Action) -> "Statistics":
        try:
            stats = json.loads(add["stats"])
            return cls(stats["numRecords"], stats.get("minValues", {}), stats.get("maxValues", {}))
        except UNREADABLE:
            return cls(None, {}, {})


def fault_of(folder: Folder, path: str, add: Action | None = None) -> str | None:
    """Decodes every row, and says what is wrong with the file, or else returns None. `add` is its entry in the log."""
    try:
        content = folder.read(path)
    except FileNotFoundError:
        return "missing"
    if add and len(content) != add["size"]:
        return "cut short" if len(content) < add["size"] else "corrupt"
    try:
        parquet = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        is_whole = all(_fits_its_footer(parquet, group) for group in range(parquet.num_row_groups))
        is_whole = is_whole and Statistics.of(add or {}).rows in (None, parquet.metadata.num_rows)
    except UNREADABLE:
        return "corrupt"
    return None if is_whole else "corrupt"


def _fits_its_footer(parquet: pq.ParquetFile, group: int) -> bool:
    """Delta writes no checksums, but it notes the bounds and the number of nulls of each column."""
    rows = parquet.read_row_group(group)
    rows.validate(full=True)
    footer = parquet.metadata.row_group(group)
    for place, column in enumerate(rows.columns):
        noted = footer.column(place).statistics
        if noted and noted.has_null_count and noted.null_count != column.null_count:
            return False
        if noted and noted.has_min_max:
            found = pc.min_max(column.cast(PLAIN_TYPES.get(column.type, column.type))).as_py()
            if found["min"] < noted.min or found["max"] > noted.max:
                return False
    return bool(len(rows) == footer.num_rows)


def row_groups(folder: Folder, path: str) -> Iterator[pa.Table]:
    parquet = pq.ParquetFile(pa.BufferReader(folder.read(path)))
    for group in range(parquet.num_row_groups):
        yield parquet.read_row_group(group)


def add_action(folder: Folder, path: str) -> Action:
    """The entry with which a log lists a whole file."""
    content = folder.read(path)
    file = described(path, len(content), pq.read_metadata(pa.BufferReader(content)))
    return {
        "path": quote(path, safe="/="),
        "partitionValues": file.partition_values,
        "size": file.size,
        "modificationTime": file.modification_time,
        "dataChange": True,
        "stats": file.stats,
    }


def without_repeats(folder: Folder, files: dict[str, Action], schema: pa.Schema) -> dict[str, Action]:
    """Leaves out each file that a compaction has merged into another of them.

    A compaction merges whole files, so a file is inside a larger one if its first row is.
    """
    sizes = {path: Statistics.of(add).rows or 0 for path, add in files.items()}
    largest_first = sorted((path for path in files if sizes[path]), key=lambda path: -sizes[path])
    first_rows = pd.Series(
        {path: _row_hashes(next(row_groups(folder, path))[:1], schema).iloc[0] for path in largest_first},
        dtype="uint64",
    )
    kept = {}
    while len(first_rows):
        path = first_rows.index[0]
        kept[path] = files[path]
        first_rows = first_rows.iloc[1:]
        for rows in row_groups(folder, path):
            first_rows = first_rows[~first_rows.isin(_row_hashes(rows, schema))]
    return kept


def _row_hashes(rows: pa.Table, schema: pa.Schema) -> "pd.Series[int]":
    """Equal rows get equal hashes, even if one file is of an earlier format and lacks columns."""
    columns = {}
    for field in schema:
        column = rows[field.name] if field.name in rows.column_names else pa.nulls(len(rows), field.type)
        if pa.types.is_timestamp(field.type):
            column = column.cast(pa.int64())
        columns[field.name] = column.cast(field.type if field.type == pa.string() else pa.float64(), safe=False)
    return pd.util.hash_pandas_object(pa.table(columns).to_pandas(), index=False)
