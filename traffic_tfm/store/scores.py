"""The live forecasts' errors, as sums that add up. A corrected reading appends the difference that it makes."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from traffic_tfm.store.tables import Table, literal
from traffic_tfm.tidy import TIME

SUMS = ["scored", "absolute", "squared", "pinball", "inside_80", "inside_90", "profile_absolute"]
KEY = ["task", "model_version", "day", "lead", "segment_id"]  # a row has a lead or a segment, never both
SCORES = pa.schema(
    {"task": pa.string(), "model_version": pa.string(), "day": TIME, "lead": pa.int64(), "segment_id": pa.string()}
    | dict.fromkeys(SUMS, pa.float64())
    | {"readings": pa.int64(), "runs": pa.int64(), "withdrawals": pa.int64()}  # format 1 used the last
)


@dataclass(frozen=True)
class Cursor:
    """The newest sequence of readings and number of a run that are in the sums. It is committed with them."""

    readings: int = -1
    runs: int = -1


class LiveScores:
    def __init__(self, root: str) -> None:
        self.table = Table(root, "scores", SCORES, partitions=["task"])

    def cursor(self, task: str) -> Cursor:
        result = self.table.query(
            f"SELECT max(readings) AS readings, max(runs) AS runs FROM t WHERE task = {literal(task)} AND day IS NULL"
        )
        if result is None:
            return Cursor()
        [newest] = result.to_pylist()
        return Cursor(**{name: value for name, value in newest.items() if value is not None})

    def add(self, task: str, sums: list[pd.DataFrame], cursor: Cursor) -> None:
        self.table.append(pd.concat([*sums, pd.DataFrame([vars(cursor)])]).assign(task=task))

    def newest_day(self, task: str) -> pd.Timestamp | None:
        return self._query_day(f"SELECT max(day) AS day FROM t WHERE task = {literal(task)} AND lead = 1")

    def _query_day(self, sql: str) -> pd.Timestamp | None:
        result = self.table.query(sql)
        day = None if result is None else result["day"][0].as_py()
        return None if day is None else pd.Timestamp(day).tz_convert("UTC")

    def metrics(self, task: str, since: pd.Timestamp, by: list[str]) -> pd.DataFrame:
        """Scores the days from `since` on, grouped by `by`, which names columns of KEY."""
        detail = "segment_id" if "segment_id" in by else "lead"
        columns = [*by, *(f"sum({name}) AS {name}" for name in SUMS)]
        sums = self.table.query_frame(
            f"SELECT {', '.join(columns)} FROM t WHERE task = {literal(task)} AND day >= {literal(since)} "
            f"AND {detail} IS NOT NULL GROUP BY {', '.join(['task', *by])}"
        )
        sums = sums.query("scored > 0").sort_values(by, ignore_index=True)
        mean = sums[SUMS].div(sums["scored"], axis=0)
        metrics: pd.DataFrame = sums[by].assign(
            scored=sums["scored"].astype(int),
            mae=mean["absolute"],
            rmse=mean["squared"].clip(lower=0) ** 0.5,
            pinball=mean["pinball"],
            coverage_80=mean["inside_80"],
            coverage_90=mean["inside_90"],
            weekly_profile_mae=mean["profile_absolute"],
            skill=1 - mean["absolute"] / mean["profile_absolute"].where(mean["profile_absolute"] > 0),
        )
        return metrics

    def fold(self, task: str) -> None:
        """Adds up the rows that share a key, in the days that were added to since the last time."""
        of_task = f"task = {literal(task)}"
        day = self._query_day(
            f"SELECT min(day) AS day FROM (SELECT day FROM t WHERE {of_task} AND lead = 1 GROUP BY day, "
            "model_version HAVING count(*) > 1)"
        )
        if day:
            where = f"{of_task} AND (day IS NULL OR day >= '{day.isoformat()}')"
            columns = [
                *KEY,
                *(f"sum({name}) AS {name}" for name in SUMS),
                *(f"max({name}) AS {name}" for name in vars(Cursor())),
            ]
            folded = self.table.query(f"SELECT {', '.join(columns)} FROM t WHERE {where} GROUP BY {', '.join(KEY)}")
            assert folded is not None
            self.table.replace_where(where, folded.cast(pa.schema(map(SCORES.field, folded.column_names))).to_pandas())
