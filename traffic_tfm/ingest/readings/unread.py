"""Looks at columns that hold no readings: those with one value throughout, and those that count the rows."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.tables import cell_text

FIRST_ROWS = 100  # most columns that vary show it here, which spares looking at the rest
MIN_ROWS_FROM_ONE = 8  # to tell a column that runs 1, 2, 3 from a quiet road
MIN_ROWS_FROM_ANY = 48


def narrowed_constants(so_far: dict[str, str], chunk: pd.DataFrame) -> dict[str, str]:
    """Keeps the columns that still have one value after `chunk`. A column that was blank so far has empty text."""
    constants = {}
    for name, earlier in so_far.items():
        column = chunk[name]
        values = _few_values(column.iloc[:FIRST_ROWS], name)
        if len(values) < 2 and len(column) > FIRST_ROWS:
            values = _few_values(column, name)
        values |= {earlier} - {""}
        if len(values) < 2:
            constants[name] = "".join(values)
    return constants


def _few_values(column: cells.Column, name: str) -> set[str]:
    """Returns some of the distinct texts. Blanks do not count, nor does the name, which a repeated header adds."""
    try:
        distinct = column.unique()
    except TypeError:  # JSON can nest objects, which have no hash
        distinct = column.astype("str").unique()
    return {text for text in map(cell_text, distinct[:10]) if text != name and text.lower() not in cells.BLANKS}


def row_counter(values: NDArray[np.float64]) -> int | None:
    """Returns the place of a column that rises by one in nearly every row, beside one that goes up and down."""
    values = values[:10_000]
    values = values[~np.isnan(values).all(axis=1)]
    if len(values) < MIN_ROWS_FROM_ONE:
        return None
    changes = np.diff(values, axis=0)
    rises_by_one = (changes == 1).mean(axis=0) > 0.9
    counts_rows = rises_by_one & ((values[0] <= 1) | (len(values) >= MIN_ROWS_FROM_ANY))
    varies = ~rises_by_one & (np.abs(changes) > 0).any(axis=0)
    return int(counts_rows.argmax()) if counts_rows.any() and varies.any() else None
