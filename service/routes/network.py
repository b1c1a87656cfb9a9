"""Segments and their readings."""

from typing import Annotated

import pandas as pd
from fastapi import APIRouter, Query, Response

from traffic_tfm import InputError, outputs

from .. import schemas
from ..state import Held, limited

MAX_READINGS = 1_000_000

router = APIRouter(prefix="/v1")


class GeoJSONResponse(Response):
    media_type = schemas.GEOJSON


@router.get(
    "/segments",
    response_class=GeoJSONResponse,
    responses={200: {"model": schemas.FeatureCollection}},
    dependencies=[limited("large")],
)
def segments(state: Held, query: Annotated[schemas.BoxQuery, Query()]) -> Response:
    """Every segment with its attributes. One without geometry has `null`."""
    network = state.network()
    if not query.bbox:
        return GeoJSONResponse(network.geojson)
    rows = network.attributes[network.attributes["segment_id"].isin(network.within(query.bbox))]
    return GeoJSONResponse(outputs.to_geojson(rows, network.shapes))


@router.get("/segments/{segment_id:path}", response_class=GeoJSONResponse, responses={200: {"model": schemas.Feature}})
def segment(state: Held, segment_id: str) -> Response:
    network = state.network()
    network.check([segment_id])
    row = network.attributes[network.attributes["segment_id"] == segment_id]
    return GeoJSONResponse(next(outputs.geojson_features(row, network.shapes)))


@router.get("/observations", responses={200: {"model": schemas.Observations}}, dependencies=[limited("large")])
def observations(state: Held, query: Annotated[schemas.ObservationQuery, Query()]) -> Response:
    """Readings as they now stand, by segment and time: by default, those of the newest day."""
    project, summary = state.project, state.store.readings.summary()
    state.network().check(query.segment_id)
    step = pd.Timedelta(seconds=project.config.step)
    end = project.time(query.end, "end") or (
        summary["last"].max() + step if len(summary) else pd.Timestamp(0, tz="UTC")
    )
    start = project.time(query.start, "start") or end - pd.Timedelta(days=1)
    if (end.timestamp() - start.timestamp()) / project.config.step * len(query.segment_id or summary) > MAX_READINGS:
        raise InputError(
            f"A reply is limited to {MAX_READINGS:,} readings. Narrow `start` and `end`, or name segments."
        )
    rows = (
        state.store.readings.of_segments(query.segment_id, start, end)
        .astype({"segment_id": "str"})
        .sort_values(["segment_id", "time"])
    )
    rows = rows.dropna(axis=1, how="all") if len(rows) else rows
    measures = rows.select_dtypes("float32").columns
    rows[measures] = rows[measures].astype(float).round(3)
    return Response(f'{{"observations":{outputs.to_json(rows)}}}', media_type="application/json")
