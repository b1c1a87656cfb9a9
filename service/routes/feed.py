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


def _openapi_body(row: type[BaseModel]) -> dict[str, Any]:
    """Describes the body for OpenAPI only. Rows are checked one by one, by the readers that check files."""
    content = {
        "application/json": {"schema": {"type": "array", "items": row.model_json_schema()}},
        "text/csv": {"schema": {"type": "string"}},
    }
    return {"requestBody": {"required": True, "content": content}}


@router.post("/observations", openapi_extra=_openapi_body(schemas.Observation))
def post_observations(
    state: SharedState,
    body: Annotated[PostedBody, Depends(_posted_body)],
    layout: Annotated[
        int | None, Query(description="Read as the files of this [[observations]] block, from 1.")
    ] = None,
    confirm: Annotated[bool, Query(description="Store a batch that was refused with a request to confirm it.")] = False,
) -> Receipt:
    """Stores readings. When the reply comes they are durable, and a retry adds nothing twice."""
    return state.live.post_readings(body, layout, confirm)


@router.post("/events", openapi_extra=_openapi_body(schemas.Event))
def post_events(state: SharedState, body: Annotated[PostedBody, Depends(_posted_body)]) -> Receipt:
    """Stores roadworks, closures and other events: rows, GeoJSON or a WZDx feed.

    An `event_id` that comes again replaces its event. When the reply comes, the stored forecast has the change.
    """
    return state.live.post_events(body)
