"""Finds the header among the first rows of a file or sheet."""

import statistics

from traffic_tfm.config import Source
from traffic_tfm.ingest.formats.tables import Rows, name_key

HEAD_ROWS = 200


def find_header(rows: Rows, source: Source, wanted: set[str]) -> tuple[Rows, list[str], int]:
    """The title rows, the column names, and the number of rows before the data."""
    known = [len(wanted & set(map(name_key, row))) for row in rows]
    if source.header and max(known) < 2:
        return [], source.header, 0
    widths = [max((place for place, cell in enumerate(row, 1) if cell), default=0) for row in rows]
    usual = statistics.median_low(filter(None, widths))
    full = [i for i, width in enumerate(widths) if width > 0.7 * usual]
    numeric = [any(cell[:1].isdigit() for cell in row) for row in rows]
    # A block of details above the table can have a header of its own, so the last one with data below it counts.
    worded = [i for i in full if known[i] and not numeric[i] and any(numeric[i:])]
    best = max(full, key=lambda i: known[i])
    place = rows.index(rows[worded[-1]]) if worded and worded[-1] > best else best
    names = source.header or rows[place]
    while len(names) > 1 and not names[-1]:
        names = names[:-1]
    return rows[:place], names, place + 1
