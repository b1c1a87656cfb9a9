"""Rows that share a segment and an interval: the hour that autumn repeats, copies, conflicts and lanes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from traffic_tfm.errors import NeedsSettingError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.task import MEASURES, format_duration


@dataclass(frozen=True)
class Settler:
    stamps: pd.DataFrame  # by stamp code: first, second, wall, zone, table
    labels: list[str]  # by table
    lanes: Callable[[pd.DataFrame], np.ndarray] | None  # how many each row's segment then had
    step_s: int
    findings: Findings

    def settle(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Takes rows in file order. Gives one row for each segment and start."""
        values = [name for name in (*MEASURES, "closed") if name in rows]
        series = ["segment", "lane"] if self.lanes is not None else ["segment"]
        rows["start"] = self._of(rows, "first").astype(np.int64)
        if self._repeats(rows).any() or self.lanes is not None:
            rows = self._without_conflicts(self._with_repeated_hour(rows, series, values), series, values)
        if self.lanes is not None:
            rows = self._summed_lanes(rows, values, self.lanes(rows))
        return rows[["segment", "start", "old", *values]].reset_index(drop=True)

    def _of(self, rows: pd.DataFrame, name: str) -> np.ndarray:
        return np.asarray(self.stamps[name].to_numpy()[rows["stamp"].to_numpy()])

    def _repeats(self, rows: pd.DataFrame) -> np.ndarray:
        """Marks every row that shares its segment, lane and start. Sorting is much faster than `duplicated`."""
        series = rows["segment"].to_numpy(np.int64)
        if "lane" in rows:
            series = pd.factorize(series << 32 | rows["lane"].to_numpy())[0]
        key = rows["start"].to_numpy() << 28 | series
        ordered = np.sort(key)
        return np.asarray(pd.Index(key).isin(ordered[1:][ordered[1:] == ordered[:-1]]))

    def _with_repeated_hour(self, rows: pd.DataFrame, series: list[str], values: list[str]) -> pd.DataFrame:
        """A repeated clock time is first summer time, then winter time, in the direction that the file runs."""
        twofold = self._of(rows, "second") > rows["start"].to_numpy()
        if not twofold.any():
            return rows
        table = self._of(rows, "table")
        in_hour = rows[twofold].assign(table=table[twofold], second=self._of(rows, "second")[twofold].astype(np.int64))
        elsewhere = rows[~twofold & self._repeats(rows)].duplicated([*series, "stamp", *values])
        # In a file that repeats other rows too, an equal row is a copy and not the second hour.
        copies = in_hour.duplicated([*series, "stamp", *values]) & in_hour["table"].isin(
            table[elsewhere.index[elsewhere]]
        )
        self.findings.identical_duplicates += int(copies.sum())
        in_hour = in_hour[~copies]
        direction = np.sign(rows["start"].groupby(self._of(rows, "zone")).diff()).groupby(table).sum()
        newest_first = in_hour["table"].map(direction < 0)
        same_stamp = in_hour.groupby([*series, "stamp"])
        is_second = same_stamp.cumcount(ascending=False).where(newest_first, same_stamp.cumcount()) > 0
        # Where stamps end their interval, a second 02:00 can take the first meaning of 03:00.
        taken = pd.MultiIndex.from_frame(in_hour.loc[is_second, [*series, "table", "second"]])
        is_second |= pd.MultiIndex.from_frame(in_hour[[*series, "table", "start"]]).isin(taken)
        rows.loc[in_hour.index[is_second], "start"] = in_hour["second"][is_second]
        return rows.drop(index=copies.index[copies])

    def _without_conflicts(self, rows: pd.DataFrame, series: list[str], values: list[str]) -> pd.DataFrame:
        """Copies count once. Of rows that disagree, the last wins."""
        repeats = self._repeats(rows)
        repeated, key = rows[repeats], [*series, "start"]
        distinct = repeated.drop_duplicates([*key, *values], keep="last")
        self.findings.identical_duplicates += len(repeated) - len(distinct)
        winning = distinct.groupby(key)[values].transform("last")
        lost = distinct[(distinct[values].notna() & (distinct[values] != winning)).any(axis=1)]
        self._check_conflicts(rows, distinct, lost, key)
        self.findings.conflicting_duplicates += len(lost)
        self._reject(lost, values[0], "a later row has the same segment and time")
        return pd.concat([rows[~repeats], distinct.groupby(key, as_index=False).last()])

    def _check_conflicts(self, rows: pd.DataFrame, distinct: pd.DataFrame, lost: pd.DataFrame, key: list[str]) -> None:
        """Conflicts throughout one file mean that a setting is missing, and keeping the last row would be wrong."""
        for table, count in pd.Series(self._of(lost, "table")).value_counts().items():
            if count > max(20, 0.5 * (self._of(rows, "table") == table).sum()):
                self.findings.note(
                    f"Later files replace most of {self.labels[int(str(table))]}. "
                    "If they are of other sites or directions, set `site` or `segment_id`."
                )
        within = distinct.assign(table=self._of(distinct, "table"))
        within = within[within.duplicated([*key, "table"], keep=False)]
        counts = pd.Series(self._of(within.loc[within.index.intersection(lost.index)], "table")).value_counts()
        for table, count in counts.items():
            if count > max(5, 0.2 * (self._of(rows, "table") == table).sum()):
                example = within[within["table"] == table]
                example = example[(example[key] == example[key].iloc[0]).all(axis=1)]
                where = f"{self.labels[int(str(table))]}, rows {example['row'].iloc[0]} and {example['row'].iloc[1]}"
                if len(set(self._of(example, "wall"))) > 1:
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

    def _summed_lanes(self, rows: pd.DataFrame, values: list[str], lanes: np.ndarray) -> pd.DataFrame:
        key = [rows["segment"], rows["start"]]
        groups = rows.groupby(key)
        summed = groups[values].mean()
        if "closed" in values:
            summed["closed"] = groups["closed"].min()
        if "volume" in values:
            partial = groups["volume"].transform("count") < lanes
            self._reject(rows[partial & rows["volume"].notna()], "volume", "another lane has no count in this interval")
            summed["volume"] = rows["volume"].mask(partial).groupby(key).sum(min_count=1)
            if "speed" in values:
                weights = rows["volume"].where(rows["speed"].notna())
                weighted = (rows["speed"] * weights).groupby(key).sum() / weights.groupby(key).sum()
                summed["speed"] = weighted.fillna(summed["speed"])
        return summed.dropna(how="all").astype(np.float32).assign(old=groups["old"].all()).reset_index()

    def _reject(self, rows: pd.DataFrame, column: str, reason: str) -> None:
        files = np.array(self.labels, object)[self._of(rows, "table")]
        self.findings.reject(files, rows["row"].to_numpy(), column, rows[column].to_numpy(), reason)
