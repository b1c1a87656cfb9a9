"""Opens CSV, Excel, Parquet and JSON files as tables."""

import io
import json
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError, NeedsSettingError, suggest
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.delimited import delimited_tables
from traffic_tfm.ingest.formats.files import Member, reading
from traffic_tfm.ingest.formats.header import HEAD_ROWS, find_header
from traffic_tfm.ingest.formats.tables import (
    CHUNK_CELLS,
    Table,
    cell_text,
    frame_table,
    from_arrow,
    name_key,
    unique_names,
)


def open_tables(path: Path | Table, source: Source, expected: Collection[str] = ()) -> list[Table]:
    """Opens a file's tables. `expected` column names help to find the header, the sheet and the files in a zip."""
    if isinstance(path, Table):
        return [path]
    wanted = {name_key(name) for name in expected}
    tables: list[Table] = []
    for member in files.members(path):
        with reading(member.label):
            tables += _open(member, source, wanted)
    if not tables:
        raise InputError(f"{path} holds no table. Expected CSV, Excel, Parquet or JSON Lines with a header row.")
    return _best_fitting(tables, wanted)


def _best_fitting(tables: list[Table], wanted: set[str]) -> list[Table]:
    """Keeps the tables that have the most of the wanted columns."""
    fits = [len(wanted & set(map(name_key, table.columns))) for table in tables]
    return [table for table, fit in zip(tables, fits, strict=True) if fit == max(fits)]


def _open(member: Member, source: Source, wanted: set[str]) -> list[Table]:
    kind = files.suffix(member.name)
    if kind in files.EXCEL:
        return _sheets(member, source, wanted)
    if kind in files.PARQUET:
        return [_parquet(member)]
    if kind in files.JSON_LINES | {".json"}:
        return [_json(member, lines=kind != ".json")]
    return delimited_tables(member, source, wanted)


def _sheets(member: Member, source: Source, wanted: set[str]) -> list[Table]:
    with member.open() as stream:
        content = io.BytesIO(stream.read())
    if zipfile.is_zipfile(content):
        files.check_archive(zipfile.ZipFile(content), member.label)
    book = CalamineWorkbook.from_filelike(io.BytesIO(content.getvalue()))
    chosen = [name for name in book.sheet_names if name == source.sheet or fnmatch(name, source.sheet or "*")]
    if not chosen:
        raise InputError(
            f"{member.label} has no sheet {source.sheet!r}. {suggest(str(source.sheet), book.sheet_names)}"
        )
    tables = []
    for sheet in chosen:
        cells = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
        head = [[cell_text(cell) for cell in row] for row in cells[:HEAD_ROWS]]
        if any(map(any, head)):
            title, names, skip = find_header(head, source, wanted)
            frame = pd.DataFrame(cells[skip:], dtype=object).reindex(columns=range(len(names))).set_axis(names, axis=1)
            table = frame_table(f"{member.label}, sheet {sheet}", frame, skip + 1)
            tables.append(replace(table, name=member.name, title=[["sheet", sheet], *title]))
    tables = _best_fitting(tables, wanted)
    if len(tables) > 1 and not source.sheet:
        sheets = ", ".join(table.title[0][1] for table in tables)
        are_alike = all(table.columns == tables[0].columns for table in tables)
        raise NeedsSettingError(
            f"{member.label} has several sheets that fit: {sheets}.",
            setting='Set `sheet` to one, or to "*" for all.',
            likely={"sheet": "*" if are_alike else tables[0].title[0][1]},
        )
    return tables


def _parquet(member: Member) -> Table:
    with member.open() as stream:
        names = unique_names(pq.ParquetFile(stream).schema_arrow.names, member.label)

    def chunks() -> Iterator[pd.DataFrame]:
        # Row groups usually hold a power of two, and a batch that spans two of them is split.
        size = 1 << ((CHUNK_CELLS // len(names)).bit_length() - 1)
        row = 1
        with member.open() as stream:
            for batch in pq.ParquetFile(stream).iter_batches(size):
                frame = from_arrow(batch).set_axis(names, axis=1)
                yield frame.set_axis(frame.index + row)
                row += len(frame)

    return Table(member.label, member.name, names, chunks)


def _records(content: Any) -> list[Any]:
    """Finds the rows in JSON that is a list of rows, an object around one such list, or a single row."""
    if isinstance(content, dict):
        lists = [
            value
            for value in content.values()
            if isinstance(value, list) and all(isinstance(row, dict) for row in value)
        ]
        lists = [rows for rows in lists if rows] or lists[:1]  # such as `"errors": []` beside the rows
        return lists[0] if len(lists) == 1 else [content]
    return list(content)


def _json(member: Member, lines: bool) -> Table:
    def frames() -> Iterator[pd.DataFrame]:
        with member.open() as stream:
            text = io.TextIOWrapper(stream, "utf-8-sig")
            records = map(json.loads, filter(str.strip, text)) if lines else iter(_records(json.load(text)))
            while batch := list(islice(records, 100_000)):
                yield pd.DataFrame(batch, dtype=object)

    keys = list(next(frames(), pd.DataFrame()).columns)
    names = unique_names(keys, member.label)

    def chunks() -> Iterator[pd.DataFrame]:
        row = 1
        for frame in frames():
            yield frame.reindex(columns=keys).set_axis(names, axis=1).set_axis(pd.RangeIndex(len(frame)) + row)
            row += len(frame)

    return Table(member.label, member.name, names, chunks)
