"""Models, live accuracy, probes and Prometheus."""

import json
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from traffic_tfm.task import UNSTATED, format_duration

from .. import schemas
from ..problems import PROBLEM, problem
from ..state import SharedState, limited

router, probes = APIRouter(), APIRouter()


@router.get("/v1/models")
def models(state: SharedState) -> list[schemas.ServingModel]:
    """What serves each task. It answers from local files, also while MLflow is down."""
    config = state.project.config
    served = []
    for task in config.select_tasks():
        card = state.live.model_card(task)
        served.append(
            schemas.ServingModel(
                task=task.name,
                measure=task.measure,
                unit=config.unit(task.measure) or UNSTATED,
                step=format_duration(task.step_s),
                horizon=format_duration(task.horizon_s),
                model_version=card.get("version"),
                is_baseline=bool(card) and not card["version"].isdigit(),
                train_end=card.get("lineage", {}).get("train_end"),
                validation_end=card.get("lineage", {}).get("validation_end"),
            )
        )
    return served


@router.get("/v1/accuracy", dependencies=[limited("large")])
def accuracy(state: SharedState, query: Annotated[schemas.AccuracyQuery, Query()]) -> schemas.LiveAccuracy:
    """How the stored forecasts have done against their readings, with the feed's age and the jobs' health."""
    task = state.task(query.task)
    state.segments().check(query.segment_id)
    live = state.project.accuracy(task.name, days=query.days)
    status = state.project.status().loc[task.name]
    segments = live.by("segment_id").sort_values("skill")
    shown = segments[segments["segment_id"].isin(query.segment_id)] if query.segment_id else segments.head(query.limit)
    tables = {
        "by_lead": live.by("lead"),
        "by_day": live.by("day", "model_version"),
        "by_segment": shown,
        "overall": live.by(),
        "jobs": state.project.jobs().reset_index(),
    }
    parts = {name: json.loads(table.to_json(orient="records", date_format="iso")) for name, table in tables.items()}
    parts["overall"] = parts["overall"][0] if parts["overall"] else None
    parts |= {"task": task.name, "since": live.since, "feed_age_s": status["feed_age_s"]}
    return schemas.LiveAccuracy.model_validate(parts)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@probes.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is running."""
    return {"status": "ok"}


@probes.get("/readyz", responses={503: PROBLEM})
def readyz(state: SharedState) -> Response:
    """Every task has a model or a stored run to serve."""
    if all(state.live.model_card(task) or state.live.run_info(task) for task in state.project.config.select_tasks()):
        return JSONResponse({"status": "ready"})
    return problem(503, "A task has no model yet. Run `traffic-tfm train`.")
