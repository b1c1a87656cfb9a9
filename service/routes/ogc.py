"""OGC API - Features, part 1: segments, and each task's newest run, for QGIS and GDAL."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import quote

import numpy as np
import pandas as pd
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from traffic_tfm import InputError, NotFoundError, clock, outputs
from traffic_tfm.task import Task

from ..schemas import GEOJSON, Origin, Strict
from ..state import SharedState, State, limited

JSON = "application/json"
OPENAPI = "application/vnd.oai.openapi+json;version=3.0"
CRS84 = "http://www.opengis.net/def/crs/OGC/1.3/CRS84"
CONFORMS = [f"http://www.opengis.net/spec/ogcapi-features-1/1.0/conf/{part}" for part in ("core", "geojson")]
OPEN_END = r"|\.\.|(0000|9999)-.*"  # QGIS sends those years
PAGE, MAX_PAGE = 1000, 10_000

router = APIRouter(prefix="/ogc")


class ItemsQuery(Strict):
    bbox: str | None = Field(default=None, description="west,south,east,north in degrees")
    datetime: str | None = Field(default=None, description="An instant, or start/end with `..` for an open end.")
    limit: int = Field(default=PAGE, ge=1, description=f"More than {MAX_PAGE:,} counts as that.")
    offset: int = Field(default=0, ge=0, le=2**40)
    origin: Origin = None
    f: Literal["json", "geojson"] = "json"


def _link(request: Request, path: str, rel: str, media: str = JSON) -> dict[str, str]:
    return {"href": f"{request.base_url}ogc{path}", "rel": rel, "type": media}


def _within(state: State, bbox: str) -> list[str]:
    """The standard also allows heights and a box across 180 degrees, and clients send boxes past the map's edge."""
    try:
        numbers = np.array(bbox.split(","), float)
        (west, south), (east, north) = numbers.reshape(2, -1)[:, :2]
    except ValueError:
        numbers = np.array([])
    if len(numbers) not in (4, 6) or not np.isfinite(numbers).all() or south > north:
        raise InputError("`bbox` is west,south,east,north in degrees.")
    parts = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    network = state.segments()
    inside = [name for left, right in parts for name in network.within(f"{left},{south},{right},{north}")]
    return [*inside, *network.frame["segment_id"][network.frame.geometry.isna()]]  # as the standard demands


def _tasks(state: State) -> dict[str, Task | None]:
    first, *others = state.project.config.select_tasks()
    return {"segments": None, "forecasts": first} | {f"forecasts-{task.name}": task for task in others}


def _task(state: State, collection: str) -> Task | None:
    tasks = _tasks(state)
    if collection not in tasks:
        raise NotFoundError(f"There is no collection {collection!r}. Choose from: {', '.join(tasks)}.")
    return tasks[collection]


@router.get("/", include_in_schema=False)
@router.get("")
def landing(request: Request) -> dict[str, Any]:
    """The address to give QGIS or GDAL."""
    links = [("", "self"), ("/api", "service-desc", OPENAPI), ("/conformance", "conformance"), ("/collections", "data")]
    return {"title": "traffic-tfm", "links": [_link(request, *link) for link in links]}


@router.get("/api", include_in_schema=False)
def description(request: Request) -> Response:
    """Clients read the largest page from here. They expect OpenAPI 3.0, and the whole API's description is 3.1."""
    kinds = {
        "limit": {"type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": PAGE},
        "offset": {"type": "integer"},
        "bbox": {"type": "array", "minItems": 4, "maxItems": 6, "items": {"type": "number"}},
    }
    kinds |= {name: {"type": "string"} for name in ("datetime", "origin", "f")}
    form = {"in": "query", "style": "form", "explode": False}
    parameters = {name: {"name": name, **form, "schema": schema} for name, schema in kinds.items()}
    collection_id = {"name": "collectionId", "in": "path", "required": True, "schema": {"type": "string"}}
    items = {
        "parameters": [collection_id, *({"$ref": f"#/components/parameters/{name}"} for name in kinds)],
        "responses": {"200": {"description": "Features."}},
    }
    content = {
        "openapi": "3.0.3",
        "info": {"title": "traffic-tfm features", "version": "1"},
        "servers": [{"url": f"{request.base_url}ogc"}],
        "paths": {"/collections/{collectionId}/items": {"get": items}},
        "components": {"parameters": parameters},
    }
    return JSONResponse(content, media_type=OPENAPI)


@router.get("/conformance")
def conformance() -> dict[str, list[str]]:
    return {"conformsTo": CONFORMS}


@router.get("/collections")
def collections(request: Request, state: SharedState) -> dict[str, Any]:
    """`segments`, `forecasts` for the first task, and `forecasts-NAME` for each other."""
    return {
        "collections": [collection(request, state, name) for name in _tasks(state)],
        "links": [_link(request, "/collections", "self")],
    }


@router.get("/collections/{name}")
def collection(request: Request, state: SharedState, name: str) -> dict[str, Any]:
    task = _task(state, name)
    bounds = state.segments().frame.total_bounds
    extent: dict[str, Any] = {}
    if np.isfinite(bounds).all():
        extent["spatial"] = {"bbox": [bounds.tolist()], "crs": CRS84}
    run = state.live.run_info(task) if task else None
    if task and run:
        end = run.origin + pd.Timedelta(seconds=task.horizon_s)
        extent["temporal"] = {"interval": [[run.origin.isoformat(), end.isoformat()]]}
    links = [
        _link(request, f"/collections/{name}", "self"),
        _link(request, f"/collections/{name}/items", "items", GEOJSON),
    ]
    return {
        "id": name,
        "title": f"Forecast: {task.name}" if task else "Segments",
        "itemType": "feature",
        "crs": [CRS84],
        "extent": extent,
        "links": links,
    }


@dataclass(frozen=True)
class _Layer:
    state: State
    task: Task | None
    rows: pd.DataFrame
    origin: pd.Timestamp | None = None
    stale: bool = False

    @classmethod
    def of(cls, state: State, name: str, origin: str | None = None) -> "_Layer":
        task = _task(state, name)
        if not task:
            return cls(state, None, state.segments().attributes)
        encoded = state.run(task, origin)
        return cls(state, task, encoded.table, encoded.run.info.origin, encoded.run.info.is_stale(task.step_s))

    def during(self, text: str) -> "pd.Series[bool]":
        ends = text.split("/")
        if len(ends) > 2:
            raise InputError("`datetime` is an instant, or start/end.")
        first, last = (
            None if re.fullmatch(OPEN_END, end) else self.state.project.time(end.upper(), "datetime")
            for end in (ends[0], ends[-1])
        )
        if first and last and first > last:
            raise InputError("`datetime` starts after it ends.")
        kept = pd.Series(True, self.rows.index)
        if self.task and first:
            kept &= self.rows["time_end"] > first
        if self.task and last:
            kept &= self.rows["time"] <= last
        return kept

    def features(self, rows: pd.DataFrame) -> list[str]:
        ids = rows["segment_id"]
        if self.task:
            ids = ids + "@" + rows["time"].dt.as_unit("s").astype("int64").astype("str")
            rows = rows.assign(stale=self.stale)
        encoded = outputs.geojson_features(rows, self.state.segments().shapes)
        pairs = zip(ids.tolist(), encoded, strict=False)
        return [f'{{"id":{json.dumps(name)},{feature[1:]}' for name, feature in pairs]


@router.get("/collections/{name}/items", dependencies=[limited("large")])
def items(request: Request, state: SharedState, name: str, query: Annotated[ItemsQuery, Query()]) -> Response:
    """A page of features. The `next` link stays with one run, even if a newer one lands meanwhile."""
    layer = _Layer.of(state, name, query.origin)
    limit = min(query.limit, MAX_PAGE)
    rows = layer.rows[layer.during(query.datetime)] if query.datetime else layer.rows
    rows = rows[rows["segment_id"].isin(_within(state, query.bbox))] if query.bbox else rows
    features = layer.features(rows[query.offset : query.offset + limit])
    links = [{"href": str(request.url), "rel": "self", "type": GEOJSON}]
    if query.offset + limit < len(rows):
        same_run = {"origin": f"{layer.origin:%Y-%m-%dT%H:%M:%SZ}"} if layer.origin else {}
        following = request.url.include_query_params(offset=query.offset + limit, **same_run)
        links.append({"href": str(following), "rel": "next", "type": GEOJSON})
    head = {
        "type": "FeatureCollection",
        "numberMatched": len(rows),
        "numberReturned": len(features),
        "timeStamp": f"{clock.now():%Y-%m-%dT%H:%M:%SZ}",
        "links": links,
    }
    return Response(f'{json.dumps(head)[:-1]},"features":[{",".join(features)}]}}', media_type=GEOJSON)


@router.get("/collections/{name}/items/{feature_id:path}")
def item(request: Request, state: SharedState, name: str, feature_id: str) -> Response:
    layer = _Layer.of(state, name)
    segment_id = feature_id.rpartition("@")[0] if layer.task else feature_id
    rows = layer.rows[layer.rows["segment_id"] == segment_id]
    for feature in map(json.loads, layer.features(rows)):
        if feature["id"] == feature_id:
            path = f"/collections/{name}"
            links = [
                _link(request, f"{path}/items/{quote(feature_id, safe='')}", "self", GEOJSON),
                _link(request, path, "collection"),
            ]
            return JSONResponse(feature | {"links": links}, media_type=GEOJSON)
    raise NotFoundError(f"Collection {name} has no feature {feature_id!r}.")
