"""Stored forecast runs. A run's rows are committed first, and it exists once it is listed."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from traffic_tfm import clock
from traffic_tfm.display import age, local_time
from traffic_tfm.errors import NotFoundError
from traffic_tfm.store.locks import locked
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.task import FORECAST_COLUMNS, QUANTILE_NAMES
from traffic_tfm.tidy import TIME

STALE_STEPS = 3
CLOCK_TOLERANCE = pd.Timedelta(minutes=5)  # how far the clocks of two machines may differ
RUNNING_WITHIN = pd.Timedelta(days=1)
# The column `reference` holds the free-flow speed or travel time, or a busy level of the other measures.
# `usual` allows for holidays and the like, and the weekly profile does not.
USUAL_LEVELS = ["weekly_profile", "usual", "reference"]
NUMBERS = [*QUANTILE_NAMES, *USUAL_LEVELS]
FORECASTS = pa.schema(
    {"run_id": pa.string(), "segment_id": pa.string(), "time": TIME, "degraded": pa.string()}
    | dict.fromkeys(NUMBERS, pa.float32())
    | {"task": pa.string(), "day": pa.string()}  # the day it was made; whole days expire together
)
RUNS = pa.schema(
    dict.fromkeys(("run_id", "task", "measure", "unit", "model_version", "data_digest"), pa.string())
    | dict.fromkeys(("origin", "created", "readings_until"), TIME)
    | {"data_sequence": pa.int64(), "withdrawals": pa.int64(), "live": pa.bool_(), "number": pa.int64()}
)


@dataclass(frozen=True)
class RunInfo:
    """`data_sequence` and `data_digest` say which readings the run saw."""

    task: str
    measure: str
    unit: str
    model_version: str
    origin: pd.Timestamp
    created: pd.Timestamp
    readings_until: pd.Timestamp  # the end of the newest interval read
    data_sequence: int
    data_digest: str
    withdrawals: int  # how many amendments, such as exclusions and withdrawals, the readings had had by then
    live: bool  # made from the present, and not with hindsight or as a trial

    @property
    def made_from(self) -> tuple[str, str]:
        """The readings and the model."""
        return self.data_digest, self.model_version

    def age_s(self) -> int:
        """The seconds from the newest reading that the run saw until now."""
        return max(int(clock.now().timestamp() - self.readings_until.timestamp()), 0)

    def is_from_the_future(self) -> bool:
        """Whether the run was made while the clock was ahead, from an origin that has still not come."""
        return min(self.created, self.origin) > clock.now() + CLOCK_TOLERANCE

    def is_stale(self, step_s: int) -> bool:
        return self.age_s() > STALE_STEPS * step_s or self.is_from_the_future()

    def describe(self, step_s: int, zone: str) -> str:
        state = f"STALE: its readings are {age(self.age_s())} old" if self.is_stale(step_s) else "fresh"
        if self.is_from_the_future():
            state = "STALE: it was made while the clock was ahead"
        origin = local_time(self.origin, zone)
        return f"Task {self.task} ({self.unit}), from {origin}, by model {self.model_version}; {state}."


@dataclass(frozen=True, eq=False)
class Run:
    info: RunInfo
    rows: pd.DataFrame  # FORECAST_COLUMNS, by segment and time
    usual_levels: pd.DataFrame  # USUAL_LEVELS, for each row

    @cached_property
    def steps(self) -> int:
        return int(self.rows["time"].nunique())

    @cached_property
    def closed(self) -> "pd.Series[bool]":
        return self.rows["degraded"].str.contains("closed")

    def has_rows_of(self, other: "Run") -> bool:
        """Whether it says the same, to the precision in which runs are stored."""
        texts, numbers = ["segment_id", "time", "degraded"], list(QUANTILE_NAMES)
        return (
            len(self.rows) == len(other.rows)
            and bool((self.rows[texts] == other.rows[texts]).all(axis=None))
            and np.allclose(self.rows[numbers], other.rows[numbers], rtol=1e-5, atol=2e-3)
        )


def rests_on_bad_feed(degraded: "pd.Series[str]") -> "pd.Series[bool]":
    return degraded.astype("str").str.contains("stale_input|no_history|suspect_sensor|level_change")


def _sql_not_from_the_future() -> str:
    latest = literal(clock.now() + CLOCK_TOLERANCE)
    return f"(created <= {latest} OR origin <= {latest})"


def _sql_of_run(run_id: str, info: RunInfo) -> str:
    return f"task = {literal(info.task)} AND day = '{info.created:%F}' AND run_id = {literal(run_id)}"


class Runs:
    def __init__(self, root: str) -> None:
        self._root = root
        self.rows = Table(root, "forecasts", FORECASTS, ["segment_id", "time"], ["task", "day"])
        self.index = Table(root, "runs", RUNS, ["number"])

    def add(self, run: Run) -> None:
        run_id = uuid.uuid4().hex
        with locked(self._root, "runs"):
            self.rows.append(run.rows.join(run.usual_levels).assign(run_id=run_id, day=f"{run.info.created:%F}"))
            self.index.append(pd.DataFrame([asdict(run.info) | {"run_id": run_id, "number": self.index.version() + 1}]))

    def find(self, task: str, origin: pd.Timestamp | None = None) -> tuple[str, RunInfo] | None:
        """The run that saw the newest readings, or the one for `origin`. A repeat replaces the run before it.

        A run that was made while the clock was ahead is the newest only if there is no other.
        """
        of_task = f"task = {literal(task)}"
        if origin:
            runs = self.index.read(f"{of_task} AND origin = {literal(origin)}")
        else:
            runs = self._with_newest_readings(f"{of_task} AND {_sql_not_from_the_future()}")
            if runs.empty:
                runs = self._with_newest_readings(of_task)
        if runs.empty:
            return None
        [row] = runs.tail(1).to_dict("records")
        return row["run_id"], RunInfo(*(row[field.name] for field in fields(RunInfo)))

    def _with_newest_readings(self, where: str) -> pd.DataFrame:
        """The runs that saw the newest readings since the latest amendment, with the best one last."""
        groups = self.index.query(
            "SELECT withdrawals > 0 AS amended, max(number), withdrawals, max(readings_until) "
            f"FROM t WHERE {where} GROUP BY withdrawals"
        )
        if not groups:
            return self.index.empty()
        # The count falls where a repair could not save all amendments, so the last run's count is the present one.
        *_, withdrawals, until = max(tuple(row.values()) for row in groups.to_pylist())
        runs = self.index.read(f"{where} AND withdrawals = {withdrawals} AND readings_until = {literal(until)}")
        # A trial from an origin past the clock or the readings must not hide the runs that follow it.
        runs["begun"] = runs["origin"] <= runs["created"]
        return runs.sort_values(["begun", "origin", "number"])

    def get(self, task: str, origin: pd.Timestamp | None = None) -> Run:
        return self.load(*self.listed(task, origin))

    def listed(self, task: str, origin: pd.Timestamp | None) -> tuple[str, RunInfo]:
        """Like `find`, but raises NotFoundError if there is no such run."""
        id_and_info = self.find(task, origin)
        if not id_and_info:
            at = f" with origin {origin.isoformat()}" if origin else " yet"
            raise NotFoundError(f"Task {task!r} has no stored forecast{at}. Run `traffic-tfm forecast`.")
        return id_and_info

    def load(self, run_id: str, info: RunInfo) -> Run:
        rows = self.rows.read(_sql_of_run(run_id, info))
        if rows.empty:
            raise NotFoundError(
                f"The forecast from {info.origin.isoformat()} has expired. `keep_runs` sets how long runs stay."
            )
        rows["usual"] = rows["usual"].fillna(rows["weekly_profile"])  # release 0.1.0 stored none
        rows[NUMBERS] = rows[NUMBERS].astype(np.float64).round(3)
        return Run(info, rows.assign(**asdict(info))[FORECAST_COLUMNS], rows[USUAL_LEVELS])

    def rows_at(
        self, runs: pd.DataFrame, start: pd.Timestamp, stop: pd.Timestamp, columns: Sequence[str] = NUMBERS
    ) -> pd.DataFrame:
        """The forecasts of `runs` for [start, stop), in no order. `runs` are rows of the table `index`."""
        ids = ", ".join(map(literal, runs["run_id"]))
        result = self.rows.query(
            f"SELECT run_id, segment_id, time, {', '.join(columns)} FROM t WHERE day >= '{runs['created'].min():%F}' "
            f"AND day <= '{runs['created'].max():%F}' AND run_id IN ({ids}) AND time >= {literal(start)} "
            f"AND time < {literal(stop)}"
        )
        assert result is not None
        rows: pd.DataFrame = result.cast(pa.schema(map(FORECASTS.field, result.column_names))).to_pandas()
        return rows

    def live(self, task: str, since: pd.Timestamp) -> pd.DataFrame:
        """The first live run of each origin from `since` on, by origin: what users had at the time."""
        runs = self.index.read(f"task = {literal(task)} AND live AND origin >= {literal(since - RUNNING_WITHIN)}")
        # A run was made with the clock ahead if one that was stored after it bears an earlier time.
        made_by = runs["created"][::-1].cummin()[::-1] + CLOCK_TOLERANCE
        was_ahead = (runs["created"] > made_by) & (runs["origin"] > made_by)
        runs = runs[~was_ahead & (runs["origin"] >= since)]
        return runs.drop_duplicates("origin").sort_values("origin")

    def model_versions(self, task: str) -> list[str]:
        """The versions behind every run that was ever stored, expired runs included."""
        runs = self.index.query_frame(f"SELECT DISTINCT model_version FROM t WHERE task = {literal(task)}")
        return runs["model_version"].tolist()

    def is_running(self) -> bool:
        """Whether the project has made a live forecast from an origin within the last day."""
        recent = f"origin > {literal(clock.now() - RUNNING_WITHIN)} AND {_sql_not_from_the_future()}"
        return not self.index.read(f"live AND {recent} LIMIT 1").empty

    def newest_lacks_rows(self, task: str) -> bool:
        newest = self.find(task)
        if not newest:
            return False
        run_id, info = newest
        return self.rows.read(f"{_sql_of_run(run_id, info)} LIMIT 1").empty

    def unlist_those_without_rows(self, task: str) -> None:
        """The caller holds the lock `runs`."""
        of_task = f"task = {literal(task)}"
        with_rows = self.rows.query_frame(f"SELECT DISTINCT run_id FROM t WHERE {of_task}")["run_id"]
        self.index.delete(f"{of_task} AND run_id NOT IN ({', '.join(map(literal, ['', *with_rows]))})")

    def expire(self, task: str, before: pd.Timestamp) -> None:
        """Removes the rows of runs made on earlier days, but never the newest run's. The list keeps every run."""
        id_and_info = self.find(task)
        if id_and_info:
            _, newest = id_and_info
            before = min(before, newest.created)
        with locked(self._root, "runs"):
            self.rows.delete(f"task = {literal(task)} AND day < '{before:%F}'")

    def expire_other_tasks(self, tasks: list[str], before: pd.Timestamp) -> None:
        """Removes the rows of runs made on earlier days for any other task, such as one that has been renamed."""
        with locked(self._root, "runs"):
            self.rows.delete(f"task NOT IN ({', '.join(map(literal, tasks))}) AND day < '{before:%F}'")
