"""Compares one block's staged rows with the store, and works out what to append.

Every source keeps rows of its own, even where another said the same, so that excluding one leaves the other.
A row that its source had said before is not appended again. It keeps its rank, and so undoes no later correction.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from traffic_tfm import clock
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.record.entries import Read
from traffic_tfm.ingest.record.guards import Guards
from traffic_tfm.ingest.record.withdrawals import Withdrawals
from traffic_tfm.instants import as_times
from traffic_tfm.store.commit import Commit
from traffic_tfm.store.newest import newest_rows
from traffic_tfm.store.readings import keys
from traffic_tfm.store.rows import WHOLE_ROW, StoredRows, scan_between, sql_around, sql_between
from traffic_tfm.task import VALUES

COMPARED = [*VALUES, "total"]


class Changes:
    """`reads` describes the files of `staging`, in its order. Iterate `rows` once, as the commit lands."""

    def __init__(
        self,
        stored: StoredRows,
        commit: Commit,
        staging: Staging,
        reads: list[Read],
        guards: Guards,
        live_since: pd.Timestamp | None,
    ) -> None:
        """Rows from `live_since` on get their time of arrival. The others are history, and count as known on time."""
        self._stored = stored
        self._commit = commit
        self._before = commit.sequence - 1
        self._staging = staging
        self._guards = guards
        self._live_since = live_since
        self._reads = {file: read for file, read in enumerate(reads) if file not in staging.problems}
        self._how = np.array([read.how for read in reads])
        self._numbers = {
            name: np.array([getattr(read.entry, name) for read in reads], np.int32)
            for name in ("source", "batch", "since")
        }
        self._file_of_source = {read.entry.source: file for file, read in self._reads.items() if read.before}
        self.withdrawals = Withdrawals(commit, self._reads)
        self.counts: Counter[str] = Counter()  # of the rows that are added, corrected and excluded

    def rows(self) -> Iterator[pd.DataFrame]:
        """Yields the rows to append. At its end, it tells the commit what else changes."""
        spans = [pd.DataFrame(columns=["file", "first", "last", "rows"], dtype=np.int64)]
        outside = self.withdrawals.earlier_span()
        where = scan_between(*outside) if outside else None
        for rows in self._staging.rows():
            spans.append(_spans_by_file(rows))
            if where is not None:
                where &= ~scan_between(rows["start"].min(), rows["start"].max() + 1)
            yield self._counting_excluded(self._differing(rows.reset_index(drop=True)))
        if where is not None:
            for earlier in self._stored.scan_sources(list(self._file_of_source), where, self._before):
                self.withdrawals.note_missing(self._own(earlier.assign(key=keys(earlier))))
        by_file = pd.concat(spans).groupby("file").agg({"first": "min", "last": "max", "rows": "sum"})
        self._guards.check(self._staging, self._reads, by_file["rows"])
        self.withdrawals.decide(self._staging, self._has_overwritten)
        yield self.withdrawals.with_intervals_revised(self._staging.revised())
        self.withdrawals.record(by_file, self._staging)

    def _differing(self, rows: pd.DataFrame) -> pd.DataFrame:
        values = [name for name in COMPARED if name in rows]
        file = rows["file"].to_numpy()
        rows["source"] = self._numbers["source"][file]
        rows["batch"] = self._numbers["batch"][file]
        if self._live_since:
            is_live = as_times(rows["start"].to_numpy()) >= self._live_since
            rows["arrived"] = pd.Series(clock.now().floor("s"), rows.index).where(is_live)
        stored = self._stored_near(rows)
        self._guards.see(rows, stored, values[0])
        if stored.empty and not self._file_of_source:
            self.counts["added"] += len(rows) if len(self._reads) == 1 else _count_distinct(keys(rows))
            return rows

        rows["key"] = keys(rows)
        winners = newest_rows(stored, stored["key"].to_numpy(), values, "batch").set_index("key").reindex(rows["key"])
        is_new = winners["sequence"].isna().to_numpy()
        differs = (rows[values].notna() & (rows[values] != winners[values].to_numpy())).any(axis=1)
        is_news = is_appended = pd.Series(True, rows.index)
        if self._file_of_source:
            is_news = ~self._said_before(rows, self._own(stored)) | (differs & (self._how[file] == "repeated"))
            is_appended = is_news | (self._how[file] == "again")
        self.counts["added"] += _count_distinct(rows["key"][is_new].to_numpy())
        self.counts["corrected"] += _count_distinct(rows["key"][is_news & differs & ~is_new].to_numpy())
        return rows[is_appended]

    def _said_before(self, rows: pd.DataFrame, own: pd.DataFrame) -> "pd.Series[bool]":
        """Marks the rows that equal their source's earlier ones. Those that are read again get their earlier rank."""
        before = rows[["key", "file"]].merge(own.assign(place=np.arange(len(own))), how="left")
        is_known = before["place"].notna()
        now, then = (frame.reindex(columns=COMPARED) for frame in (rows, before))
        has_same_interval = rows["interval_s"] == before["interval_s"]
        is_equal = has_same_interval & ((now == then) | (now.isna() & then.isna())).all(axis=1)
        has_same_measure = (now.notna() & then.notna()).any(axis=1)

        def earlier(marked: "pd.Series[bool]") -> pd.DataFrame:
            return own.iloc[before["place"][marked].to_numpy(np.int64)]

        is_unmatched = np.ones(len(own), bool)
        is_unmatched[before["place"][is_known].to_numpy(np.int64)] = False
        self.withdrawals.note_missing(own[is_unmatched])
        self.withdrawals.note_missing(earlier((now.isna() & then.notna()).any(axis=1)), is_known=True)
        self.withdrawals.note_rewritten(earlier(is_known & ~has_same_interval))
        self.withdrawals.note_content(
            rows.assign(is_known=is_known, is_equal=is_equal, has_same_measure=has_same_measure)
        )

        file = rows["file"].to_numpy()
        if (is_again := self._how[file] == "again").any():
            rank = before["batch"].fillna(pd.Series(self._numbers["since"][file])).astype(np.int32)
            rows["batch"] = rows["batch"].mask(is_again, rank)
            rows["arrived"] = before["arrived"].where(is_again, rows.get("arrived", pd.NaT))
        return is_equal

    def _own(self, stored: pd.DataFrame) -> pd.DataFrame:
        """The newest earlier row of each known file at each place, with the file's number."""
        own = stored[stored["source"].isin(self._file_of_source)]
        own = own.assign(file=own["source"].map(self._file_of_source).astype(np.int32))
        if own["sequence"].nunique() > 1:
            own = own.sort_values("sequence", kind="stable").drop_duplicates(["key", "file"], keep="last")
        return own

    def _stored_near(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The stored rows at the times of `rows`, and all that the known files had within their span."""
        if self._before < 0:
            return pd.DataFrame()
        where = sql_around(rows["start"])
        if self._file_of_source:
            own = f"coalesce(source, sequence) IN ({', '.join(map(str, self._file_of_source))})"
            where = f"({where} OR ({own} AND {sql_between(rows['start'].min(), rows['start'].max() + 1)}))"
        stored = self._stored.query(WHOLE_ROW, where, self._before, with_excluded=True)
        ids = rows["segment_id"].cat.categories
        if len(stored):
            ids = ids.append(stored["segment_id"].cat.categories).unique()
        stored["segment_id"] = stored["segment_id"].cat.set_categories(ids)
        return stored.assign(key=keys(stored))

    def _has_overwritten(self, earlier: pd.DataFrame) -> bool:
        stored = self._stored.query([], sql_between(earlier["start"].min(), earlier["start"].max() + 1), self._before)
        others = stored[~stored["source"].isin(earlier["source"])].astype({"segment_id": "str"})
        shared = earlier.merge(others[["segment_id", "start"]].drop_duplicates())
        return 2 * len(shared) > len(earlier)

    def _counting_excluded(self, rows: pd.DataFrame) -> pd.DataFrame:
        rules = self._stored.rules.at(self._before)
        if len(rules.exclusions):
            self.counts["excluded"] += int((rules.excluded_by_source(rows) | rules.excluded_by_period(rows)).sum())
        return rows


def _count_distinct(numbers: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(numbers)))) + 1 if len(numbers) else 0


def _spans_by_file(rows: pd.DataFrame) -> pd.DataFrame:
    file, start = rows["file"].to_numpy(), rows["start"]
    if file.min() == file.max():
        return pd.DataFrame({"file": file[:1], "first": start.min(), "last": start.max(), "rows": len(rows)})
    return start.groupby(rows["file"]).agg(first="min", last="max", rows="size").reset_index()
