"""Segments and their readings."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from traffic_tfm import outputs

from .. import schemas
from ..state import SharedState, limited

router = APIRouter(prefix="/v1")


class GeoJSONResponse(Response):
    media_type = schemas.GEOJSON


@router.get(
    "/segments",
    response_class=GeoJSONResponse,
    responses={200: {"model": schemas.FeatureCollection}},
    dependencies=[limited("large")],
)
def segments(state: SharedState, query: Annotated[schemas.BoxQuery, Query()]) -> Response:
    """Every segment with its attributes. One without geometry has `null`."""
    network = state.segments()
    if not query.bbox:
        return GeoJSONResponse(network.geojson)
    rows = network.attributes[network.attributes["segment_id"].isin(network.within(query.bbox))]
    return GeoJSONResponse(outputs.to_geojson(rows, network.shapes))


@router.get("/segments/{segment_id:path}", response_class=GeoJSONResponse, responses={200: {"model": schemas.Feature}})
def segment(state: SharedState, segment_id: str) -> Response:
    network = state.segments()
    network.check([segment_id])
    row = network.attributes[network.attributes["segment_id"] == segment_id]
    return GeoJSONResponse(next(outputs.geojson_features(row, network.shapes)))


@router.get("/observations", responses={200: {"model": schemas.Observations}}, dependencies=[limited("large")])
def observations(state: SharedState, query: Annotated[schemas.ObservationQuery, Query()]) -> Response:
    """Readings as they now stand, by segment and time: by default, those of the newest day."""
    state.segments().check(query.segment_id)
    start, end = state.project.time(query.start, "start"), state.project.time(query.end, "end")
    rows = state.live.readings(query.segment_id, start, end)
    rows = rows.dropna(axis=1, how="all") if len(rows) else rows
    measures = rows.select_dtypes("float32").columns
    rows[measures] = rows[measures].astype(float).round(3)
    return Response(f'{{"observations":{outputs.to_json(rows)}}}', media_type="application/json")
