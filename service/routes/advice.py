"""Explanations, alerts and routes."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd
import shapely
from fastapi import APIRouter, Query

from traffic_tfm import outputs

from .. import advice_schemas as schemas
from ..state import SharedState, limited

if TYPE_CHECKING:
    from traffic_tfm import Alerts, Trip

router = APIRouter(prefix="/v1")


def _records(rows: pd.DataFrame) -> Any:
    return json.loads(outputs.to_json(rows))


def _run_header(answer: "Alerts | Trip") -> dict[str, Any]:
    return vars(answer.info) | {"age_s": answer.info.age_s(), "stale": answer.info.is_stale(answer.step_s)}


@router.get("/explanations", dependencies=[limited("computed")])
def explanations(state: SharedState, query: Annotated[schemas.SegmentQuery, Query()]) -> schemas.Explanation:
    """How far each kind of input moved one segment's forecast, and where the model's attention lay."""
    task = state.task(query.task)
    explanation = state.live.explain(task, state.project.time(query.origin, "origin"), query.segment_id)
    return schemas.Explanation.model_validate(explanation.as_dict())


@router.get("/alerts", dependencies=[limited("large")])
def alerts(state: SharedState, query: Annotated[schemas.AlertQuery, Query()]) -> schemas.Alerts:
    """Segments likely to be congested, far from usual or closed, and readings now outside their interval."""
    answer = state.live.alerts(state.task(query.task), query.probability)
    tables = {"alerts": answer.ahead, "outside_interval": answer.outside_interval}
    if query.bbox:
        inside = state.segments().within(query.bbox)
        tables = {name: rows[rows["segment_id"].isin(inside)] for name, rows in tables.items()}
    records = {name: _records(rows) for name, rows in tables.items()}
    return schemas.Alerts.model_validate(_run_header(answer) | records)


@router.post("/routes", dependencies=[limited("computed")])
def routes(state: SharedState, body: schemas.RouteRequest) -> schemas.Route:
    """The fastest route from `start` to `end`, or the time along `segment_ids`, by the newest stored run."""
    departure = state.project.time(body.departure, "departure")
    trip = state.live.router(body.task).trip(body.start, body.end, body.segment_ids, departure, body.avoid)
    fields = {
        "departure": trip.departure,
        "arrival": trip.arrival,
        "travel_time_s": round(trip.seconds, 1),
        "travel_time_q10_s": round(trip.range_s[0], 1),
        "travel_time_q90_s": round(trip.range_s[1], 1),
        "length_m": round(trip.length_m),
        "bad_feed_share": round(trip.bad_feed_share, 3),
        "legs": _records(trip.legs.round({"seconds": 1, "length_m": 0})),
        "geometry": shapely.geometry.mapping(trip.line),
    }
    return schemas.Route.model_validate(_run_header(trip) | fields)
