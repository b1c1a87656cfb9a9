"""Stored forecast runs. A run's rows are committed first, and it exists once it is listed."""

import uuid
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
RUNNING = pd.Timedelta(days=1)
BESIDE = ["weekly_profile", "reference"]  # the second is the free-flow speed or travel time, or a busy level
NUMBERS = [*QUANTILE_NAMES, *BESIDE]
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
    withdrawals: int  # how many commits changed settings had by then replaced
    live: bool  # made from the present, and not with hindsight or as a trial

    def age_s(self) -> int:
        """By the clock, since the newest reading that the run saw."""
        return max(int(clock.now().timestamp() - self.readings_until.timestamp()), 0)

    def is_stale(self, step_s: int) -> bool:
        return self.age_s() > STALE_STEPS * step_s

    def describe(self, step_s: int, zone: str) -> str:
        state = f"STALE: its readings are {age(self.age_s())} old" if self.is_stale(step_s) else "fresh"
        origin = local_time(self.origin, zone)
        return f"Task {self.task} ({self.unit}), from {origin}, by model {self.model_version}; {state}."


@dataclass(frozen=True, eq=False)
class Run:
    info: RunInfo
    rows: pd.DataFrame  # FORECAST_COLUMNS, by segment and time
    beside: pd.DataFrame  # BESIDE, for each row

    @cached_property
    def steps(self) -> int:
        return int(self.rows["time"].nunique())

    @cached_property
    def closed(self) -> "pd.Series[bool]":
        return self.rows["degraded"].str.contains("closed")


class Runs:
    def __init__(self, root: str) -> None:
        self._root = root
        self.rows = Table(root, "forecasts", FORECASTS, ["segment_id", "time"], ["task", "day"])
        self.index = Table(root, "runs", RUNS, ["number"])

    def add(self, run: Run) -> None:
        run_id = uuid.uuid4().hex
        with locked(self._root, "runs"):
            self.rows.append(run.rows.join(run.beside).assign(run_id=run_id, day=f"{run.info.created:%F}"))
            self.index.append(pd.DataFrame([asdict(run.info) | {"run_id": run_id, "number": self.index.version() + 1}]))

    def find(self, task: str, origin: pd.Timestamp | None = None) -> tuple[str, RunInfo] | None:
        """The run that saw the newest readings, or the one for `origin`. A repeat replaces the run before it."""
        where = f"task = {literal(task)}" + (f" AND origin = {literal(origin)}" if origin else "")
        reach = self.index.query(f"SELECT withdrawals, max(readings_until) FROM t WHERE {where} GROUP BY withdrawals")
        if not reach:
            return None
        withdrawals, until = max(zip(*reach.to_pydict().values(), strict=True))  # replaced readings count no longer
        found = self.index.read(f"{where} AND withdrawals = {withdrawals} AND readings_until = {literal(until)}")
        # A trial from an origin past the clock or the readings must not hide the runs that follow it.
        found = (
            found.assign(begun=found["origin"] <= found["created"]).sort_values(["begun", "origin", "number"]).tail(1)
        )
        [row] = found.to_dict("records")
        return row["run_id"], RunInfo(*(row[field.name] for field in fields(RunInfo)))

    def get(self, task: str, origin: pd.Timestamp | None = None) -> Run:
        return self.load(*self.listed(task, origin))

    def listed(self, task: str, origin: pd.Timestamp | None) -> tuple[str, RunInfo]:
        found = self.find(task, origin)
        if not found:
            at = f" with origin {origin.isoformat()}" if origin else " yet"
            raise NotFoundError(f"Task {task!r} has no stored forecast{at}. Run `traffic-tfm forecast`.")
        return found

    def load(self, run_id: str, info: RunInfo) -> Run:
        rows = self.rows.read(
            f"task = {literal(info.task)} AND day = '{info.created:%F}' AND run_id = {literal(run_id)}"
        )
        if rows.empty:
            raise NotFoundError(
                f"The forecast from {info.origin.isoformat()} has expired. `keep_runs` sets how long runs stay."
            )
        rows[NUMBERS] = rows[NUMBERS].astype(np.float64).round(3)
        return Run(info, rows.assign(**asdict(info))[FORECAST_COLUMNS], rows[BESIDE])

    def rows_at(self, runs: pd.DataFrame, start: pd.Timestamp, stop: pd.Timestamp) -> pd.DataFrame:
        """What some rows of the list forecast for [start, stop), in no order."""
        ids = ", ".join(map(literal, runs["run_id"]))
        found = self.rows.query(
            f"SELECT run_id, segment_id, time, {', '.join(NUMBERS)} FROM t WHERE day >= '{runs['created'].min():%F}' "
            f"AND day <= '{runs['created'].max():%F}' AND run_id IN ({ids}) AND time >= {literal(start)} "
            f"AND time < {literal(stop)}"
        )
        assert found is not None
        rows: pd.DataFrame = found.cast(pa.schema(map(FORECASTS.field, found.column_names))).to_pandas()
        return rows

    def live(self, task: str, since: pd.Timestamp) -> pd.DataFrame:
        """The first live run of each origin from `since` on, by origin: what users had at the time."""
        runs = self.index.read(f"task = {literal(task)} AND live AND origin >= {literal(since)}")
        return runs.drop_duplicates("origin").sort_values("origin")

    def model_versions(self, task: str) -> list[str]:
        """Of every run that was ever stored."""
        found = self.index.query(f"SELECT DISTINCT model_version FROM t WHERE task = {literal(task)}")
        return [] if found is None else list(found["model_version"].to_pylist())

    def is_running(self) -> bool:
        """Whether the project has made a live forecast from an origin within the last day."""
        return not self.index.read(f"live AND origin > {literal(clock.now() - RUNNING)} LIMIT 1").empty

    def expire(self, task: str, before: pd.Timestamp) -> None:
        """Removes the rows of runs made on earlier days, but never the newest run's. The list keeps every run."""
        _, newest = self.find(task) or (None, None)
        where = f"task = {literal(task)} AND day < '{min(before, newest.created if newest else before):%F}'"
        with locked(self._root, "runs"):
            self.rows.delete(where)
