"""Reads CSV and its relatives, in any common separator and encoding."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from traffic_tfm.config import Source
from traffic_tfm.ingest.formats.files import Member
from traffic_tfm.ingest.formats.header import HEAD_ROWS, find_header
from traffic_tfm.ingest.formats.tables import CHUNK_CELLS, OVERFLOW, Rows, Table, from_arrow, unique_names

HEAD_BYTES = 1_000_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits
SEPARATORS = ",;\t|"


def delimited_tables(member: Member, source: Source, wanted: set[str]) -> list[Table]:
    with member.open() as stream:
        head = stream.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        end = max(head.rfind(b"\n"), head.rfind(b"\r"))
        head = head[: end + end % 2]  # whole characters, in UTF-16 too
    fitting = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=10)
    encoding = source.encoding or min((match.encoding for match in fitting), key=ENCODINGS.index, default="utf_8")
    text = head.decode(encoding).lstrip("\ufeff")

    def split(separator: str) -> Rows:
        lines = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in islice(lines, HEAD_ROWS)]

    separator = max(SEPARATORS, key=lambda separator: _regularity(split(separator)))
    rows = split(separator)
    if not any(map(any, rows)):
        return []
    title, names, skip = find_header(rows, source, wanted)
    names = unique_names(names, member.label)

    def chunks() -> Iterator[pd.DataFrame]:
        with member.open() as stream:
            lines = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf_8" else encoding)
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


def _whole_rows(lines: io.TextIOBase) -> str:
    """Reads the next block of text. It ends after a line, and not inside a quoted cell."""
    parts = [lines.read(CHUNK_CELLS * 6), lines.readline()]
    quotes = sum(part.count('"') for part in parts)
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
        if len(table) == block.count("\n") + (block[-1] != "\n") and not ('"' in block and f'{separator} "' in block):
            return from_arrow(table)
    rows = list(csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True, strict=True))
    widest = max(map(len, rows))
    if len(rows) * widest > 100 * CHUNK_CELLS:
        raise ValueError("some rows are far wider than the others")
    return pd.DataFrame([row + [""] * (widest - len(row)) for row in rows], dtype=object)


def _regularity(rows: Rows) -> tuple[int, int]:
    """Scores a separator by how many rows, header included, share a width above one, and then by that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    worded = {len(row) for row in rows if sum(bool(re.match(r"[^\W\d]", cell)) for cell in row) > 1}
    return max(((count + (width in worded), width) for width, count in widths.items()), default=(0, 0))
