"""Live input."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from traffic_tfm import PostedBody, Receipt

from .. import schemas
from ..state import SharedState, limited

router = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer(auto_error=False)), limited("write")])


async def _posted_body(
    request: Request,
    idempotency_key: Annotated[
        str | None, Header(max_length=255, description="A repeat with the same key changes nothing.")
    ] = None,
) -> PostedBody:
    media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media not in ("application/json", schemas.GEOJSON, "text/csv"):
        raise HTTPException(415, "Send Content-Type: application/json or text/csv.")
    return PostedBody(await request.body(), ".csv" if media == "text/csv" else ".json", idempotency_key)


def _body(row: type[BaseModel]) -> dict[str, Any]:
    """For the description only: rows are checked one by one, by the readers that check files."""
    kinds = {"application/json": {"type": "array", "items": row.model_json_schema()}, "text/csv": {"type": "string"}}
    return {
        "requestBody": {"required": True, "content": {media: {"schema": schema} for media, schema in kinds.items()}}
    }


@router.post("/observations", openapi_extra=_body(schemas.Observation))
def post_observations(
    state: SharedState,
    body: Annotated[PostedBody, Depends(_posted_body)],
    layout: Annotated[
        int | None, Query(description="Read as the files of this [[observations]] block, from 1.")
    ] = None,
) -> Receipt:
    """Stores readings. When the reply comes they are durable, and a retry adds nothing twice."""
    return state.live.post_readings(body, layout)


@router.post("/events", openapi_extra=_body(schemas.Event))
def post_events(state: SharedState, body: Annotated[PostedBody, Depends(_posted_body)]) -> Receipt:
    """Stores roadworks and closures: rows, GeoJSON or a WZDx feed.

    An `event_id` that comes again replaces its event.
    """
    return state.live.post_events(body)
