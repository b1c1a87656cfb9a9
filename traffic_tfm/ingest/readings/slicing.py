"""Regroups staged chunks, which follow the files' order, into slices of time that fit in memory."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import feather

from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.task import DAY_S, HOUR_S

SLICE_ROWS = 2_000_000

Part = tuple[Path, int, int]  # a chunk, and the start and stop of some of its rows


def slice_numbers(stamps: pd.DataFrame, zone: str) -> NDArray[np.int32]:
    """By stamp, and -1 for a rejected one. Cuts fall on the hour, but not from noon to noon around a repeated hour."""
    local = as_seconds(as_times(stamps["first"]).tz_convert(zone).tz_localize(None))
    noon = local - (local - DAY_S / 2) % DAY_S
    repeats_an_hour = np.isin(noon, noon[stamps["second"] > stamps["first"]])
    unit = pd.Series(np.where(repeats_an_hour, noon, local - local % HOUR_S))
    numbers = stamps["rows"].groupby(unit).sum().cumsum() // SLICE_ROWS
    return unit.map(numbers).fillna(-1).to_numpy(np.int32)


def in_slices(chunks: list[Path], numbers: NDArray[np.int32]) -> list[list[Part]]:
    """Each slice's rows, in file order. Chunks are sorted by slice in place, so that none is searched for each."""
    slices: dict[int, list[Part]] = defaultdict(list)
    for path in chunks:
        own = numbers[feather.read_table(path, ["stamp"], memory_map=True)["stamp"].to_numpy()]
        if (np.diff(own) < 0).any():
            order = own.argsort(kind="stable")
            feather.write_feather(feather.read_table(path).take(order), path, compression="uncompressed")
            own = own[order]
        starts = np.flatnonzero(np.diff(own, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(own)], strict=False):
            slices[own[start]].append((path, start, stop))
    return [slices[number] for number in sorted(slices)]


def read_slice(parts: list[Part]) -> pd.DataFrame:
    tables = (feather.read_table(path, memory_map=True)[start:stop] for path, start, stop in parts)
    rows: pd.DataFrame = pa.concat_tables(tables, promote_options="default").to_pandas()
    return rows
