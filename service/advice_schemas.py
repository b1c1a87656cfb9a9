"""The shapes of explanations, alerts and routes."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from .schemas import MAX_IDS, BoxQuery, Origin, RunHeader, Strict, TaskName


class SegmentQuery(Strict):
    segment_id: str
    task: TaskName = None
    origin: Origin = None


class Attention(BaseModel):
    note: str
    history: dict[str, float]
    segments: dict[str, float] = Field(description="The largest weights, the segment's own among them.")


class Explanation(BaseModel):
    segment_id: str
    task: str
    unit: str
    model_version: str
    origin: datetime
    times: list[datetime]
    forecast: list[float]
    degraded: list[str]
    effects: dict[str, list[float]] = Field(description="By input and time: the forecast less the forecast without it.")
    never_seen: list[str] = Field(description="Inputs that training never showed; the model cannot tell their effect.")
    is_outdated: bool = Field(description="The stored forecast differs from `forecast`, and could not be made again.")
    attention: Attention


class AlertQuery(BoxQuery):
    task: TaskName = None
    probability: float = Field(default=0.5, gt=0, le=1, description="The least at which an alert is raised.")


class Alert(BaseModel):
    segment_id: str
    kind: Literal["congested", "below_usual", "above_usual", "closed"]
    start: datetime = Field(description="The first step that reaches the probability asked for.")
    peak: datetime = Field(description="The most likely step, which the other fields describe.")
    probability: float
    forecast: float
    usual: float
    limit: float | None
    degraded: str
    bad_feed: bool = Field(description="Its sensor is late, silent or at a new level. Such alerts come last.")


class Outlier(BaseModel):
    segment_id: str
    time: datetime
    reading: float
    q05: float
    q50: float
    q95: float
    origin: datetime
    degraded: str


class Alerts(RunHeader):
    alerts: list[Alert]
    outside_interval: list[Outlier] = Field(description="The furthest first. By chance alone, a tenth of readings are.")


class RouteRequest(Strict):
    task: TaskName = None
    start: tuple[float, float] | None = Field(
        default=None, description="Longitude, latitude.", examples=[[9.99, 52.59]]
    )
    end: tuple[float, float] | None = Field(default=None, examples=[[10.01, 52.61]])
    segment_ids: list[str] = Field(
        default=[], max_length=MAX_IDS, description="In driving order, in place of the points."
    )
    avoid: list[str] = Field(default=[], max_length=MAX_IDS, description="Segments to keep off, between the points.")
    departure: str | None = Field(default=None, description="By default now, or the origin of a run that is over.")


class Leg(BaseModel):
    segment_id: str
    enters: datetime
    seconds: float
    length_m: float
    degraded: str
    bad_feed: bool


class Route(RunHeader):
    departure: datetime
    arrival: datetime
    travel_time_s: float
    travel_time_q10_s: float
    travel_time_q90_s: float
    length_m: float
    bad_feed_share: float = Field(description="Of the travel time, on segments whose sensor is faulty or late.")
    legs: list[Leg]
    geometry: dict[str, Any]
