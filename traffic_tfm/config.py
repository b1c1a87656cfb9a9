"""traffic.toml as typed settings."""

import codecs
import json
import re
import tomllib
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from traffic_tfm.errors import InputError, NotFoundError, suggest
from traffic_tfm.presets import PRESETS
from traffic_tfm.task import (
    DAY_S,
    MAX_HORIZON_S,
    MAX_HORIZON_STEPS,
    MEASURES,
    Measure,
    Task,
    check_step,
    parse_duration,
)

CONFIG_NAME = "traffic.toml"
TO_DECIDE = "# TO DECIDE:"
OWN_FOLDERS = ("store", "models", "mlflow", "reports", "cache")
SPELLING_SETTINGS = ("encoding", "separator", "time_format")  # how a file is written, not what it says
DAILY_TOTALS = "Daily totals are not read: a forecast needs readings by the hour or finer. Export those instead."

T = TypeVar("T")


def check_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        close = get_close_matches(name, sorted(zoneinfo.available_timezones()), n=1, cutoff=0.7)
        hint = f"Did you mean {close[0]!r}?" if close else "Use a name such as Europe/Berlin or America/Chicago."
        raise InputError(f"{name!r} is not a time zone. {hint}") from None
    return name


def _parse_step(text: str) -> int:
    seconds = parse_duration(text)
    if seconds >= DAY_S:
        raise InputError(DAILY_TOTALS)
    check_step(seconds)
    return seconds


def _check_encoding(name: str) -> str:
    with suppress(LookupError):
        codecs.lookup(name)
        return name
    raise ValueError(f'{name!r} is not an encoding. Use a name such as "utf-8", "cp1252" or "shift_jis".')


def _check_time_format(time_format: str) -> str:
    """A format must give back the day and the hour of a time that was written in it."""
    evening = datetime(2025, 3, 31, 20, tzinfo=UTC)
    with suppress(ValueError, re.error):
        parsed = datetime.strptime(evening.strftime(time_format), time_format)
        if parsed.date() == evening.date() and parsed.hour in (0, evening.hour):
            return time_format
    raise ValueError(f'{time_format!r} does not describe a whole stamp. Write it like "%d/%m/%Y %H:%M".')


def _as_validator(check: Callable[[Any], T]) -> Callable[[Any], T]:
    """Turns an InputError into a ValueError, the only kind to which pydantic adds the setting's name."""

    def checked(value: Any) -> T:
        try:
            return check(value)
        except InputError as error:
            raise ValueError(str(error)) from None

    return checked


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _to_last_ids(renamed: dict[str, str]) -> dict[str, str]:
    """Follows a sensor that was replaced several times to its last id."""
    last_ids = {}
    for first in renamed:
        line = [first]
        while line[-1] in renamed:
            if renamed[line[-1]] in line:
                raise ValueError(f"{first!r} leads back to itself. Give each old id its newer one.")
            line.append(renamed[line[-1]])
        last_ids[first] = line[-1]
    return last_ids


OneOrMore = Annotated[list[T], BeforeValidator(_as_list)]
Names = OneOrMore[str]
Zone = Annotated[str, AfterValidator(_as_validator(check_zone))]
Seconds = Annotated[int, BeforeValidator(_as_validator(parse_duration))]
Step = Annotated[int, BeforeValidator(_as_validator(_parse_step))]
SafeName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]  # for folders and registered models
Url = Annotated[str, Field(pattern=r"^https?://(\S*@)?([^/:\s]+|\[[\da-fA-F:]+\])(:\d{1,5})?([/?]\S*)?$")]
DayKind = Literal["holiday", "school", "special", "working"]
DateOrder = Literal["day-first", "month-first", "year-first"]


def date_order_of(time_format: str | None) -> DateOrder | None:
    """The order that a format gives to dates such as 03/04/25. It is None if the format has no such dates."""
    fields = re.findall("%([Yymd])", time_format or "")
    orders: dict[str, DateOrder] = {"d": "day-first", "m": "month-first", "y": "year-first"}
    return orders.get(fields[0]) if "m" in fields else None


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_names_only(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in given:
            if name not in cls.model_fields and name in Config.model_fields:
                raise ValueError(f"{name!r} belongs at the top of the file. Move it above the first [section].")
            if name not in cls.model_fields:
                raise ValueError(f"there is no setting {name!r}. {suggest(name, cls.model_fields)}")
        return given


class Source(Settings):
    """Files that share a layout. Column names match whatever their case, accents and punctuation."""

    paths: Names = []
    exclude: Names = []  # names of files, or patterns
    url: Url | None = None
    token_variable: str | None = None  # the environment variable with the URL's bearer token
    sheet: str | None = None
    header: list[str] = []
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    separator: Annotated[str, Field(pattern=r"^[\t !#-~]$")] | None = None  # one ASCII character, and no quote
    time_format: Annotated[str, AfterValidator(_check_time_format)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    timezone: Zone | None = None
    missing: Names = []

    @model_validator(mode="after")
    def _one_date_order(self) -> Self:
        order = date_order_of(self.time_format)
        if order and self.date_order not in (None, order):
            raise ValueError(f"`time_format` is {order}, but `date_order` is {self.date_order}. Make them agree.")
        return self

    @property
    def codec(self) -> str:
        """Python's name for the encoding. For UTF-8 it is the codec that skips the mark which Windows puts first."""
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name


class Quality(Settings):
    column: str
    minimum: float | None = None
    accept: Names = []
    reject: Names = []


class Status(Settings):
    column: str
    closed: Names


class Units(Settings):
    volume: Literal["vehicles", "vehicles/h"] | None = None
    speed: Literal["km/h", "mph", "m/s"] | None = None
    occupancy: Literal["%", "fraction"] | None = None
    travel_time: Literal["s", "min"] | None = None


class ObservationSource(Source):
    preset: Literal["npmrds", "pems", "webtris"] | None = None
    layout: Literal["long", "column-per-segment", "column-per-interval", "row-per-vehicle"] = "long"
    segment_id: Names = []
    site: str | None = None
    lane: str | None = None
    total_lane: str | None = None  # the name of a lane or class that is the sum of the others
    absent_is_zero: bool | None = None  # whether a lane or class without a row counted nothing
    interval: Step | None = None  # that one reading covers; by default, the spacing of each segment's stamps
    cumulative: bool | None = None  # whether volumes are running totals
    time: Annotated[Names, Field(min_length=1, max_length=6)] = ["time"]
    stamps: Literal["start", "end"] | None = None
    timezone_per_segment: bool = False  # as NPMRDS's TMC_Identification.csv lists them
    volume: Names = []
    speed: Names = []
    occupancy: Names = []
    travel_time: Names = []
    measure: Measure | None = None
    columns: Names = []
    ignore: Names = []
    units: Units = Units()
    quality: Quality | None = None
    status: Status | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return PRESETS.get(str(given.get("preset")), {}) | given

    @model_validator(mode="after")
    def _wide_layouts_name_their_measure(self) -> Self:
        if self.is_wide and not self.measure:
            raise ValueError(f'layout "{self.layout}" needs `measure`, one of {", ".join(MEASURES)}.')
        if not self.is_wide and (self.measure or self.columns or self.ignore):
            raise ValueError('`measure`, `columns` and `ignore` need a `layout`. Or name a column: volume = "count".')
        return self

    @property
    def is_wide(self) -> bool:
        return self.layout.startswith("column-per")

    @property
    def measure_columns(self) -> dict[Measure, list[str]]:
        """Empty for the tidy layout, where each measure's column has its name."""
        return {measure: getattr(self, measure) for measure in MEASURES if getattr(self, measure)}


class Located(Source):
    """Tables give geometry as a point, as two end points, or as WKT or GeoJSON in one column."""

    latitude: str | None = None
    longitude: str | None = None
    end_latitude: str | None = None
    end_longitude: str | None = None
    geometry: str | None = None
    crs: str | None = None
    layer: str | None = None


class SegmentSource(Located):
    segment_id: Names = ["segment_id"]
    name: str | None = None
    direction: str | None = None
    road_class: str | None = None
    lanes: str | None = None
    length: str | None = None
    length_unit: Literal["m", "km", "mi", "ft"] = "m"
    speed_limit: str | None = None
    from_node: str | None = None
    to_node: str | None = None


class LinkSource(Source):
    from_id: str = "from_id"
    to_id: str = "to_id"


class WeatherSource(Source):
    time: Names = ["time"]
    stamps: Literal["start", "end"] | None = None
    issued: str | None = None
    station: Names = []
    latitude: str | None = None
    longitude: str | None = None
    temperature: str | None = None
    precipitation: str | None = None
    snowfall: str | None = None
    temperature_unit: Literal["C", "F", "K"] | None = None
    precipitation_unit: Literal["mm", "cm", "in"] | None = None
    snowfall_unit: Literal["mm", "cm", "in"] | None = None


class EventSource(Located):
    event_id: str | None = None
    segment_id: Names = []
    start: Names = ["start"]
    end: Names = ["end"]
    impact: str | None = None
    impacts: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    direction: str | None = None
    announced: str | None = None
    kind: str | None = None
    size: str | None = None
    reach_m: str | None = None


class InputSource(Source):
    """Columns of numbers that are known in advance. By default they are all that no other setting names."""

    columns: Names = []
    time: Names = ["time"]
    end: str | None = None
    segment_id: Names = []
    announced: str | None = None


class CalendarSource(Source):
    kind: DayKind = "holiday"
    date: str = "date"
    end: str | None = None
    name: str | None = None
    when: str | None = None


class OpenMeteo(Settings):
    locations: list[tuple[float, float]] = []
    forecast_url: str = "https://api.open-meteo.com/v1/forecast"
    archive_url: str = "https://archive-api.open-meteo.com/v1/archive"
    calls_per_minute: int = Field(default=600, gt=0)
    calls_per_day: int = Field(default=10_000, gt=0)


class TaskSettings(Settings):
    name: SafeName
    measure: Measure
    step: Step
    horizon: Seconds

    @model_validator(mode="after")
    def _horizon_fits(self) -> Self:
        if not self.horizon or self.horizon % self.step:
            raise ValueError("the horizon must be a whole number of steps.")
        if self.horizon > MAX_HORIZON_S or self.horizon // self.step > MAX_HORIZON_STEPS:
            raise ValueError(f"the horizon is limited to 14 days and {MAX_HORIZON_STEPS} steps. Use a longer step.")
        return self


class Schedule(Settings):
    every: Annotated[Seconds, Field(gt=0)] | None = None
    wait: Seconds = 30
    export: Annotated[str, Field(pattern=r"\.(csv|parquet|geojson|gpkg)$")] | None = None
    retrain: bool = True
    retrain_every: Annotated[Seconds, Field(gt=0)] = 7 * DAY_S
    retrain_time: Annotated[Seconds, Field(gt=0)] = 180
    keep_runs: Seconds = 7 * DAY_S


class Map(Settings):
    basemap: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    attribution: str | None = None
    drive_on: Literal["right", "left"] = "right"


class Training(Settings):
    """What is left out follows from `size`."""

    size: str | None = None
    learning_rate: float | None = None
    width: int | None = None
    layers: int | None = None
    decoder_layers: int | None = None
    heads: int | None = None
    dropout: float | None = None


class Mlflow(Settings):
    tracking_uri: str | None = None
    experiment: SafeName = "traffic-tfm"


class Config(Settings):
    timezone: Zone
    country: str | None = None
    step: Step
    description: str | None = None
    store: str | None = None
    future_weather: bool | None = None
    use_temperature: bool = False
    trusted_segments: Names = []
    joined_segments: Annotated[dict[str, str], AfterValidator(_to_last_ids)] = {}  # old id: new id
    observations: Annotated[OneOrMore[ObservationSource], Field(min_length=1)]
    segments: OneOrMore[SegmentSource] = []
    links: OneOrMore[LinkSource] = []
    weather: OneOrMore[WeatherSource] = []
    events: OneOrMore[EventSource] = []
    inputs: OneOrMore[InputSource] = []
    calendars: OneOrMore[CalendarSource] = []
    open_meteo: OpenMeteo | None = None
    tasks: Annotated[OneOrMore[TaskSettings], Field(min_length=1)]
    training: Training = Training()
    schedule: Schedule = Schedule()
    map: Map = Map()
    mlflow: Mlflow = Mlflow()

    @model_validator(mode="after")
    def _tasks_fit_the_readings(self) -> Self:
        if len({task.name.lower() for task in self.tasks}) < len(self.tasks):
            raise ValueError("two tasks have the same name.")
        if len(self.tasks) > 1 and self.schedule.export and "{task}" not in self.schedule.export:
            raise ValueError("each task would overwrite the other's export. Put {task} in the name.")
        for task in self.tasks:
            if task.step % self.step:
                raise ValueError(f"the step of task {task.name!r} must be a multiple of the readings' `step`.")
        return self

    @property
    def sources(self) -> list[Source]:
        context = [*self.segments, *self.links, *self.weather, *self.events, *self.inputs, *self.calendars]
        return [*self.observations, *context]

    @property
    def has_events(self) -> bool:
        return bool(self.events) or any(source.status for source in self.observations)

    @property
    def reading_columns(self) -> set[str]:
        """The names under which readings may come."""
        named = [name for source in self.observations for names in source.measure_columns.values() for name in names]
        return {*MEASURES, *named}

    def select_tasks(self, name: str | None = None) -> list[Task]:
        """The named task, or all of them."""
        tasks = {t.name: Task(t.name, t.measure, t.step, t.horizon // t.step) for t in self.tasks}
        if name is not None and name not in tasks:
            raise NotFoundError(f"There is no task {name!r}. {suggest(name, tasks)}")
        return [tasks[name]] if name else list(tasks.values())

    def task(self, name: str | None = None) -> Task:
        """The named task, or the first."""
        return self.select_tasks(name)[0]

    def model_inputs(self) -> str:
        """The settings that decide what a model is shown, as JSON."""
        file_fields = {"__all__": {"paths", "exclude", "url", "token_variable", *SPELLING_SETTINGS}}
        kinds = ("observations", "weather", "events", "inputs", "calendars")
        shown = self.model_dump(
            include={"timezone", "country", "joined_segments", "use_temperature", *kinds},
            exclude=dict.fromkeys(kinds, file_fields),
            exclude_defaults=True,
        )
        return json.dumps(shown, sort_keys=True)

    def has_model_inputs(self, saved: str) -> bool:
        """Says whether an earlier result of `model_inputs` still holds. Release 0.1.0 put `encoding` in it."""
        inputs = json.loads(saved, object_hook=lambda table: {k: v for k, v in table.items() if k != "encoding"})
        return json.dumps(inputs, sort_keys=True) == self.model_inputs()

    def unit(self, measure: Measure) -> str | None:
        """The unit of stored values: the first that a source states. Other sources are converted to it."""
        if measure == "volume":
            return "vehicles"
        units = (getattr(source.units, measure) for source in self.observations)
        return next((unit for unit in units if unit), None)

    def tidy_source(self) -> ObservationSource:
        """How to read rows in the tidy layout and the project's units."""
        return ObservationSource(units=Units.model_validate({measure: self.unit(measure) for measure in MEASURES}))


def checked_config(settings: dict[str, Any], where: object) -> Config:
    """Validates the settings. Each line of the error starts with `where`."""
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise InputError("\n".join(f"{where}: {_explain(problem)}" for problem in error.errors())) from None


def parse_config(text: str, where: object = CONFIG_NAME) -> Config:
    try:
        settings = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{where}: {error}") from None
    config = checked_config(settings, where)
    if not all(source.paths or source.url for source in config.sources):
        raise InputError(f"{where}: a block of files has neither `paths` nor `url`. Add one.")
    question = _open_question(text, settings)
    if question:
        raise InputError(
            f"{where}: TO DECIDE is still open. Fill in this line and remove its #, or delete it:\n{question}"
        )
    return config


def _open_question(text: str, settings: dict[str, Any]) -> str | None:
    """The first line that `init` left to decide, in a block where no such line has been answered."""
    for block in re.split(r"\n\s*\n", text):
        above, _, below = block.partition(TO_DECIDE)
        questions = re.findall(r"(?m)^(# (\w+) = .*)", below)  # each commented line, and the setting that it names
        headings = re.findall(r"(?m)^\[\[(\w+)]]", above)
        tables = settings[headings[-1]] if headings else [settings]
        given = {name for table in tables for name in table}
        lines = {name: line for line, name in questions}
        if lines and given.isdisjoint(lines) and not re.search(r"(?m)^\w+ *=", below):
            return str(next(iter(lines.values())))
    return None


def read_settings(folder: Path) -> str:
    path = folder / CONFIG_NAME
    if not path.is_file():
        raise InputError(f"{folder} has no {CONFIG_NAME}. Run `traffic-tfm init`, or name the project with -p.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it again with that encoding.") from None


def _explain(problem: Any) -> str:
    place = ".".join(str(part) for part in problem["loc"] if isinstance(part, str))
    block_index = next((part for part in problem["loc"][1:2] if isinstance(part, int)), 0)
    if block_index:
        place = f"`{place}` (number {block_index + 1})"
    elif place:
        place = f"`{place}`"
    if problem["type"] == "missing":
        return f"{place} is not set. Add it, or fill in its commented line."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
