"""Reads CSV and its relatives."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import median_low

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from traffic_tfm.config import Source
from traffic_tfm.ingest.formats.files import Member
from traffic_tfm.ingest.formats.header import HEAD_ROWS, find_header
from traffic_tfm.ingest.formats.tables import CHUNK_CELLS, OVERFLOW, Rows, Table, from_arrow, name_key, unique_names

SEPARATORS = ",;\t|"


def delimited_tables(member: Member, source: Source, wanted: set[str]) -> list[Table]:
    text = decoded(member.head(), source.codec)

    def fit(separator: str) -> tuple[int, bool, int]:
        """The separator is the one that splits a row into the wanted columns. If several do, the setting decides."""
        rows = first_rows(text, separator)
        found = max((len(wanted.intersection(map(name_key, row))) for row in rows if len(row) > 1), default=0)
        return found, separator == source.separator, median_low([len(row) for row in rows if row] or [0])

    separator = max((s for s in (source.separator or "") + SEPARATORS if s in text), key=fit, default=",")
    rows = first_rows(text, separator)
    if not any(map(any, rows)):
        return []
    title, names, skip = find_header(rows, source, wanted)
    names = unique_names(names, member.label)

    def chunks() -> Iterator[pd.DataFrame]:
        with member.open() as stream:
            lines = io.TextIOWrapper(stream, source.codec)
            list(islice(csv.reader(iter(lines.readline, ""), delimiter=separator, skipinitialspace=True), skip))
            row = skip + 1
            while block := _whole_rows(lines):
                cells = _cells(block, separator)
                chunk = cells.reindex(columns=range(len(names)), fill_value="").set_axis(names, axis=1)
                if not source.header and cells.shape[1] > len(names):
                    chunk[OVERFLOW] = cells.iloc[:, len(names) :].ne("").any(axis=1)
                yield chunk.set_axis(chunk.index + row)
                row += len(chunk)

    return [Table(member.label, member.name, names, chunks, title)]


def decoded(head: bytes, encoding: str) -> str:
    """Decodes the start of a file, which may end inside a character."""
    return codecs.getincrementaldecoder(encoding)().decode(head)


def first_rows(text: str, separator: str) -> Rows:
    lines = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in islice(lines, HEAD_ROWS)]


def _whole_rows(lines: io.TextIOBase) -> str:
    """Reads the next block of text. It ends after a line, and not inside a quoted cell."""
    parts = [lines.read(CHUNK_CELLS * 6), lines.readline()]
    quotes = sum(part.count('"') for part in parts if '"' in part)  # looking is far quicker than counting
    while quotes % 2 and len(parts) < 1000:
        parts.append(lines.readline())
        quotes += parts[-1].count('"')
    return "".join(parts)


def _cells(block: str, separator: str) -> pd.DataFrame:
    """Splits text into cells. Arrow is ten times faster than `csv`, but takes only rows of one width and one line."""
    width = block.count(separator, 0, block.find("\n")) + 1
    kind = pa.dictionary(pa.int32(), pa.string()) if width < 200 else pa.string()
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block.encode()),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=CHUNK_CELLS * 4),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={f"f{n}": kind for n in range(width + 1)}),
        )
        if '"' not in block or (
            len(table) == block.count("\n") + (block[-1] != "\n") and f'{separator} "' not in block
        ):
            return from_arrow(table)
    rows = list(csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True, strict=True))
    widest = max(map(len, rows))
    if len(rows) * widest > 100 * CHUNK_CELLS:
        raise ValueError("some rows are far wider than the others")
    return pd.DataFrame([row + [""] * (widest - len(row)) for row in rows], dtype=object)
