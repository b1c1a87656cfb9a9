"""Readings, and the record of the files they came from.

The table is append only, and `newest` says which row wins. A commit that the record lists as withdrawn is not read.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from traffic_tfm import clock
from traffic_tfm.instants import as_times
from traffic_tfm.panel.grid import Grid
from traffic_tfm.prefetch import prefetched
from traffic_tfm.progress import tracked
from traffic_tfm.store.first_and_last import FirstAndLast
from traffic_tfm.store.newest import NewestValues, newest_rows
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.task import MEASURES
from traffic_tfm.tidy import TIME

VALUES = (*MEASURES, "closed")
SLICE_ROWS = 2_000_000
BACKFILL = pd.Timedelta(days=7)  # rows that are older than this when they come are history, not a late feed

READINGS = pa.schema(
    {"segment_id": pa.string(), "time": TIME}
    | dict.fromkeys(VALUES, pa.float32())
    | {"sequence": pa.int64(), "arrived": TIME}
)
FILES = pa.schema(
    dict.fromkeys(("kind", "path", "stat", "digest", "grew_from", "settings"), pa.string())
    | {"last_row": pa.int64(), "sequence": pa.int64(), "recorded": TIME}
)
LANES = pa.schema({"segment_id": pa.string(), "lane": pa.string(), "first": TIME, "last": TIME})


def keys(segment_codes: NDArray[np.integer], times: "pd.Series[pd.Timestamp]") -> NDArray[np.int64]:
    """One integer for each (segment, time), ordered by time."""
    seconds = times.dt.as_unit("s").astype("int64").to_numpy()
    return np.asarray(seconds << 24 | segment_codes.astype(np.int64))


def _sql_between(start: pd.Timestamp, stop: pd.Timestamp) -> str:
    return f"time >= {literal(start)} AND time < {literal(stop)}"


def _sql_around(times: "pd.Series[pd.Timestamp]") -> str:
    """Selects a few ranges that hold the times, so that one old correction does not read all that lies between."""
    ordered = pd.Series(times.unique()).sort_values(ignore_index=True)
    gaps = ordered.diff()
    widest_gaps = gaps[gaps > pd.Timedelta(hours=1)].nlargest(15)
    ranges = ordered.groupby(ordered.index.isin(widest_gaps.index).cumsum())
    conditions = [f"(time >= {literal(part.min())} AND time <= {literal(part.max())})" for _, part in ranges]
    return f"({' OR '.join(conditions)})"


class Readings:
    def __init__(self, root: str) -> None:
        self.table = Table(root, "observations", READINGS)
        self.files = Table(root, "files", FILES)
        self.lanes = Table(root, "lanes", LANES, ["segment_id", "lane"])
        self._withdrawn: tuple[object, tuple[int, ...]] = (None, ())  # the stamp of `files`, and the sequences then
        self._withdrawals: int | None = None  # how many of those apply; None means all
        self.first_and_last = FirstAndLast(root, self.table)

    def sequence(self) -> int:
        """The sequence number of the newest commit, or -1 before the first. Every later row gets a higher one."""
        return self.table.version()

    def epoch(self) -> tuple[int, ...]:
        """While this stays the same, the readings have changed only by commits with higher sequences."""
        return self.table.stamp()[1], *self.withdrawn()

    def before_withdrawal(self, count: int) -> "Readings":
        """A view of the readings in which only the first `count` withdrawals have happened."""
        earlier = copy.copy(self)
        earlier._withdrawals = count
        return earlier

    def withdrawn(self) -> tuple[int, ...]:
        """The sequences of the withdrawn commits, in the order of their withdrawal."""
        stamp = self.files.stamp()
        if stamp != self._withdrawn[0]:
            records = self.files.read("kind = 'withdrawn'").sort_values(["recorded", "sequence"])
            self._withdrawn = stamp, tuple(records["sequence"])
        return self._withdrawn[1][: self._withdrawals]

    def summary(self, measure: str | None = None, up_to: int | None = None) -> pd.DataFrame:
        """By segment id, sorted: the `first` and `last` reading."""
        return self.first_and_last.of(measure, self.sequence() if up_to is None else up_to, self._sql_not_withdrawn())

    def save_summary(self) -> None:
        """Saves the summary, so that other processes need not read the commits so far. The caller holds the lock."""
        self.first_and_last.save(self.sequence(), self._sql_not_withdrawn())

    def changed_times(self, values: Sequence[str], after: int, up_to: int) -> pd.DatetimeIndex:
        """The intervals that commits since `after` wrote to, in order."""
        where = f"{self._sql_having(values)} AND sequence > {after} AND sequence <= {up_to}"
        rows = self.table.query(f"SELECT DISTINCT time FROM t WHERE {where} ORDER BY time")
        return pd.DatetimeIndex([] if rows is None else rows["time"].to_pandas(), tz="UTC")

    def live_commits(self, measure: str, start: pd.Timestamp) -> pd.DataFrame:
        """By sequence: when it `arrived`, and its `first` and `last` reading from `start` on."""
        where = f"{self._sql_having([measure])} AND arrived IS NOT NULL AND time >= {literal(start)}"
        commits = self.table.query_frame(
            'SELECT sequence, max(arrived) AS arrived, min(time) AS "first", max(time) AS "last" FROM t '
            f"WHERE {where} GROUP BY sequence"
        )
        return commits.set_index("sequence").sort_index()

    def versions(self, values: Sequence[str], start: pd.Timestamp, stop: pd.Timestamp) -> pd.DataFrame:
        """Every row in [start, stop), including those that a later row corrected."""
        return self.table.read(f"{self._sql_having(values)} AND {_sql_between(start, stop)}")

    def of_segments(self, segment_ids: Sequence[str], start: pd.Timestamp, stop: pd.Timestamp) -> pd.DataFrame:
        """The winning rows in [start, stop); with no ids, of every segment."""
        where = f"{self._sql_having(MEASURES)} AND {_sql_between(start, stop)}"
        ids = ", ".join(map(literal, segment_ids))
        return self._winners(MEASURES, f"{where} AND segment_id IN ({ids})" if segment_ids else where)

    def on_grid(
        self, measure: str, segment_ids: "pd.Index[str]", grid: Grid, up_to: int, count: Callable[[int], None]
    ) -> NDArray[np.float32]:
        """Step, segment: the winning values as they stood at the sequence `up_to`, and NaN in the gaps."""
        ids = pa.array(segment_ids, pa.string())
        newest = NewestValues(grid.steps * len(ids))
        where = self._scan_filter(*grid.span(), up_to)
        for rows in prefetched(self.table.scan(["segment_id", "time", measure, "sequence"], where)):
            segment = _id_positions(rows["segment_id"], ids)
            step = (rows["time"].cast(pa.int64()).to_numpy() - grid.start_s * 1_000_000) // (grid.step_s * 1_000_000)
            values = np.where(segment >= 0, rows[measure].to_numpy(zero_copy_only=False), np.nan)
            newest.offer(step * len(ids) + segment, rows["sequence"].to_numpy(), values)
            count(len(rows))
        return newest.values.reshape(grid.steps, len(ids))

    def slices(
        self, values: Sequence[str] = VALUES, start: pd.Timestamp | None = None, stop: pd.Timestamp | None = None
    ) -> Iterator[pd.DataFrame]:
        """The winning rows in [start, stop), a few million at a time, oldest slice first.

        Ids are categorical, with the same sorted categories in every slice.
        """
        up_to = self.sequence()
        ids = self.summary(up_to=up_to).index
        if "closed" in values:  # a closed segment may never have had a reading
            marked = self.table.query("SELECT DISTINCT segment_id FROM t WHERE closed >= 0")
            if marked:
                ids = ids.union(pd.Index(marked["segment_id"].to_pylist(), dtype="str"))
        id_type = pd.CategoricalDtype(ids)
        arrow_ids = pa.array(ids, pa.string())
        has_value = reduce(or_, (pc.field(name).is_valid() for name in values))
        where = self._sql_having(values)
        if start:
            where += f" AND time >= {literal(start)}"
        if stop:
            where += f" AND time < {literal(stop)}"
        hours = self.table.query(
            f"SELECT CAST(time AS BIGINT) / 3600000000 AS hour, count(*) AS n FROM t WHERE {where} "
            "GROUP BY hour ORDER BY hour"
        )
        if hours is None:
            return
        parts = hours.to_pandas().groupby(np.cumsum(hours["n"].to_numpy()) // SLICE_ROWS)
        for _, part in tracked(list(parts), "Going through the readings"):
            first, after = as_times([part["hour"].min() * 3600, (part["hour"].max() + 1) * 3600])
            within = self._scan_filter(max(first, start or first), min(after, stop or after), up_to)
            batches = list(self.table.scan(["segment_id", "time", *values, "sequence"], within & has_value))
            if batches:
                codes = np.concatenate([_id_positions(batch["segment_id"], arrow_ids) for batch in batches])
                rows = pa.Table.from_batches(batches).drop_columns("segment_id").to_pandas()
                rows.insert(0, "segment_id", pd.Categorical.from_codes(codes, dtype=id_type))
                yield _newest(rows)

    def closures(self, start: pd.Timestamp) -> pd.DataFrame:
        """The (segment_id, time) rows that a status column marked as closed."""
        marked = f"segment_id IN (SELECT segment_id FROM t WHERE closed = 1 AND time >= {literal(start)})"
        rows = self._winners(["closed"], f"{self._sql_having(['closed'])} AND time >= {literal(start)} AND {marked}")
        return rows[rows["closed"] == 1]

    def add(self, slices: Iterable[pd.DataFrame], live_since: pd.Timestamp | None = None) -> tuple[int, int]:
        """Appends, in one commit, the rows that differ from the store, and counts the new and the corrected.

        Keys are unique across `slices`, each of which covers its own span of time and has categorical ids.
        A row marked `old` fills gaps only, so that reading it again undoes no correction.
        Rows from `live_since` on get their arrival time; the others are history, and count as known on time.
        """
        self.first_and_last.drop_if_ahead()
        sequence = self.sequence() + 1
        arrived = clock.now().floor("s")
        has_value = self._sql_having(VALUES)
        added = corrected = 0

        def changes() -> Iterator[pd.DataFrame]:
            nonlocal added, corrected
            for rows in slices:
                if rows.empty:
                    continue
                values = [name for name in VALUES if name in rows]
                stored = self._winners(values, f"{has_value} AND {_sql_around(rows['time'])}")
                differing, new_count = _differing(rows, stored, values)
                added += new_count
                corrected += len(differing) - new_count
                if live_since:
                    is_live = differing["time"] >= live_since
                    differing = differing.assign(arrived=pd.Series(arrived, differing.index).where(is_live))
                yield differing.assign(sequence=sequence)

        self.table.append(changes())
        return added, corrected

    def note_lanes(self, seen: Sequence[pd.DataFrame], anew: bool = False) -> None:
        rows = pd.concat([None if anew else self.lanes.read(), *seen])
        self.lanes.replace(rows.groupby(["segment_id", "lane"], as_index=False).agg({"first": "min", "last": "max"}))

    def _sql_not_withdrawn(self) -> str:
        withdrawn = self.withdrawn()
        return f"sequence NOT IN ({', '.join(map(str, withdrawn))})" if withdrawn else "true"

    def _scan_filter(self, start: pd.Timestamp, stop: pd.Timestamp, up_to: int) -> pc.Expression:
        """Selects the rows in [start, stop) that count at the sequence `up_to`."""
        time, sequence = pc.field("time"), pc.field("sequence")
        where = (time >= pa.scalar(start, TIME)) & (time < pa.scalar(stop, TIME)) & (sequence <= up_to)
        withdrawn = self.withdrawn()
        return where & ~sequence.isin(withdrawn) if withdrawn else where

    def _sql_having(self, values: Sequence[str]) -> str:
        """Selects the rows that have one of `values` and were not withdrawn."""
        has_value = " OR ".join(f"{name} IS NOT NULL" for name in values)
        return f"({has_value}) AND {self._sql_not_withdrawn()}"

    def _winners(self, values: Sequence[str], where: str) -> pd.DataFrame:
        columns = ["segment_id", "time", *values, "sequence"]
        rows = self.table.query(f"SELECT {', '.join(columns)} FROM t WHERE {where}")
        rows = READINGS.empty_table().select(columns) if rows is None else rows
        ids = rows["segment_id"].cast(pa.string()).dictionary_encode()
        return _newest(rows.set_column(0, "segment_id", ids).to_pandas())


def _differing(rows: pd.DataFrame, stored: pd.DataFrame, values: list[str]) -> tuple[pd.DataFrame, int]:
    """The rows that would change what is stored, and how many of them have a key that is not stored at all."""
    if stored.empty:
        return rows, len(rows)
    codes = stored["segment_id"].cat.set_categories(rows["segment_id"].cat.categories).cat.codes
    stored, codes = stored[codes >= 0], codes[codes >= 0]
    stored = stored[values].set_axis(keys(codes.to_numpy(), stored["time"]))
    row_keys = pd.Index(keys(rows["segment_id"].cat.codes.to_numpy(), rows["time"]))
    before = stored.reindex(row_keys).to_numpy()
    rows[values] = rows[values].mask(rows["old"].to_numpy()[:, None] & ~np.isnan(before))
    after = rows[values].to_numpy()
    differs = (~np.isnan(after) & (after != before)).any(axis=1)
    is_new = stored.index.get_indexer(row_keys) < 0
    return rows[differs], int((differs & is_new).sum())


def _id_positions(row_ids: pa.DictionaryArray, ids: pa.Array) -> NDArray[np.int32]:
    """Where each row's id is among `ids`, or -1."""
    return np.asarray(pc.index_in(row_ids.dictionary, ids).fill_null(-1).to_numpy()[row_ids.indices.to_numpy()])


def _newest(rows: pd.DataFrame) -> pd.DataFrame:
    """The winners among rows with categorical ids."""
    if not rows["sequence"].min() < rows["sequence"].max():  # one commit never repeats a key
        return rows.drop(columns="sequence")
    measures = [name for name in VALUES if name in rows]
    return newest_rows(rows, keys(rows["segment_id"].cat.codes.to_numpy(), rows["time"]), measures)
