"""Adds up the rows of a segment's lanes or vehicle classes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from traffic_tfm.errors import NeedsSettingError
from traffic_tfm.ingest.readings.origins import Origins

MOMENT = ["segment", "start", "late_s"]
TELLING_INTERVALS = 5


@dataclass(frozen=True)
class LaneSums:
    origins: Origins
    count_lanes: Callable[[pd.DataFrame], np.ndarray]
    names: "pd.Index[str]"  # by lane code
    absent_is_zero: bool | None
    shared_files: set[int] = field(default_factory=set)  # those whose lanes were added to another file's

    @staticmethod
    def with_shared_stamps(rows: pd.DataFrame) -> pd.DataFrame:
        """Lanes are often stamped a moment apart. Where each has one stamp in an interval, all get the first."""
        if not rows["late_s"].any():
            return rows
        by_lane = rows.groupby(["segment", "start", "lane"])["late_s"]
        has_several = by_lane.transform("max") != by_lane.transform("min")
        interval = [rows["segment"], rows["start"]]
        shared = rows["late_s"].groupby(interval).transform("min")
        return rows.assign(late_s=rows["late_s"].where(has_several.groupby(interval).transform("any"), shared))

    def summed(self, rows: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
        """Adds up volumes where all the segment's lanes have one. The rest are averaged, speeds by volume."""
        if rows["file"].nunique() > 1:
            rows = self._with_split_lanes_together(rows)
        key = [rows[name] for name in (*MOMENT, "file")]
        groups = rows.groupby(key)
        summed = groups[measures].mean()
        if "closed" in measures:
            summed["closed"] = groups["closed"].min()
        if "volume" in measures:
            present = groups["volume"].transform("size")
            self._check_for_total(rows[present > 2], groups["volume"].transform("sum")[present > 2])
            lanes = present if self.absent_is_zero else self.count_lanes(rows)
            partial = groups["volume"].transform("count") < lanes
            if self.absent_is_zero is None and partial.any():
                self._check_absent(rows.assign(is_absent=present < lanes))
            counted = rows[partial & rows["volume"].notna()]
            self.origins.reject(counted, "volume", "another lane has no count in this interval")
            summed["volume"] = rows["volume"].mask(partial).groupby(key).sum(min_count=1)
            if "speed" in measures:
                weights = rows["volume"].where(rows["speed"].notna())
                weighted = (rows["speed"] * weights).groupby(key).sum() / weights.groupby(key).sum()
                summed["speed"] = weighted.fillna(summed["speed"])
        summed = summed.dropna(how="all").astype(rows.dtypes[measures].to_dict())
        return summed.join(groups[["row", "stamp", "interval_s"]].last()).reset_index()

    def _with_split_lanes_together(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Where no one file has all of a moment's lanes, they count as rows of the last file."""
        moment = [rows[name] for name in MOMENT]
        last_file = rows["file"].groupby(moment).transform("max")
        lanes_here = rows.groupby([*MOMENT, "file"])["lane"].transform("size")
        lacks_lanes = lanes_here < rows["lane"].groupby(moment).transform("nunique")
        is_split = lacks_lanes.groupby(moment).transform("any")
        split = rows[is_split].sort_values("file", kind="stable").drop_duplicates([*MOMENT, "lane"], keep="last")
        several = split["file"].groupby([split[name] for name in MOMENT]).transform("nunique") > 1
        self.shared_files.update(split["file"][several].unique().tolist())
        return pd.concat([rows[~is_split], split.assign(file=last_file[split.index])], ignore_index=True)

    def _check_for_total(self, rows: pd.DataFrame, sums: "pd.Series[float]") -> None:
        """Asks where one lane nearly always has as many vehicles as the others together."""
        rows = rows.assign(is_half=2 * rows["volume"] == sums)[sums > 0]
        by_lane = rows.groupby("lane")["is_half"].agg(["mean", "size"])
        totals = by_lane[(by_lane["mean"] > 0.9) & (by_lane["size"] >= TELLING_INTERVALS)]
        if len(totals):
            code = int(totals.sort_values("mean").index[-1])
            example, name = rows[rows["lane"] == code], self.names[code]
            error = NeedsSettingError(
                f"{self.origins.label(example)}: the lane or class {name!r} is the sum of the others.",
                setting="Name it as `total_lane`, so that its vehicles are not counted twice.",
                change="Leave its rows out.",
                likely={"total_lane": name},
            )
            self.origins.refuse(example, error)

    def _check_absent(self, rows: pd.DataFrame) -> None:
        """Asks where a segment often lacks a row, and has very small counts but no zero: exports leave out zeros."""
        moments = rows.groupby(MOMENT, as_index=False).agg(
            {"volume": "min", "is_absent": "last", "row": "first", "stamp": "first"}
        )
        segments = moments.groupby("segment").agg({"volume": "min", "is_absent": "sum"})
        omits_zeros = segments["volume"].between(1, 3) & (segments["is_absent"] >= TELLING_INTERVALS)
        for segment in segments.index[omits_zeros][:100]:
            example = moments[moments["is_absent"] & (moments["segment"] == segment)]
            error = NeedsSettingError(
                f"{self.origins.label(example)}, row {example['row'].iloc[0]}: {self.origins.ids[segment]!r} has no "
                f"row for one of its lanes or classes here, as in {len(example):,} intervals.",
                setting="If that means that it counted nothing, set absent_is_zero = true. "
                "If the count is missing, set it to false.",
                change="Give it a row with 0, or with a blank if its count is missing.",
                likely={"absent_is_zero": True},
            )
            self.origins.refuse(example, error)
