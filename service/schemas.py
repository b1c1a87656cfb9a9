"""The shapes of requests and replies, as OpenAPI describes them."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

MAX_IDS = 10_000
GEOJSON = "application/geo+json"


def _checked_bbox(text: str) -> str:
    west, south, east, north = parse_bbox(text)
    if not (-180 <= west <= east <= 180 and -90 <= south <= north <= 90):
        raise ValueError("write west,south,east,north in degrees")
    return text


def parse_bbox(text: str) -> tuple[float, float, float, float]:
    try:
        west, south, east, north = map(float, text.split(","))
    except ValueError:
        raise ValueError("write four numbers: west,south,east,north") from None
    return west, south, east, north


Bbox = Annotated[str, AfterValidator(_checked_bbox)]
TaskName = Annotated[str | None, Field(description="By default the project's first.")]
Origin = Annotated[str | None, Field(description="ISO 8601; local time without an offset. By default the newest.")]


class Strict(BaseModel):
    """A misspelt field is refused, so that it cannot pass as "everything"."""

    model_config = ConfigDict(extra="forbid")


class BoxQuery(Strict):
    bbox: Bbox | None = Field(
        default=None, description="west,south,east,north in degrees", examples=["9.99,52.59,10.01,52.61"]
    )


class ForecastQuery(BoxQuery):
    task: TaskName = None
    segment_id: list[str] = Field(default=[], max_length=MAX_IDS, description="By default all. May repeat.")
    origin: Origin = None
    format: Literal["json", "geojson", "csv", "parquet"] = "json"


class Period(Strict):
    start: str | None = Field(default=None, description="By default the origin.")
    end: str | None = Field(default=None, description="By default the end of the horizon.")


class Weather(Period):
    rain_mm_per_h: float | None = None
    snow_cm_per_h: float | None = None


class Works(Period):
    segment_id: str
    impact: float = Field(default=0.5, description="The share of the road taken; 1 closes it.")


class OwnEvent(Period):
    kind: str = Field(description="One that the project's events have.", examples=["match"])
    size: float | None = Field(default=None, description="By default the median of its kind.")
    segment_id: str | None = Field(default=None, description="Without this or a point, it is the whole network.")
    longitude: float | None = None
    latitude: float | None = None
    reach_m: float | None = Field(default=None, description="By default 2,000 around a point.")


class Input(Period):
    name: str = Field(description="One of the project's own columns, or `temperature`.")
    value: float


class Scenario(Strict):
    weather: Weather | None = None
    holidays: list[date] = Field(default=[], max_length=15, description="Local days to treat as holidays.")
    works: list[Works] = Field(default=[], max_length=200)
    events: list[OwnEvent] = Field(default=[], max_length=50)
    inputs: list[Input] = Field(default=[], max_length=200)


class ForecastRequest(ForecastQuery):
    scenario: Scenario | None = Field(default=None, description="Adds `unchanged_q50` and `difference` to the rows.")
    segment_id: Annotated[list[str], BeforeValidator(lambda ids: [ids] if isinstance(ids, str) else ids)] = Field(
        default=[], max_length=MAX_IDS, description="By default all."
    )


class ObservationQuery(Strict):
    segment_id: list[str] = Field(default=[], max_length=1000, description="By default all. May repeat.")
    start: str | None = Field(default=None, description="By default a day before `end`.")
    end: str | None = Field(default=None, description="Exclusive. By default after the newest reading.")


class AccuracyQuery(Strict):
    task: TaskName = None
    days: int = Field(default=7, ge=1, le=3660, description="UTC days, up to the newest with scores.")
    segment_id: list[str] = Field(default=[], max_length=MAX_IDS, description="By default those with the least skill.")
    limit: int = Field(default=100, ge=0, le=1_000_000, description="How many of those.")


class Observation(BaseModel):
    segment_id: str
    time: datetime = Field(description="The start of the interval; local time without an offset.")
    volume: float | None = None
    speed: float | None = None
    occupancy: float | None = None
    travel_time: float | None = None


class Observations(BaseModel):
    observations: list[Observation]


class Event(BaseModel):
    event_id: str | None = None
    segment_id: str | None = Field(default=None, description="`*` is the whole network, for an event with a kind.")
    start: datetime
    end: datetime | None
    impact: float | str | None = Field(
        default=None, description="The share of the road taken, or a word such as `closed`."
    )
    announced: datetime | None = Field(default=None, description="By default, when it arrives.")
    kind: str | None = Field(default=None, description="Such as `match`. By default, roadworks.")
    size: float | None = Field(default=None, description="Such as the attendance. 0 cancels an event that has a kind.")
    longitude: float | None = None
    latitude: float | None = None
    reach_m: float | None = Field(default=None, description="How far from its place it counts.")


class Score(BaseModel):
    scored: int
    mae: float
    rmse: float
    pinball: float
    coverage_80: float
    coverage_90: float
    weekly_profile_mae: float
    skill: float | None = Field(description="The share by which the MAE is below the weekly profile's.")


class LeadScore(Score):
    lead: int = Field(description="1 is the step that starts at the origin.")


class DayScore(Score):
    day: datetime
    model_version: str


class SegmentScore(Score):
    segment_id: str


class JobHealth(BaseModel):
    job: str
    ended: datetime
    last_success: datetime | None
    failures: int = Field(description="Since the last success.")


class LiveAccuracy(BaseModel):
    task: str
    since: datetime
    feed_age_s: float | None
    overall: Score | None = Field(description="Null until a stored forecast has met its readings.")
    by_lead: list[LeadScore]
    by_day: list[DayScore]
    by_segment: list[SegmentScore]
    jobs: list[JobHealth]


class ForecastRow(BaseModel):
    segment_id: str
    origin: datetime
    time: datetime = Field(description="The start of the interval, in UTC.")
    measure: str
    q05: float
    q10: float
    q50: float
    q90: float
    q95: float
    unit: str
    task: str
    model_version: str
    degraded: str = Field(description="Empty, or reasons joined by commas. `closed` marks a known closure.")
    unchanged_q50: float | None = Field(default=None, description="With a scenario.")
    difference: float | None = Field(default=None, description="With a scenario; null where the model cannot tell.")


class RunHeader(BaseModel):
    task: str
    measure: str
    unit: str
    model_version: str
    origin: datetime
    created: datetime
    readings_until: datetime
    age_s: int = Field(description="Seconds, by the clock, since the newest reading that the forecast saw.")
    stale: bool = Field(description="Whether that is more than three steps.")


class Forecasts(RunHeader):
    forecasts: list[ForecastRow]
    notes: list[str] = Field(default=[], description="With a scenario: where it leaves what training showed.")
    unseen_input: bool = Field(default=False, description="With a scenario: training never showed one of its inputs.")


class Feature(BaseModel):
    type: Literal["Feature"]
    geometry: dict[str, Any] | None
    properties: dict[str, Any]


class FeatureCollection(BaseModel):
    type: Literal["FeatureCollection"]
    features: list[Feature]


class ServingModel(BaseModel):
    task: str
    measure: str
    unit: str
    step: str
    horizon: str
    model_version: str | None = Field(
        description="A version in the registry, a baseline's name, or null before training."
    )
    is_baseline: bool
    train_end: datetime | None
    validation_end: datetime | None
