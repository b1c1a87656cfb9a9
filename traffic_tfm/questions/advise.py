"""Alerts and routes from a project's newest stored run."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.errors import InputError
from traffic_tfm.live.closures import with_closures
from traffic_tfm.panel.history import History
from traffic_tfm.questions.alerts import forecast_alerts
from traffic_tfm.questions.routes import Router, Trip
from traffic_tfm.roads.graph import Point, Roads
from traffic_tfm.store.runs import Run, RunInfo
from traffic_tfm.store.store import Store
from traffic_tfm.store.tables import literal
from traffic_tfm.task import Task
from traffic_tfm.workspace import Workspace

OUTSIDE = ["segment_id", "time", "reading", "q05", "q50", "q95", "origin"]


@dataclass(frozen=True)
class Alerts:
    info: RunInfo
    ahead: pd.DataFrame  # segment_id, kind, start, peak, probability, forecast, usual, limit, degraded
    outside_interval: pd.DataFrame  # OUTSIDE, the furthest outside first


def alerts(workspace: Workspace, task: Task, run: Run, probability: float) -> Alerts:
    if not 0 < probability <= 1:
        raise InputError("The probability lies above 0 and up to 1, such as 0.5.")
    return Alerts(run.info, forecast_alerts(run, probability), _outside_interval(workspace, task))


def _outside_interval(workspace: Workspace, task: Task) -> pd.DataFrame:
    """The newest whole step's readings that lie outside the 90% interval of the last run before them."""
    history, runs = History.of(workspace.store, workspace.config, task), workspace.store.runs
    stop = history.floor(history.until)
    covering = f"origin < {literal(stop)} AND origin >= {literal(stop - task.horizon * history.step)}"
    last = runs.index.read(f"task = {literal(task.name)} AND {covering}").sort_values(["origin", "number"]).tail(1)
    if last.empty:
        return pd.DataFrame(columns=OUTSIDE)
    readings = pd.Series(history.values(history.grid(stop - history.step, stop))[0], history.segment_ids)
    rows = runs.rows_at(last, stop - history.step, stop)
    rows = rows.assign(reading=rows["segment_id"].map(readings), origin=last["origin"].iloc[0])[OUTSIDE]
    numbers = ["reading", "q05", "q50", "q95"]
    rows[numbers] = rows[numbers].astype(float).round(3)
    width = rows["q95"] - rows["q05"] + 1e-9
    excess = (rows["reading"] - rows["reading"].clip(rows["q05"], rows["q95"])).abs() / width
    return rows.loc[excess[excess > 0].sort_values(ascending=False).index].reset_index(drop=True)


def newest_run(store: Store, task: Task) -> Run:
    return with_closures(store.runs.get(task.name), store.all_events(), task.step_s)


def roads_of(store: Store) -> Roads:
    return Roads(store.geo_segments(), store.links.read())


def route(
    router: Router,
    start: Point | None,
    end: Point | None,
    segment_ids: Sequence[str],
    departure: pd.Timestamp | None,
    avoid: Sequence[str] = (),
) -> Trip:
    """By default it leaves now; where the run does not cover now, at the run's origin."""
    now = clock.now().floor("s")
    departure = departure or (now if router.origin <= now < router.end else router.origin)
    if start and end and not segment_ids:
        return router.fastest(start, end, departure, avoid)
    if segment_ids and not (start or end or avoid):
        return router.along(segment_ids, departure)
    raise InputError("Give either a start and an end, with any segments to avoid, or the segments to drive along.")


def route_task(workspace: Workspace, name: str | None) -> Task:
    """By default the first that can give travel times."""
    return min(workspace.config.select_tasks(name), key=lambda task: task.measure not in ("speed", "travel_time"))
