"""The map page, and the replies that are shaped for it alone. They may change with the page."""

import zlib
from pathlib import Path
from typing import Annotated

import jinja2
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from traffic_tfm import outputs

from ..advice_schemas import SegmentQuery
from ..state import SharedState, limited

STATIC = Path(__file__).parents[1] / "static"
POLICY = (
    "default-src 'self'; img-src 'self' data: blob:{0}; connect-src 'self'{0}; worker-src 'self' blob:; base-uri 'none'"
)

pages = APIRouter(include_in_schema=False)
router = APIRouter(prefix="/map", include_in_schema=False)


@pages.get("/")
def home(state: SharedState) -> Response:
    # A basemap's style may name further hosts for its tiles.
    policy = POLICY.format(" https: http:" if state.project.config.map.basemap else "")
    return FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": policy, "Cache-Control": "no-cache"})


@pages.get("/docs")
def docs(request: Request, state: SharedState) -> HTMLResponse:
    """FastAPI's own page loads scripts from a CDN, and nothing here leaves the machine."""
    template = jinja2.Template(STATIC.with_name("docs.html").read_text("utf-8"), autoescape=True)
    description = None if request.app.state.access.is_public else state.project.config.description
    return HTMLResponse(template.render(api=request.app.openapi(), description=description))


@router.get("/project")
def project(state: SharedState) -> dict[str, object]:
    config = state.project.config
    return {
        "name": state.project.folder.name,
        "description": config.description,
        "timezone": config.timezone,
        "tasks": [task.name for task in config.tasks],
        "basemap": config.map.basemap,
        "drive_on": config.map.drive_on,
        "attribution": config.map.attribution,
        "open_meteo": bool(config.open_meteo),
    }


@router.get("/run", dependencies=[limited("large")])
def run(state: SharedState, task: str | None = None, brief: bool = False) -> Response:
    """Every segment and step at once, so that the slider needs no further request. `brief` only tells if it changed."""
    encoded = state.run(state.task(task))
    fields = b'"closed_rows":%d' % zlib.crc32(encoded.run.closed.to_numpy().data)
    if not brief:
        fields += b"," + encoded.columns
    return Response(encoded.json_with(fields, encoded.headers()), media_type="application/json")


@router.get("/context", dependencies=[limited("computed")])
def context(state: SharedState, query: Annotated[SegmentQuery, Query()]) -> Response:
    rows = state.live.chart(state.task(query.task), state.project.time(query.origin, "origin"), query.segment_id)
    return Response(outputs.to_json(rows), media_type="application/json")
