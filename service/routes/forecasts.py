"""Stored and computed forecasts."""

from contextlib import nullcontext
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from traffic_tfm import outputs

from .. import schemas
from ..encoded import EncodedRun
from ..state import SharedState, State, limited, turn

MEDIA_TYPES = {
    "json": "application/json",
    "geojson": schemas.GEOJSON,
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
FORECAST_REPLY: dict[int | str, dict[str, Any]] = {
    200: {"model": schemas.Forecasts, "content": {media: {} for media in MEDIA_TYPES.values()}}
}
QUERY_PARAMETERS = [
    {"name": name, "in": "query", "required": False, "description": schema.get("description", ""), "schema": schema}
    for name, schema in schemas.ForecastQuery.model_json_schema()["properties"].items()
]
FEW_IDS = 100

router = APIRouter(prefix="/v1/forecasts")


def _parsed_query(request: Request) -> schemas.ForecastQuery:
    """FastAPI's own reading of a model from the query takes longer than all the rest of this route."""
    given = {**request.query_params, "segment_id": request.query_params.getlist("segment_id")}
    try:
        return schemas.ForecastQuery.model_validate(given)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


@router.get("", responses=FORECAST_REPLY, openapi_extra={"parameters": QUERY_PARAMETERS})
async def stored_forecasts(request: Request) -> Response:
    """The newest stored run, or the one for `origin`."""
    state: State = request.app.state.shared
    query = _parsed_query(request)
    task = state.task(query.task)
    is_small = 0 < len(query.segment_id) <= FEW_IDS and query.origin is None
    encoded = state.run_at_hand(task) if is_small and query.format == "json" and not query.bbox else None
    if encoded and all(map(encoded.is_encoded, query.segment_id)):
        return reply(state, encoded, query)  # a thread would cost more than the answer
    with nullcontext() if is_small else turn(state, "large"):
        return await run_in_threadpool(lambda: reply(state, state.run(task, query.origin), query))


@router.post("", responses=FORECAST_REPLY, dependencies=[limited("computed")])
def computed_forecasts(state: SharedState, body: schemas.ForecastRequest | None = None) -> Response:
    """Computed now, by default from after the last reading, and optionally under a scenario. Nothing is stored."""
    body = body or schemas.ForecastRequest()
    task, origin = state.task(body.task), state.project.time(body.origin, "origin")
    if not body.scenario:
        return reply(state, EncodedRun(state.live.compute(task, origin, body.segment_id), task), body)
    from traffic_tfm import Scenario  # this imports torch, which stored forecasts do without

    scenario = Scenario.parse(body.scenario.model_dump(), state.project.config.timezone)
    answer = state.live.what_if(task, origin, scenario, body.segment_id)
    return reply(
        state, EncodedRun(answer.run, task), body, {"notes": answer.notes, "unseen_input": answer.unseen_input}
    )


def places_of(state: State, encoded: EncodedRun, query: schemas.ForecastQuery) -> list[int] | None:
    places = encoded.find(query.segment_id) if query.segment_id else None
    if not query.bbox:
        return places
    inside = [encoded.places[name] for name in state.segments().within(query.bbox) if name in encoded.places]
    return inside if places is None else sorted(set(places) & set(inside))


def reply(
    state: State, encoded: EncodedRun, query: schemas.ForecastQuery, more: dict[str, Any] | None = None
) -> Response:
    places, headers = places_of(state, encoded, query), encoded.headers()
    if query.format == "json":
        content = encoded.json(places, headers, more)
    elif query.format == "geojson":
        content = outputs.to_geojson(encoded.rows(places), state.segments().shapes)
    else:
        content = (outputs.to_csv if query.format == "csv" else outputs.to_parquet)(encoded.rows(places))
    return Response(content, media_type=MEDIA_TYPES[query.format], headers=headers)
