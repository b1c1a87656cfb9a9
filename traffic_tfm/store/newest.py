"""The rule by which appended rows correct earlier ones: for each key and column, the row of the highest rank wins.

A reading's rank is its batch, and that of weather its commit. An empty cell changes nothing, so a row corrects only the
columns that it carries.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray


class NewestValues:
    """One column's value for each key, numbered from 0. Rows may come in any order, as compaction leaves them."""

    def __init__(self, keys: int, dtype: DTypeLike = np.float32) -> None:
        self.values: NDArray[Any] = np.full(keys, np.nan, dtype)
        self._ranks = np.zeros(keys, np.int32)

    def offer(self, keys: NDArray[np.integer], ranks: NDArray[np.integer], values: NDArray[np.floating]) -> None:
        ranks = ranks.astype(np.int32)
        carries = ~np.isnan(values)
        if not carries.all():
            keys, ranks, values = keys[carries], ranks[carries], values[carries]
        np.maximum.at(self._ranks, keys, ranks)
        wins = self._ranks[keys] == ranks
        if not wins.all():
            keys, values = keys[wins], values[wins]
        self.values[keys] = values


def newest_rows(rows: pd.DataFrame, keys: NDArray[np.integer], columns: list[str], rank: str) -> pd.DataFrame:
    """One row for each of the `keys`, with the winning value of each of `columns`. The other columns are the newest."""
    ranks = rows[rank].to_numpy()
    ordered = np.sort(keys)
    repeated_keys = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated_keys):
        return rows
    repeated = np.isin(keys, repeated_keys)
    contested = np.flatnonzero(repeated)
    contested = contested[np.argsort(-ranks[contested], kind="stable")]
    _, newest_of_key, numbers = np.unique(keys[contested], return_index=True, return_inverse=True)
    winners = rows.iloc[contested[newest_of_key]]
    for column in columns:
        newest = NewestValues(len(winners), np.float64)
        newest.offer(numbers, ranks[contested], rows[column].to_numpy(np.float64)[contested])
        winners[column] = pd.Series(newest.values, winners.index).astype(rows[column].dtype)
    return pd.concat([rows[~repeated], winners], ignore_index=True)
