"""The stored rows of readings, as they were written. `Readings` makes one value of them for each segment and step.

A frame of rows has `segment_id` (categorical), `start` (in seconds), `interval_s`, `sequence`, `batch`, `source` and
the values that were asked for, in the project's present units.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from operator import or_

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from traffic_tfm.config import Config
from traffic_tfm.prefetch import prefetched
from traffic_tfm.store.format_1 import Format1
from traffic_tfm.store.ledger import AMENDMENTS, SETTINGS, Confirmed
from traffic_tfm.store.rules import Rules
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.store.units import StoredUnits
from traffic_tfm.task import HOUR_S, VALUES
from traffic_tfm.tidy import TIME

READINGS = pa.schema(
    {"segment_id": pa.string(), "time": TIME}
    | dict.fromkeys(VALUES, pa.float32())
    | {"sequence": pa.int64(), "arrived": TIME}
    # Format 1 lacks the rest. `late_s` is how far a stamp lay from its interval's edge, and `total` a running total.
    | dict.fromkeys(("source", "batch", "interval_s", "late_s"), pa.int32())
    | {"total": pa.float64()}
)
FILES = pa.schema(
    dict.fromkeys(("kind", "path", "stat", "digest", "grew_from", "settings"), pa.string())
    | {"last_row": pa.int64(), "sequence": pa.int64(), "recorded": TIME}
)
ALWAYS = ["segment_id", "time", "sequence", "batch"]
WHOLE_ROW = [*VALUES, "total", "late_s", "arrived"]


def sql_between(start_s: float, stop_s: float) -> str:
    start, stop = (f"to_timestamp_micros({int(seconds) * 1_000_000})" for seconds in (start_s, stop_s))
    return f"(time >= {start} AND time < {stop})"


def sql_around(seconds: "pd.Series[int]") -> str:
    """Selects a few ranges that hold the times, so that one old correction does not read all that lies between."""
    ordered = pd.Series(seconds.unique()).sort_values(ignore_index=True)
    gaps = ordered.diff()
    ranges = ordered.groupby(ordered.index.isin(gaps[gaps > HOUR_S].nlargest(15).index).cumsum())
    return f"({' OR '.join(sql_between(part.min(), part.max() + 1) for _, part in ranges)})"


def sql_of_segments(segment_ids: Sequence[str]) -> str:
    return f"segment_id IN ({', '.join(map(literal, segment_ids))})"


def scan_between(start_s: float, stop_s: float) -> pc.Expression:
    start, stop = (pa.scalar(int(seconds) * 1_000_000, TIME) for seconds in (start_s, stop_s))
    return (pc.field("time") >= start) & (pc.field("time") < stop)


def scan_of_sources(sources: Sequence[int]) -> pc.Expression:
    source = pc.field("source")
    return source.isin(sources) | (source.is_null() & pc.field("sequence").isin(sources))


class StoredRows:
    def __init__(self, root: str, config: Config) -> None:
        self.config = config
        self.table = Table(root, "observations", READINGS)
        self.files = Table(root, "files", FILES)
        self.amendments = Table(root, "amendments", AMENDMENTS, ["sequence"])
        self.settings = Table(root, "settings", SETTINGS, ["sequence", "recorded"])
        self.rules = Confirmed(self.amendments, self.table, lambda rows: Rules(rows, config.joined_segments))
        self.units = Confirmed(self.settings, self.table, self._units)

    @cached_property
    def format_1(self) -> Format1:
        return Format1(self.files, self.config)

    def query(self, values: Sequence[str], where: str, up_to: int, with_excluded: bool = False) -> pd.DataFrame:
        """The rows that count at the sequence `up_to`, of those that the SQL `where` selects. It suits a few rows.

        `values` may name `total`, `late_s` and `arrived` too.
        """
        columns = [*ALWAYS, "source", "interval_s", *values]
        found = self.table.query(f"SELECT {', '.join(columns)} FROM t WHERE {self.sql_live(up_to)} AND {where}")
        schema = pa.schema(map(READINGS.field, columns))
        table = (schema.empty_table() if found is None else found.cast(schema)).combine_chunks()
        table = table.set_column(0, "segment_id", table["segment_id"].dictionary_encode())
        batch = pa.record_batch([column.combine_chunks() for column in table.columns], columns)
        rules = self.rules.at(up_to)
        rows = _as_frame(batch, self.units.at(up_to), self.config.step)
        return _without(rows, rules.withdrawn(rows)) if with_excluded else _counting(rows, rules, True)

    def scan(
        self, values: Sequence[str], where: pc.Expression, up_to: int, plain: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Like `query`, for many rows, a row group at a time. A row has at least one of the `values`.

        With `plain`, which is quicker, every interval is taken to be the step, empty rows may come too, and excluded
        periods are left to the caller.
        """
        rules, units = self.rules.at(up_to), self.units.at(up_to)
        columns = [*ALWAYS, *values, *(["source"] if rules.need_sources else [])]
        where &= self._scan_live(up_to)
        if not plain:
            columns.append("interval_s")
            where &= reduce(or_, (pc.field(name).is_valid() for name in values))
        for batch in prefetched(self.table.scan(columns, where)):
            rows = _counting(_as_frame(batch, units, self.config.step), rules, not plain)
            if len(rows):
                yield rows

    def scan_sources(self, sources: Sequence[int], where: pc.Expression, up_to: int) -> Iterator[pd.DataFrame]:
        """Yields the WHOLE_ROW of all that some sources still say, excluded or not."""
        where &= scan_of_sources(sources)
        rules, units = self.rules.at(up_to), self.units.at(up_to)
        for batch in self.table.scan([*ALWAYS, "source", "interval_s", *WHOLE_ROW], where & self._scan_live(up_to)):
            rows = _as_frame(batch, units, self.config.step)
            yield _without(rows, rules.withdrawn(rows))

    def _scan_live(self, up_to: int) -> pc.Expression:
        sequence, emptied = pc.field("sequence"), self._emptied(up_to)
        return (sequence <= up_to) & ~sequence.isin(emptied) if emptied else sequence <= up_to

    def sql_live(self, up_to: int) -> str:
        """Selects the commits up to `up_to` that were not emptied."""
        emptied = ", ".join(map(str, self._emptied(up_to)))
        return f"sequence <= {up_to}" + (f" AND sequence NOT IN ({emptied})" if emptied else "")

    def has_format_1(self, up_to: int) -> bool:
        return self.units.at(up_to).begins_in_format_1

    def emptied_in_format_1(self, up_to: int) -> list[int]:
        return self.format_1.withdrawn if self.has_format_1(up_to) else []

    def _emptied(self, up_to: int) -> list[int]:
        return self.rules.at(up_to).emptied + self.emptied_in_format_1(up_to)

    def _units(self, settings: pd.DataFrame) -> StoredUnits:
        if settings.empty and self.table.version() >= 0:  # of format 1, and not written to since
            settings = self.settings.conform(pd.DataFrame([{"sequence": -1} | self.format_1.settings()]))
        return StoredUnits(settings, self.config)


def _as_frame(batch: pa.RecordBatch, units: StoredUnits, step_s: int) -> pd.DataFrame:
    ids = batch["segment_id"]
    sequence = batch["sequence"].to_numpy()
    columns: dict[str, object] = {
        "segment_id": pd.Categorical.from_codes(
            ids.indices.to_numpy(), pd.Index(ids.dictionary.to_pandas(), dtype="str"), validate=False
        ),
        "start": batch["time"].cast(pa.int64()).to_numpy() // 1_000_000,
        "sequence": sequence,
        "interval_s": np.broadcast_to(np.int32(step_s), len(batch)),
    }
    in_format_1 = {
        "batch": batch["sequence"],
        "source": batch["sequence"],
        "interval_s": units.first_step_s,
        "late_s": 0,
    }
    for name in batch.column_names[3:]:
        column = batch[name]
        if name in in_format_1 and column.null_count:
            column = pc.coalesce(column, in_format_1[name]).cast(pa.int32())
        is_time = name == "arrived"
        values = column.to_pandas().array if is_time else column.to_numpy(zero_copy_only=False)
        columns[name] = units.converted(name, values, sequence)
    return pd.DataFrame(columns, copy=False)


def _counting(rows: pd.DataFrame, rules: Rules, with_periods: bool) -> pd.DataFrame:
    if rules.need_sources:
        rows = _without(rows, rules.withdrawn(rows) | rules.excluded_by_source(rows))
    return _without(rows, rules.excluded_by_period(rows)) if with_periods and len(rules.periods) else rows


def _without(rows: pd.DataFrame, marked: np.ndarray) -> pd.DataFrame:
    if not marked.any():
        return rows
    kept = ~marked  # column by column, this is twice as fast as indexing the frame
    return pd.DataFrame({name: rows[name].array[kept] for name in rows}, copy=False)
