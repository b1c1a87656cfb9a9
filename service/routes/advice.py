"""Explanations, alerts and routes."""

import json
from typing import Annotated, Any

import pandas as pd
import shapely
from fastapi import APIRouter, Query

from traffic_tfm import outputs
from traffic_tfm.questions import advise

from .. import advice_schemas as schemas
from ..state import Held, limited

router = APIRouter(prefix="/v1")


def _records(rows: pd.DataFrame) -> Any:
    return json.loads(outputs.to_json(rows))


@router.get("/explanations", dependencies=[limited("computed")])
def explanations(state: Held, query: Annotated[schemas.SegmentQuery, Query()]) -> schemas.Explanation:
    """How far each kind of input moved one segment's forecast, and where the model's attention lay."""
    from traffic_tfm.questions.explain import explain

    with state.outlook(state.task(query.task), state.project.time(query.origin, "origin")) as outlook:
        return schemas.Explanation.model_validate(explain(outlook, query.segment_id).as_dict())


@router.get("/alerts", dependencies=[limited("large")])
def alerts(state: Held, query: Annotated[schemas.AlertQuery, Query()]) -> schemas.Alerts:
    """Segments likely to be congested, far from usual or closed, and readings now outside their interval."""
    held = state.run(task := state.task(query.task))
    found = advise.alerts(state.project.workspace, task, held.run, query.probability)
    tables = {"alerts": found.ahead, "outside_interval": found.outside_interval}
    if query.bbox:
        inside = state.network().within(query.bbox)
        tables = {name: rows[rows["segment_id"].isin(inside)] for name, rows in tables.items()}
    return schemas.Alerts.model_validate(held.about() | {name: _records(rows) for name, rows in tables.items()})


@router.post("/routes", dependencies=[limited("computed")])
def routes(state: Held, body: schemas.RouteRequest) -> schemas.Route:
    """The fastest route from `start` to `end`, or the time along `segment_ids`, by the newest stored run."""
    held = state.run(advise.route_task(state.project.workspace, body.task))
    departure = state.project.time(body.departure, "departure")
    trip = advise.route(state.router(held), body.start, body.end, body.segment_ids, departure, body.avoid)
    found = {
        "departure": trip.departure,
        "arrival": trip.arrival,
        "travel_time_s": round(trip.seconds, 1),
        "travel_time_q10_s": round(trip.range_s[0], 1),
        "travel_time_q90_s": round(trip.range_s[1], 1),
        "length_m": round(trip.length_m),
        "legs": _records(trip.legs.round({"seconds": 1, "length_m": 0})),
        "geometry": shapely.geometry.mapping(trip.line),
    }
    return schemas.Route.model_validate(held.about() | found)
