"""Regroups staged chunks, which follow the files' order, into slices of time that fit in memory."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.task import DAY_S, HOUR_S

SLICE_ROWS = 1_000_000

Part = tuple[int, int, int]  # a chunk, and the start and stop of some of its rows


def slice_numbers(stamps: pd.DataFrame, zone: str) -> NDArray[np.int32]:
    """Returns the slice of each stamp, or -1 for a rejected one.

    Slices are cut on the hour, but never from noon to noon around the hour that autumn repeats.
    """
    local = as_seconds(as_times(stamps["first"]).tz_convert(zone).tz_localize(None))
    noon = local - (local - DAY_S / 2) % DAY_S
    repeats_an_hour = np.isin(noon, noon[stamps["second"] > stamps["first"]])
    unit = pd.Series(np.where(repeats_an_hour, noon, local - local % HOUR_S))
    numbers = stamps["rows"].groupby(unit).sum().cumsum() // SLICE_ROWS
    return unit.map(numbers).fillna(-1).to_numpy(np.int32)


def in_slices(scratch: Scratch, chunks: list[int], numbers: NDArray[np.int32]) -> list[list[Part]]:
    """Returns the parts of each slice, in file order. An unsorted chunk is replaced in `chunks` by a sorted copy."""
    slices: dict[int, list[Part]] = defaultdict(list)
    for place, chunk in enumerate(chunks):
        slice_of_row = numbers[scratch.table(chunk)["stamp"].to_numpy()]
        if (np.diff(slice_of_row) < 0).any():
            order = slice_of_row.argsort(kind="stable")
            chunks[place] = scratch.put(scratch.table(chunk).take(order))
            scratch.remove(chunk)
            slice_of_row = slice_of_row[order]
        starts = np.flatnonzero(np.diff(slice_of_row, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(slice_of_row)]):
            slices[slice_of_row[start]].append((chunks[place], start, stop))
    return [slices[number] for number in sorted(slices)]


def read_slice(scratch: Scratch, parts: list[Part]) -> pd.DataFrame:
    tables = (scratch.table(chunk)[start:stop] for chunk, start, stop in parts)
    rows: pd.DataFrame = pa.concat_tables(tables, promote_options="default").to_pandas()
    return rows
