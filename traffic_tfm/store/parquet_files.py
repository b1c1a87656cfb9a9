"""Writes the Parquet files of a long append, which a commit then lists.

Delta can take a stream itself, but it runs the stream's code in its own threads. That code could then not write to
another table or confirm a lease: with one or two cores, it would wait for ever.
"""

import json
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import chain
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from traffic_tfm.store.folders import Folder

FILE_BYTES = 100 << 20  # a file ends soon after it has this size
GROUP_ROWS = 1 << 20
OPTIONS = {
    "compression": "zstd",
    "compression_level": 1,
    "store_schema": False,
    "write_page_index": True,
    "write_page_checksum": True,
}


def write_files(folder: Folder, parts: Iterator[pa.Table]) -> list[AddAction]:
    files = []
    for first in parts:
        path = f"part-{uuid.uuid4()}.zstd.parquet"
        with folder.creating(path) as file:
            footer = _fill(file, chain([first], parts), first.schema)
            files.append(described(path, file.tell(), footer))
    return files


def _fill(file: IO[bytes], parts: Iterator[pa.Table], schema: pa.Schema) -> pq.FileMetaData:
    """Takes parts until the file is full. Each is made in the caller's thread, while another writes the one before."""
    footers: list[pq.FileMetaData] = []
    with pq.ParquetWriter(file, schema, metadata_collector=footers, **OPTIONS) as writer, ThreadPoolExecutor(1) as pool:
        written = pool.submit(writer.write_table, next(parts), GROUP_ROWS)
        for part in parts:
            written.result()
            is_full = file.tell() > FILE_BYTES
            written = pool.submit(writer.write_table, part, GROUP_ROWS)
            if is_full:
                break
        written.result()
    return footers[0]


def described(path: str, size: int, footer: pq.FileMetaData) -> AddAction:
    """A file's entry for the log. Its statistics let a query pass over the file, and say what it held if it is lost."""
    stats: dict[str, Any] = {"numRecords": footer.num_rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    for place, name in enumerate(footer.schema.names):
        groups = [footer.row_group(group).column(place).statistics for group in range(footer.num_row_groups)]
        if not all(group and (group.has_min_max or not group.num_values) for group in groups):
            continue
        stats["nullCount"][name] = sum(group.null_count for group in groups)
        filled = [group for group in groups if group.num_values]
        if filled and isinstance(filled[0].min, int | str | datetime):  # JSON cannot hold every float
            stats["minValues"][name] = min(group.min for group in filled)
            stats["maxValues"][name] = max(group.max for group in filled)
    partitions = dict(unquote(part).split("=", 1) for part in path.split("/")[:-1])
    return AddAction(path, size, partitions, int(time.time() * 1000), True, json.dumps(stats, default=_iso))


def _iso(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")
