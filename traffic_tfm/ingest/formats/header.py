"""Finds the header among the first rows of a file or sheet."""

import statistics

from traffic_tfm.config import Source
from traffic_tfm.ingest.formats.tables import Rows, name_key

HEAD_ROWS = 200


def find_header(rows: Rows, source: Source, wanted: set[str]) -> tuple[Rows, list[str], int]:
    """Returns the title rows, the column names, and the number of rows before the data.

    `wanted` holds the `name_key` of each column that the header is expected to have.
    """
    wanted_counts = [len(wanted & set(map(name_key, row))) for row in rows]
    if source.header and max(wanted_counts) < 2:
        return [], source.header, 0
    widths = [max((place for place, cell in enumerate(row, 1) if cell), default=0) for row in rows]
    usual = statistics.median_low(filter(None, widths))
    full_rows = [i for i, width in enumerate(widths) if width > 0.7 * usual]
    has_number = [any(cell[:1].isdigit() for cell in row) for row in rows]
    # A block of details above the table can have a header of its own, so the last one with data below it counts.
    candidates = [i for i in full_rows if wanted_counts[i] and not has_number[i] and any(has_number[i:])]
    best = max(full_rows, key=lambda i: wanted_counts[i])
    if has_number[best] and wanted_counts[best] < 2:  # it may be a detail, such as `Date;13.05.2025`
        after_blank = [i for i in full_rows if i and not widths[i - 1] and not has_number[i]]
        candidates = candidates or [i for i in after_blank if sum(has_number[i:]) > sum(has_number[:i])][:1]
    place = rows.index(rows[candidates[-1]]) if candidates and candidates[-1] > best else best
    names = source.header or rows[place]
    while len(names) > 1 and not names[-1]:
        names = names[:-1]
    return rows[:place], names, place + 1
