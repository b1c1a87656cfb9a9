"""The rule by which appended rows correct earlier ones: for each key and column, the newest commit wins.

A commit's number is its `sequence`. An empty cell changes nothing, so a row corrects only the columns that it carries.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray


class NewestValues:
    """One column's value for each key, numbered from 0. Rows may come in any order, as compaction leaves them."""

    def __init__(self, keys: int, dtype: DTypeLike = np.float32) -> None:
        self.values: NDArray[Any] = np.full(keys, np.nan, dtype)
        self._sequences = np.zeros(keys, np.int32)

    def offer(self, keys: NDArray[np.integer], sequences: NDArray[np.integer], values: NDArray[np.floating]) -> None:
        sequences = sequences.astype(np.int32)
        carries = ~np.isnan(values)
        if not carries.all():
            keys, sequences, values = keys[carries], sequences[carries], values[carries]
        np.maximum.at(self._sequences, keys, sequences)
        wins = self._sequences[keys] == sequences
        if not wins.all():
            keys, values = keys[wins], values[wins]
        self.values[keys] = values


def newest_rows(rows: pd.DataFrame, keys: NDArray[np.integer], columns: list[str]) -> pd.DataFrame:
    """One row for each of the `keys`, with the winning value of each of `columns`, and without `sequence`."""
    sequences = rows["sequence"].to_numpy()
    rows = rows.drop(columns="sequence")
    ordered = np.sort(keys)
    repeated_keys = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated_keys):
        return rows
    repeated = np.isin(keys, repeated_keys)
    _, firsts, numbers = np.unique(keys[repeated], return_index=True, return_inverse=True)
    winners = rows[repeated].iloc[firsts]
    for column in columns:
        newest = NewestValues(len(winners), np.float64)
        newest.offer(numbers, sequences[repeated], rows[column].to_numpy(np.float64)[repeated])
        winners[column] = pd.Series(newest.values, winners.index).astype(rows[column].dtype)
    return pd.concat([rows[~repeated], winners], ignore_index=True)
