"""Resolves rows that share a segment and a stamp: the hour that autumn repeats, copies and conflicts.

Each file keeps its own row, so that excluding or mending one file shows what another said.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from traffic_tfm.errors import NeedsSettingError
from traffic_tfm.ingest.readings.intervals import jitter_s
from traffic_tfm.ingest.readings.origins import Origins

OVERWRITTEN = "a later row has the same segment and time"


@dataclass(frozen=True)
class Duplicates:
    """A series is one segment's rows, or one lane's if the source has lanes. Rows come in file order."""

    origins: Origins
    series: list[str]
    measures: list[str]
    is_confirmed: bool  # whether the user has said that one segment's conflicts are corrections

    def repeats(self, rows: pd.DataFrame) -> np.ndarray:
        """Marks every row that shares its series and moment. Sorting is much faster than `duplicated`."""
        series = rows["segment"].to_numpy(np.int64)
        if "lane" in rows:
            series = pd.factorize(series << 32 | rows["lane"].to_numpy())[0]
        key = (rows["start"].to_numpy() + rows["late_s"].to_numpy()) << 28 | series
        ordered = np.sort(key)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        return np.asarray(pd.Index(key).isin(repeated)) if len(repeated) else np.zeros(len(key), bool)

    def with_repeated_hour(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Reads a repeated clock time first as summer time and then as winter time, in the direction the file runs."""
        origins, series = self.origins, self.series
        if not (origins.stamps["second"] > origins.stamps["first"]).any():
            return rows
        second = origins.field(rows, "second")
        is_ambiguous = second > rows["start"].to_numpy()
        if not is_ambiguous.any():
            return rows
        table = origins.field(rows, "table")
        in_hour = rows[is_ambiguous].assign(table=table[is_ambiguous], second=second[is_ambiguous].astype(np.int64))

        # In a file that repeats other rows too, an equal row is a copy and not the second hour.
        content = [*series, "stamp", *self.measures]
        other_copies = rows[~is_ambiguous & self.repeats(rows)].duplicated(content)
        tables_with_copies = table[other_copies.index[other_copies]]
        is_copy = in_hour.duplicated(content) & in_hour["table"].isin(tables_with_copies)
        origins.findings.identical_duplicates += int(is_copy.sum())
        in_hour = in_hour[~is_copy]

        steps = rows["start"].groupby(origins.field(rows, "zone")).diff()
        newest_first = in_hour["table"].map(np.sign(steps).groupby(table).sum() < 0)
        in_hour["late_s"] = self._without_jitter(in_hour)
        same_stamp = in_hour.groupby([*series, "table", "start", "late_s"])
        is_second = same_stamp.cumcount(ascending=False).where(newest_first, same_stamp.cumcount()) > 0
        # Where stamps end their interval, a second 02:00 can take the first meaning of 03:00.
        taken = pd.MultiIndex.from_frame(in_hour.loc[is_second, [*series, "table", "second", "late_s"]])
        is_second |= pd.MultiIndex.from_frame(in_hour[[*series, "table", "start", "late_s"]]).isin(taken)
        rows.loc[in_hour.index[is_second], "start"] = in_hour["second"][is_second]
        return rows.drop(index=is_copy.index[is_copy]) if is_copy.any() else rows

    def _without_jitter(self, rows: pd.DataFrame) -> "pd.Series[int]":
        """Returns `late_s`, but 0 for a series that has at most two rows in a step, which are those of both hours."""
        series = [rows[name] for name in (*self.series, "table")]
        in_step = rows.groupby([*series, "start"])["late_s"].transform("size")
        is_on_edge = rows["late_s"].abs() <= jitter_s(rows["interval_s"].min())
        return rows["late_s"].mask(((in_step <= 2) & is_on_edge).groupby(series).transform("all"), 0)

    def without_conflicts(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Copies count once. Of rows that disagree, the last wins."""
        findings, measures = self.origins.findings, self.measures
        repeats = self.repeats(rows)
        repeated = rows[repeats]
        key = [*self.series, "start", "late_s"]
        compared = [*key, "interval_s"]
        distinct = repeated.drop_duplicates([*compared, *measures], keep="last")
        findings.identical_duplicates += len(repeated) - len(distinct)
        winning = distinct.groupby(compared)[measures].transform("last")
        lost = distinct[(distinct[measures].notna() & (distinct[measures] != winning)).any(axis=1)]
        if len(lost):
            self._check_conflicts(rows, distinct, lost, key)
        findings.conflicting_duplicates += len(lost)
        self.origins.reject(lost, measures[0], OVERWRITTEN)
        return pd.concat([rows[~repeats], repeated.groupby([*key, "file"], as_index=False).last()], ignore_index=True)

    def _check_conflicts(self, rows: pd.DataFrame, distinct: pd.DataFrame, lost: pd.DataFrame, key: list[str]) -> None:
        """Conflicts throughout a table, or throughout one segment's rows in it, mean that a setting is missing."""
        origins = self.origins
        rows_by_table = np.bincount(origins.field(rows, "table"))
        for table, count in Counter(origins.field(lost, "table")).most_common():
            if count > max(20, 0.5 * rows_by_table[table]):
                origins.findings.note(
                    f"Later files replace most of {origins.labels[table]}. "
                    "If they are of other sites or directions, set `site` or `segment_id`."
                )
        distinct = distinct.assign(table=origins.field(distinct, "table"))
        in_one_table = distinct[distinct.duplicated([*key, "table"], keep=False)]
        if in_one_table.empty:
            return
        rows = rows[["segment"]].assign(table=origins.field(rows, "table"))
        for group in (["table"], ["table", "segment"])[: 1 if self.is_confirmed else 2]:
            conflicts = in_one_table[in_one_table.index.isin(lost.index)].value_counts(group)
            too_many = conflicts[conflicts > np.maximum(5, 0.2 * rows.value_counts(group).reindex(conflicts.index))]
            for _, worst in too_many.index.to_frame(index=False).drop_duplicates("table").iterrows():
                example = in_one_table[(in_one_table[group] == worst).all(axis=1)]
                example = example[(example[key] == example[key].iloc[0]).all(axis=1)]
                origins.refuse(example, self._conflict(example, is_one_segment=len(group) == 2))

    def _conflict(self, example: pd.DataFrame, is_one_segment: bool) -> NeedsSettingError:
        where = f"{self.origins.label(example)}, rows {example['row'].iloc[0]} and {example['row'].iloc[1]}"
        if is_one_segment:
            segment_id = self.origins.ids[example["segment"].iloc[0]]
            return NeedsSettingError(
                f"{where}: these readings, like many others of {segment_id!r}, share a time but differ.",
                setting="If two detectors have that name, add the column that tells them apart to `segment_id`. "
                "If the later rows are corrections, run `traffic-tfm ingest --confirm`.",
                change="If two detectors have that name, give each its own `segment_id`.",
            )
        return NeedsSettingError(
            f"{where}: these readings, like many others, share a segment and a time but differ.",
            setting="If they are lanes or vehicle classes, set `lane`; if directions, add that column to "
            "`segment_id`; if the hour has its own column, add it to `time`; if single vehicles, set layout = "
            '"row-per-vehicle".',
            change="If they are lanes or vehicle classes, add them up; if directions, make the direction "
            "part of `segment_id`; if the hour has its own column, add it to `time`.",
        )
