"""The readings as they now stand: one value for each segment, step and measure.

`StoredRows` says which rows count, `on_step` brings them to the project's step, and `newest` says which one wins.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from traffic_tfm.config import Config
from traffic_tfm.instants import as_times
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.on_step import on_step, step_starts
from traffic_tfm.panel.strays import end_of_readings
from traffic_tfm.progress import tracked
from traffic_tfm.store.commit import Commit
from traffic_tfm.store.first_and_last import FIRST, LAST, FirstAndLast
from traffic_tfm.store.ledger import SOURCES, HighestSource
from traffic_tfm.store.newest import NewestValues, newest_rows
from traffic_tfm.store.periods import END_OF_TIME_S, bounds_s
from traffic_tfm.store.rows import StoredRows, scan_between, scan_of_sources, sql_between, sql_of_segments
from traffic_tfm.store.rules import with_old_ids
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.task import HOUR_S, MEASURES, VALUES
from traffic_tfm.tidy import TIME

SLICE_ROWS = 2_000_000
BACKFILL = pd.Timedelta(days=7)  # rows that are older than this when they come are history, not a late feed
LANES = pa.schema({"segment_id": pa.string(), "lane": pa.string(), "first": TIME, "last": TIME})


def keys(rows: pd.DataFrame) -> NDArray[np.int64]:
    """One integer for each `segment_id` and `start`, ordered by time. The ids are categorical."""
    return np.asarray(rows["start"].to_numpy() << 24 | rows["segment_id"].cat.codes.to_numpy())


class Readings:
    def __init__(self, root: str, config: Config) -> None:
        self._config = config
        self.stored = stored = StoredRows(root, config)
        self.table = stored.table
        self.files = stored.files
        self.sources = Table(root, "sources", SOURCES, ["sequence", "recorded", "batch"])
        self._highest_source = HighestSource(self.sources)
        self.lanes = Table(root, "lanes", LANES, ["segment_id", "lane"])
        self.tables = [self.table, self.files, self.sources, stored.amendments, stored.settings, self.lanes]
        self.first_and_last = FirstAndLast(root, stored)
        self._summaries: dict[object, tuple[pd.DataFrame, pd.DataFrame]] = {}  # each after what it was made from

    def sequence(self) -> int:
        """The sequence number of the newest commit, or -1 before the first. Every later row gets a higher one."""
        return self.table.version()

    def amendment_count(self, up_to: int) -> int:
        """Counts the commits that took rows out or put them back."""
        in_format_1 = self.stored.emptied_in_format_1(up_to)
        return self.stored.rules.at(up_to).count + len(in_format_1)

    def epoch(self, up_to: int) -> tuple[int, int]:
        """While this stays the same, the readings have changed only by rows with higher sequences."""
        return self.table.generation, self.amendment_count(up_to)

    def begin(self) -> Commit:
        """Starts a change. The caller holds the store's lock until it has landed."""
        self.drop_unconfirmed()
        return Commit(self.stored, self._highest_source)

    def drop_unconfirmed(self) -> None:
        """Call this under the lock before any commit, which would otherwise confirm what a killed writer left."""
        self.first_and_last.drop_if_ahead()
        sequence, stored = self.sequence(), self.stored
        ahead = f"sequence > {sequence}"
        if self._highest_source["sequence"] > sequence:
            self.sources.delete(ahead)
        for table, cached in ((stored.amendments, stored.rules), (stored.settings, stored.units)):
            if (cached.all_rows()[1]["sequence"] > sequence).any():
                table.delete(ahead)

    def note_loss(self, reason: str) -> None:
        """Tells every reader that a repair has removed rows. The caller holds the lock."""
        commit = self.begin()
        commit.amend("lost", pd.DataFrame({"reason": [reason]}))
        commit.land()
        self.save_summary()

    def summary(self, measure: str | None = None, up_to: int | None = None, longest_s: int = HOUR_S) -> pd.DataFrame:
        """By segment id, sorted: the steps of the `first` and `last` reading, and the `interval_s` of the last.

        Only readings of up to `longest_s` count.
        """
        extents = self.first_and_last.at(self.sequence() if up_to is None else up_to)
        made_from, summary = self._summaries.get((measure, longest_s), (None, None))
        if summary is None or made_from is not extents:
            summary = self._summarised(extents[extents["interval_s"] <= longest_s], measure)
            self._summaries[measure, longest_s] = extents, summary
        return summary

    def end(self, measure: str | None = None, up_to: int | None = None, longest_s: int = HOUR_S) -> pd.Timestamp:
        """The end of the newest step that was read, leaving aside a stray reading far beyond the others."""
        up_to = self.sequence() if up_to is None else up_to

        def rows_from(start_s: float) -> pd.DataFrame:
            return self._winners([measure] if measure else MEASURES, "true", start_s, END_OF_TIME_S, up_to, longest_s)

        return end_of_readings(self.summary(measure, up_to, longest_s)["last"], self._config.step, rows_from)

    def newest(self, measure: str | None = None) -> pd.Timestamp:
        """The start of the step that `end` ends, or NaT without readings."""
        lasts = self.summary(measure)["last"]
        return self.end(measure) - pd.Timedelta(seconds=self._config.step) if len(lasts) else lasts.max()

    def save_summary(self) -> None:
        """Saves the summary, so that other processes need not read the commits so far. The caller holds the lock."""
        self.first_and_last.save(self.sequence())

    def changed_times(self, values: Sequence[str], after: int, up_to: int) -> pd.DatetimeIndex:
        """The starts of the steps that commits since `after` wrote to, in order."""
        rows = self.table.query_frame(
            f"SELECT DISTINCT time, interval_s FROM t WHERE {_sql_having(values)} AND sequence > {after} "
            f"AND sequence <= {up_to}"
        )
        start, step_s = bounds_s(rows.assign(start=rows["time"], end=rows["time"]))[0], self._config.step
        length_s = rows["interval_s"].fillna(step_s).to_numpy(np.int64)
        moments = [(start + offset)[offset < length_s] for offset in range(0, length_s.max(initial=1), step_s)]
        last_moments = (start + length_s - 1)[length_s % step_s != 0]
        return as_times(np.unique(np.concatenate([*moments, last_moments])))

    def amended_spans(self, after: int, up_to: int) -> pd.DataFrame:
        """The `start` and `end`, in seconds, of what was taken out or put back since the sequence `after`."""
        amendments = self.stored.rules.at(up_to).amendments
        start, end = bounds_s(amendments[amendments["sequence"] > after])
        return pd.DataFrame({"start": start - HOUR_S, "end": end + HOUR_S}).drop_duplicates()

    def count_amended(self, sequence: int) -> int:
        """Counts the rows that the commit `sequence` took out or put back."""
        amendments = self.stored.rules.at(sequence).amendments
        rules = with_old_ids(amendments[amendments["sequence"] == sequence], self._config.joined_segments)
        start_s, end_s = bounds_s(rules)
        where = scan_between(max(start_s.min() - HOUR_S, 0), end_s.max())
        if rules["segment_id"].notna().all():
            where &= pc.field("segment_id").isin(rules["segment_id"].unique().tolist())
        if rules["source"].notna().all():
            where &= scan_of_sources(rules["source"].astype(int).unique().tolist())
        before, after = (sum(map(len, self.stored.scan(VALUES, where, at))) for at in (sequence - 1, sequence))
        return abs(before - after)

    def live_commits(self, measure: str, start: pd.Timestamp) -> pd.DataFrame:
        """By sequence: when it `arrived`, and its `first` and `last` reading from `start` on."""
        where = f"{measure} IS NOT NULL AND arrived IS NOT NULL AND time >= {literal(start)}"
        commits = self.table.query_frame(
            'SELECT sequence, max(arrived) AS arrived, min(time) AS "first", max(time) AS "last" FROM t '
            f"WHERE {where} AND {self.stored.sql_live(self.sequence())} GROUP BY sequence"
        )
        return commits.set_index("sequence").sort_index()

    def versions(self, values: Sequence[str], start_s: int, stop_s: int, up_to: int) -> pd.DataFrame:
        """Every row that counts in [start, stop), with `arrived`, including those that a later row corrected."""
        where = f"{_sql_having(values)} AND {sql_between(start_s, stop_s)}"
        return self._joined(self.stored.query([*values, "arrived"], where, up_to))

    def settled(self, rows: pd.DataFrame, values: Sequence[str], longest_s: int = HOUR_S) -> pd.DataFrame:
        """Makes one row for each segment and step from the rows that count."""
        values, step_s = list(values), self._config.step
        rows = rows[["segment_id", "start", "interval_s", "batch", *values]]
        if (rows["interval_s"] != step_s).any():
            by_interval = rows[rows["interval_s"] <= longest_s].groupby("interval_s")
            rows = pd.concat([rows[:0], *(newest_rows(part, keys(part), values, "batch") for _, part in by_interval)])
            rows = on_step(rows, values, step_s, self._config.timezone)
        elif rows["batch"].min() == rows["batch"].max() and not self._config.joined_segments:
            return rows  # one batch never repeats a key
        return newest_rows(rows, keys(rows), values, "batch")

    def of_segments(self, segment_ids: Sequence[str], start: pd.Timestamp, stop: pd.Timestamp) -> pd.DataFrame:
        """The readings in [start, stop); with no ids, of every segment."""
        old_ids = [old for old, new in self._config.joined_segments.items() if new in segment_ids]
        where = sql_of_segments([*segment_ids, *old_ids]) if segment_ids else "true"
        rows = self._winners(MEASURES, where, start.timestamp(), stop.timestamp(), self.sequence())
        return _with_times(rows, MEASURES)

    def closures(self, start: pd.Timestamp) -> pd.DataFrame:
        """The (segment_id, time) rows that a status column marked as closed."""
        marked = f"segment_id IN (SELECT segment_id FROM t WHERE closed = 1 AND time >= {literal(start)})"
        rows = self._winners(["closed"], marked, start.timestamp(), END_OF_TIME_S, self.sequence())
        return _with_times(rows[rows["closed"] == 1], ["closed"])

    def on_grid(
        self,
        measure: str,
        segment_ids: "pd.Index[str]",
        grid: Grid,
        up_to: int,
        longest_s: int,
        count: Callable[[int], None],
    ) -> NDArray[np.float32]:
        """Step, segment: the values as they stood at the sequence `up_to`, and NaN in the gaps."""
        start_s, stop_s = grid.start_s, grid.start_s + grid.steps * grid.step_s
        is_plain = self.is_regular(start_s, stop_s, up_to) and not self._config.joined_segments
        if is_plain:
            parts = self.stored.scan([measure], scan_between(start_s, stop_s), up_to, plain=True)
        else:
            parts = self._settled_slices([measure], start_s, stop_s, up_to, longest_s)
        newest = NewestValues(grid.steps * len(segment_ids))
        for rows in parts:
            segment = _positions(rows["segment_id"], segment_ids)
            step = (rows["start"].to_numpy() - start_s) // grid.step_s
            values = np.where(segment >= 0, rows[measure].to_numpy(), np.nan)
            newest.offer(step * len(segment_ids) + segment, rows["batch"].to_numpy(), values)
            count(len(rows))
        on_grid = newest.values.reshape(grid.steps, len(segment_ids))
        if is_plain:
            self.stored.rules.at(up_to).periods.blank(on_grid, grid, segment_ids)
        return on_grid

    def slices(
        self, values: Sequence[str] = VALUES, start: pd.Timestamp | None = None, stop: pd.Timestamp | None = None
    ) -> Iterator[pd.DataFrame]:
        """The readings in [start, stop), a few million at a time, oldest slice first.

        Each has `segment_id`, which is categorical and sorted, `start` in seconds, `interval_s` and the values.
        """
        start_s, stop_s = start.timestamp() if start else 0, stop.timestamp() if stop else END_OF_TIME_S
        return self._settled_slices(values, start_s, stop_s, self.sequence(), HOUR_S)

    def note_lanes(self, seen: Sequence[pd.DataFrame], anew: bool = False) -> None:
        rows = pd.concat([None if anew else self.lanes.read(), *seen])
        self.lanes.replace(rows.groupby(["segment_id", "lane"], as_index=False).agg({"first": "min", "last": "max"}))

    def _settled_slices(
        self, values: Sequence[str], start_s: float, stop_s: float, up_to: int, longest_s: int
    ) -> Iterator[pd.DataFrame]:
        margin_s = 0 if self.is_regular(start_s, stop_s, up_to) else HOUR_S
        needed = _with_weights(values) if margin_s else values
        hours = self.table.query_frame(
            f"SELECT CAST(time AS BIGINT) / 3600000000 AS hour, count(*) AS n FROM t WHERE {_sql_having(values)} "
            f"AND {self.stored.sql_live(up_to)} AND {sql_between(start_s - margin_s, stop_s + margin_s)} "
            "GROUP BY hour ORDER BY hour"
        )
        if hours.empty:
            return
        cuts_s = (hours["hour"].groupby(hours["n"].cumsum() // SLICE_ROWS).min() * HOUR_S).clip(start_s, stop_s)
        edges_s = np.unique([start_s, *cuts_s[1:], stop_s])
        for first_s, after_s in tracked(list(pairwise(edges_s)), "Going through the readings"):
            where = scan_between(first_s - margin_s, after_s + margin_s)
            if parts := list(self.stored.scan(needed, where, up_to)):
                ids = union_categoricals([part.pop("segment_id") for part in parts], sort_categories=True)
                rows = self._joined(pd.concat(parts, ignore_index=True).assign(segment_id=ids))
                rows = self.settled(rows, needed, longest_s)
                yield _within(rows, values, first_s, after_s) if margin_s else rows

    def _winners(
        self, values: Sequence[str], where: str, start_s: float, stop_s: float, up_to: int, longest_s: int = HOUR_S
    ) -> pd.DataFrame:
        margin_s = 0 if self.is_regular(start_s, stop_s, up_to) else HOUR_S
        needed = _with_weights(values)
        where += f" AND {_sql_having(needed)} AND {sql_between(start_s - margin_s, stop_s + margin_s)}"
        rows = self.settled(self._joined(self.stored.query(needed, where, up_to)), needed, longest_s)
        return _within(rows, values, start_s, stop_s)

    def is_regular(self, start_s: float = 0, stop_s: float = END_OF_TIME_S, up_to: int | None = None) -> bool:
        """Says whether every reading in the span is known to cover one step."""
        sequence = self.sequence()
        if up_to is not None and self.amendment_count(up_to) != self.amendment_count(sequence):
            return False  # the summary no longer shows rows that counted then
        extents = self.first_and_last.at(sequence)
        others = extents[extents["interval_s"] != self._config.step]
        if others.empty:
            return True
        is_near = (others[LAST].max(axis=1) + HOUR_S > start_s) & (others[FIRST].min(axis=1) - HOUR_S < stop_s)
        return not is_near.any()

    def _joined(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Gives a replaced sensor's rows its successor's id. Where one batch has both, the successor wins."""
        joined = self._config.joined_segments
        if not joined:
            return rows
        stored_ids, codes = rows["segment_id"].cat.categories, rows["segment_id"].cat.codes.to_numpy()
        new_codes, ids = pd.factorize(stored_ids.map(lambda name: joined.get(name, name)).astype("str"), sort=True)
        is_own = ~stored_ids.isin(joined)
        segment_ids = pd.Categorical.from_codes(new_codes[codes], ids)
        return rows.assign(segment_id=segment_ids, batch=2 * rows["batch"] + is_own[codes])

    def _summarised(self, extents: pd.DataFrame, measure: str | None) -> pd.DataFrame:
        step_s, zone = self._config.step, self._config.timezone
        first, last = ([f"first_{measure}"], [f"last_{measure}"]) if measure else (FIRST, LAST)
        rows = extents[["segment_id", "interval_s"]].assign(
            first=extents[first].min(axis=1), last=extents[last].max(axis=1)
        )
        rows = rows.dropna().astype({"first": np.int64, "last": np.int64, "interval_s": np.int64})
        if (is_other := rows["interval_s"] != step_s).any() or self._config.joined_segments:
            others = rows[is_other]
            ends = step_starts((others["last"] + others["interval_s"]).to_numpy(), step_s, zone)
            rows.loc[is_other, "first"] = step_starts(others["first"].to_numpy(), step_s, zone)
            rows.loc[is_other, "last"] = np.maximum(ends - step_s, rows["first"][is_other])
            rows["segment_id"] = rows["segment_id"].replace(self._config.joined_segments)
            by_segment = rows.sort_values("last").groupby("segment_id", as_index=False)
            rows = by_segment.agg({"first": "min", "last": "max", "interval_s": "last"})
        rows = rows.assign(first=as_times(rows["first"]), last=as_times(rows["last"]))
        return rows.set_index("segment_id").sort_index()


def _sql_having(values: Sequence[str]) -> str:
    return f"({' OR '.join(f'{name} IS NOT NULL' for name in values)})"


def _with_weights(values: Sequence[str]) -> Sequence[str]:
    """The speeds of shorter intervals are averaged by volume."""
    return [*values, "volume"] if "speed" in values and "volume" not in values else values


def _within(rows: pd.DataFrame, values: Sequence[str], start_s: float, stop_s: float) -> pd.DataFrame:
    return rows[(rows["start"] >= start_s) & (rows["start"] < stop_s)].dropna(subset=values, how="all")


def _with_times(rows: pd.DataFrame, values: Sequence[str]) -> pd.DataFrame:
    return rows.assign(time=as_times(rows["start"]))[["segment_id", "time", *values]]


def _positions(row_ids: "pd.Series[str]", ids: "pd.Index[str]") -> NDArray[np.int32]:
    """Where each row's id is among `ids`, or -1."""
    places = pc.index_in(pa.array(row_ids.cat.categories), pa.array(ids)).fill_null(-1).to_numpy()
    return np.asarray(places[row_ids.cat.codes.to_numpy()])
