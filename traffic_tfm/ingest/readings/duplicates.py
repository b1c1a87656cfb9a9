"""Resolves rows that share a segment and an interval: the hour that autumn repeats, copies, conflicts and lanes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from traffic_tfm.errors import NeedsSettingError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.task import MEASURES, format_duration


@dataclass(frozen=True)
class Settler:
    """Settles slices of staged rows. A series is one segment's rows, or one lane's if the source has lanes."""

    stamps: pd.DataFrame  # by stamp code: `first` and `second` as in Intervals, `wall`, `zone` and `table`
    labels: list[str]  # by table
    count_lanes: Callable[[pd.DataFrame], np.ndarray] | None  # None if the source has no lanes
    step_s: int
    findings: Findings

    def settle(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Takes rows in file order, and returns one row for each segment and interval start."""
        measures = [name for name in (*MEASURES, "closed") if name in rows]
        series = ["segment", "lane"] if self.count_lanes else ["segment"]
        rows["start"] = self._stamp_field(rows, "first").astype(np.int64)
        if self.count_lanes or self._repeats(rows).any():
            rows = self._with_repeated_hour(rows, series, measures)
            rows = self._without_conflicts(rows, series, measures)
        if self.count_lanes:
            rows = self._summed_lanes(rows, measures, self.count_lanes(rows))
        return rows[["segment", "start", "old", *measures]].reset_index(drop=True)

    def _stamp_field(self, rows: pd.DataFrame, name: str) -> np.ndarray:
        return np.asarray(self.stamps[name].to_numpy()[rows["stamp"].to_numpy()])

    def _repeats(self, rows: pd.DataFrame) -> np.ndarray:
        """Marks every row that shares its segment, lane and start. Sorting is much faster than `duplicated`."""
        series = rows["segment"].to_numpy(np.int64)
        if "lane" in rows:
            series = pd.factorize(series << 32 | rows["lane"].to_numpy())[0]
        key = rows["start"].to_numpy() << 28 | series
        ordered = np.sort(key)
        return np.asarray(pd.Index(key).isin(ordered[1:][ordered[1:] == ordered[:-1]]))

    def _with_repeated_hour(self, rows: pd.DataFrame, series: list[str], measures: list[str]) -> pd.DataFrame:
        """Reads a repeated clock time first as summer time and then as winter time, in the direction the file runs."""
        second = self._stamp_field(rows, "second")
        is_ambiguous = second > rows["start"].to_numpy()
        if not is_ambiguous.any():
            return rows
        table = self._stamp_field(rows, "table")
        in_hour = rows[is_ambiguous].assign(table=table[is_ambiguous], second=second[is_ambiguous].astype(np.int64))

        # In a file that repeats other rows too, an equal row is a copy and not the second hour.
        content = [*series, "stamp", *measures]
        other_copies = rows[~is_ambiguous & self._repeats(rows)].duplicated(content)
        tables_with_copies = table[other_copies.index[other_copies]]
        is_copy = in_hour.duplicated(content) & in_hour["table"].isin(tables_with_copies)
        self.findings.identical_duplicates += int(is_copy.sum())
        in_hour = in_hour[~is_copy]

        steps = rows["start"].groupby(self._stamp_field(rows, "zone")).diff()
        newest_first = in_hour["table"].map(np.sign(steps).groupby(table).sum() < 0)
        same_stamp = in_hour.groupby([*series, "stamp"])
        is_second = same_stamp.cumcount(ascending=False).where(newest_first, same_stamp.cumcount()) > 0
        # Where stamps end their interval, a second 02:00 can take the first meaning of 03:00.
        taken = pd.MultiIndex.from_frame(in_hour.loc[is_second, [*series, "table", "second"]])
        is_second |= pd.MultiIndex.from_frame(in_hour[[*series, "table", "start"]]).isin(taken)
        rows.loc[in_hour.index[is_second], "start"] = in_hour["second"][is_second]
        return rows.drop(index=is_copy.index[is_copy])

    def _without_conflicts(self, rows: pd.DataFrame, series: list[str], measures: list[str]) -> pd.DataFrame:
        """Copies count once. Of rows that disagree, the last wins."""
        repeats = self._repeats(rows)
        repeated = rows[repeats]
        key = [*series, "start"]
        distinct = repeated.drop_duplicates([*key, *measures], keep="last")
        self.findings.identical_duplicates += len(repeated) - len(distinct)
        winning = distinct.groupby(key)[measures].transform("last")
        lost = distinct[(distinct[measures].notna() & (distinct[measures] != winning)).any(axis=1)]
        self._check_conflicts(rows, distinct, lost, key)
        self.findings.conflicting_duplicates += len(lost)
        self._reject(lost, measures[0], "a later row has the same segment and time")
        return pd.concat([rows[~repeats], distinct.groupby(key, as_index=False).last()])

    def _check_conflicts(self, rows: pd.DataFrame, distinct: pd.DataFrame, lost: pd.DataFrame, key: list[str]) -> None:
        """Conflicts throughout one file mean that a setting is missing, and keeping the last row would be wrong."""
        rows_by_table = np.bincount(self._stamp_field(rows, "table"))
        for table, count in Counter(self._stamp_field(lost, "table")).most_common():
            if count > max(20, 0.5 * rows_by_table[table]):
                self.findings.note(
                    f"Later files replace most of {self.labels[table]}. "
                    "If they are of other sites or directions, set `site` or `segment_id`."
                )
        distinct = distinct.assign(table=self._stamp_field(distinct, "table"))
        in_one_table = distinct[distinct.duplicated([*key, "table"], keep=False)]
        for table, count in Counter(in_one_table["table"][in_one_table.index.isin(lost.index)]).most_common():
            if count > max(5, 0.2 * rows_by_table[table]):
                example = in_one_table[in_one_table["table"] == table]
                example = example[(example[key] == example[key].iloc[0]).all(axis=1)]
                where = f"{self.labels[table]}, rows {example['row'].iloc[0]} and {example['row'].iloc[1]}"
                if len(set(self._stamp_field(example, "wall"))) > 1:
                    raise NeedsSettingError(
                        f"{where}: these readings, like many others, fall into one interval of "
                        f"{format_duration(self.step_s)}.",
                        setting="Set `step` to the readings' own; a task can have a longer one.",
                        change="Combine them into one reading for each such interval.",
                    )
                raise NeedsSettingError(
                    f"{where}: these readings, like many others, share a segment and a time but differ.",
                    setting="If they are lanes or vehicle classes, set `lane`; if directions, add that column to "
                    "`segment_id`; if the hour has its own column, add it to `time`.",
                    change="If they are lanes or vehicle classes, add them up; if directions, make the direction "
                    "part of `segment_id`; if the hour has its own column, add it to `time`.",
                )

    def _summed_lanes(self, rows: pd.DataFrame, measures: list[str], lanes: np.ndarray) -> pd.DataFrame:
        """Adds up volumes where all the segment's `lanes` have one. The rest are averaged, speeds by volume."""
        key = [rows["segment"], rows["start"]]
        groups = rows.groupby(key)
        summed = groups[measures].mean()
        if "closed" in measures:
            summed["closed"] = groups["closed"].min()
        if "volume" in measures:
            partial = groups["volume"].transform("count") < lanes
            counted = rows[partial & rows["volume"].notna()]
            self._reject(counted, "volume", "another lane has no count in this interval")
            summed["volume"] = rows["volume"].mask(partial).groupby(key).sum(min_count=1)
            if "speed" in measures:
                weights = rows["volume"].where(rows["speed"].notna())
                weighted = (rows["speed"] * weights).groupby(key).sum() / weights.groupby(key).sum()
                summed["speed"] = weighted.fillna(summed["speed"])
        return summed.dropna(how="all").astype(np.float32).assign(old=groups["old"].all()).reset_index()

    def _reject(self, rows: pd.DataFrame, column: str, reason: str) -> None:
        files = np.array(self.labels, object)[self._stamp_field(rows, "table")]
        self.findings.reject(files, rows["row"].to_numpy(), column, rows[column].to_numpy(), reason)
