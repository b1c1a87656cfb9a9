"""Stored and computed forecasts."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import parse_qs

import pandas as pd
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from traffic_tfm import outputs

from .. import schemas
from ..encoded import HeldRun
from ..state import Held, State, limited, turn

if TYPE_CHECKING:
    from traffic_tfm.questions.scenario import Scenario

MEDIA_TYPES = {
    "json": "application/json",
    "geojson": schemas.GEOJSON,
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
FORECAST_REPLY: dict[int | str, dict[str, Any]] = {
    200: {"model": schemas.Forecasts, "content": {media: {} for media in MEDIA_TYPES.values()}}
}
FEW_IDS = 100

router = APIRouter(prefix="/v1/forecasts")


@router.get("", responses=FORECAST_REPLY)
async def stored_forecasts(request: Request, query: Annotated[schemas.ForecastQuery, Query()]) -> Response:
    """The newest stored run, or the one for `origin`."""
    state: State = request.app.state.held
    task = state.task(query.task)

    def answer() -> Response:
        return reply(state, state.run(task, state.project.time(query.origin, "origin")), query)

    is_small = 0 < len(query.segment_id) <= FEW_IDS and query.origin is None
    with nullcontext() if is_small else turn(state, "large"):
        return await run_in_threadpool(answer)


@dataclass(frozen=True)
class Shortcut:
    """Answers the commonest request from memory: a few segments of the newest run, as JSON.

    Routing, validation and a thread would cost more than the answer. Anything else goes on to the route.
    """

    app: ASGIApp
    state: State

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_read = scope.get("path") == router.prefix and scope.get("method") == "GET"
        await ((is_read and self._answer(scope["query_string"])) or self.app)(scope, receive, send)

    def _answer(self, query: bytes) -> Response | None:
        given = parse_qs(query.decode("latin-1"), keep_blank_values=True)
        ids, name = given.pop("segment_id", []), given.pop("task", [None])[-1]
        held = None if given or not 0 < len(ids) <= FEW_IDS else self.state.run_at_hand(name)
        if not held or not all(map(held.is_encoded, ids)):
            return None
        headers = held.headers()
        return Response(held.json(held.find(ids), headers), media_type=MEDIA_TYPES["json"], headers=headers)


@router.post("", responses=FORECAST_REPLY, dependencies=[limited("computed")])
def computed_forecasts(state: Held, body: schemas.ForecastRequest | None = None) -> Response:
    """Computed now, by default from after the last reading, and optionally under a scenario. Nothing is stored."""
    from traffic_tfm.questions.what_if import what_if

    body = body or schemas.ForecastRequest()
    task = state.task(body.task)
    with state.outlook(task, state.project.time(body.origin, "origin")) as outlook:
        answer = what_if(outlook, _scenario(state, body.scenario), body.segment_id) if body.scenario else None
        run = answer.run if answer else outlook.forecast(body.segment_id)
    return reply(
        state,
        HeldRun(run, task),
        body,
        {"notes": answer.notes, "unseen_input": answer.unseen_input} if answer else None,
    )


def _scenario(state: State, given: schemas.Scenario) -> "Scenario":
    from traffic_tfm.questions.scenario import Scenario, Weather, Works

    def span(period: schemas.Period) -> tuple[pd.Timestamp | None, pd.Timestamp | None]:
        return state.project.time(period.start, "start"), state.project.time(period.end, "end")

    rates = given.weather
    weather = Weather(rates.rain_mm_per_h, rates.snow_cm_per_h, *span(rates)) if rates else None
    return Scenario(weather, tuple(given.holidays), tuple(Works(w.segment_id, w.impact, *span(w)) for w in given.works))


def places_of(state: State, held: HeldRun, query: schemas.ForecastQuery) -> list[int] | None:
    places = held.find(query.segment_id) if query.segment_id else None
    if not query.bbox:
        return places
    inside = [held.places[name] for name in state.network().within(query.bbox) if name in held.places]
    return inside if places is None else sorted(set(places) & set(inside))


def reply(state: State, held: HeldRun, query: schemas.ForecastQuery, more: dict[str, Any] | None = None) -> Response:
    places, headers = places_of(state, held, query), held.headers()
    if query.format == "json":
        content = held.json(places, headers, more)
    elif query.format == "geojson":
        content = outputs.to_geojson(held.rows(places), state.network().shapes)
    else:
        content = (outputs.to_csv if query.format == "csv" else outputs.to_parquet)(held.rows(places))
    return Response(content, media_type=MEDIA_TYPES[query.format], headers=headers)
