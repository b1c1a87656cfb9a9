"""Tidy frames become checked readings and context, by the readers that check files. Nothing is written."""

import re
from dataclasses import dataclass, replace
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd

from traffic_tfm import clock, tidy
from traffic_tfm.config import (
    CalendarSource,
    Config,
    EventSource,
    InputSource,
    LinkSource,
    ObservationSource,
    SegmentSource,
    WeatherSource,
    check_zone,
    checked_config,
)
from traffic_tfm.errors import InputError, some, suggest
from traffic_tfm.ingest.context.calendars import read_special_days
from traffic_tfm.ingest.context.event_kinds import check_kinds
from traffic_tfm.ingest.context.events import on_segments, read_events
from traffic_tfm.ingest.context.inputs import check_columns, overlaid, read_inputs
from traffic_tfm.ingest.context.segments import read_links, read_segments
from traffic_tfm.ingest.context.weather import weather_rows
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.geometry import Features, frame_features, zone_of
from traffic_tfm.ingest.formats.tables import frame_table, plain
from traffic_tfm.ingest.proposal.names import means
from traffic_tfm.ingest.proposal.trial import find_step
from traffic_tfm.ingest.readings.layouts import Layout
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.instants import as_times
from traffic_tfm.panel.context import Context
from traffic_tfm.panel.days import Calendar, country_code
from traffic_tfm.panel.on_step import on_step
from traffic_tfm.roads.links import find_links
from traffic_tfm.task import HOUR_S, MEASURES, VALUES, Task, format_duration, parse_duration

SAMPLED_SEGMENTS = 16  # whose readings show the step


@dataclass(frozen=True)
class Choices:
    """What traffic.toml says for a project. Where one is None, the frames decide."""

    horizon: str | None = None
    timezone: str | None = None
    country: str | None = None
    step: str | None = None
    measure: str | None = None
    unit: str | None = None
    reading_step: str | None = None
    task_name: str | None = None
    use_temperature: bool = False

    def __post_init__(self) -> None:
        if self.measure not in (None, *MEASURES):
            raise InputError(f"There is no measure {self.measure!r}. {suggest(str(self.measure), MEASURES)}")
        if self.timezone is not None:
            check_zone(self.timezone)
        if self.country is not None:
            country_code(self.country)
        for duration in filter(None, (self.horizon, self.step)):
            parse_duration(duration)

    @classmethod
    def of(cls, task: Task, unit: str | None, context: Context) -> Self:
        """For readings that come at the step of a trained model."""
        step, horizon = format_duration(task.step_s), format_duration(task.horizon_s)
        return cls(horizon, context.zone, context.calendar.country, step, task.measure, unit, step, task.name)

    def decided_by(self, readings: pd.DataFrame, segments: pd.DataFrame | None) -> Self:
        table = features("readings", readings).table
        measures = list(Layout(table, ObservationSource(), HOUR_S, Findings()).measures)
        if len(measures) > 1 and not self.measure:
            raise InputError(
                f"{table.label} has {' and '.join(measures)}. Choose one, such as measure={measures[0]!r}."
            )
        [rows] = table.chunks()
        if rows.empty:
            raise InputError(f"{table.label} has no rows.")
        zone = self.timezone or named_zone(rows) or zone_of(_read_segments(segments, None, Findings()))
        if not zone:
            raise InputError(
                f"{table.label} does not show the roads' time zone. Give it, such as timezone='Europe/Berlin'."
            )
        ids = rows[table.column("segment_id", "segment_id")]
        sample = rows[ids.isin(ids.sample(SAMPLED_SEGMENTS, replace=True, random_state=0))]
        step_s = find_step([frame_table(table.label, sample)], ObservationSource(), zone)
        if not step_s:
            raise InputError(
                f"{table.label} does not show its step. A segment needs readings at several times, "
                "with stamps such as 2025-03-31 08:00."
            )
        step, measure = self.step or format_duration(step_s), self.measure or measures[0]
        return replace(
            self,
            horizon=self.horizon or ("1d" if parse_duration(step) == HOUR_S else "1h"),
            timezone=zone,
            step=step,
            measure=measure,
            reading_step=format_duration(step_s),
            task_name=measure,
        )

    def config(self) -> Config:
        settings = {
            "timezone": self.timezone,
            "country": self.country and country_code(self.country),
            "step": self.reading_step,
            "use_temperature": self.use_temperature,
            "observations": {"units": {self.measure: self.unit}},
            "tasks": {"name": self.task_name, "measure": self.measure, "step": self.step, "horizon": self.horizon},
        }
        return checked_config(settings, "Forecaster")


def features(kind: str, frame: object) -> Features:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The {kind} must be a pandas DataFrame, not {type(frame).__name__}.")
    return frame_features(f"The frame of {kind}", frame)


def named_zone(frame: pd.DataFrame) -> str | None:
    """The zone that the readings' times bear, if it is a place's. UTC and bare offsets say nothing about the roads."""
    [rows] = features("readings", frame).table.chunks()
    candidates = [name for name in rows.columns if plain(name) == "time"]
    if not candidates:  # a project's frame may name its times otherwise
        candidates = [name for name in rows.columns if means(name, "time") or rows[name].dtype.kind == "M"]
        candidates.sort(key=lambda name: -rows[name].nunique())
    zone = str(getattr(rows[candidates[0]].dtype, "tz", "")) if candidates else ""
    return zone if re.fullmatch(r"(?!Etc/)\w+(/[\w-]+)+", zone) else None


def read_readings(frame: pd.DataFrame, config: Config, findings: Findings) -> pd.DataFrame:
    """One row for each segment and time. The ids are categorical, and their categories are all that the frame names."""
    table = features("readings", frame).table
    [given] = table.chunks()
    table = frame_table(table.label, _without_unused_categories(given))
    table.column(config.task().measure, config.task().measure)
    staging = Staging(config.observations[0], config, Scratch(), findings)
    staging.read_table(table)
    staging.settle()
    slices = list(staging.rows())
    if not slices:
        raise InputError(describe_findings(findings) or f"{table.label} has no rows.")
    rows = pd.concat(slices, ignore_index=True)
    values = [name for name in VALUES if name in rows]
    if (rows["interval_s"] != config.step).any():
        _note_left_out(rows, config.task(), findings)
        rows = on_step(
            rows[rows["interval_s"] <= config.task().step_s].assign(batch=0), values, config.step, config.timezone
        )
        rows = rows.drop_duplicates(["segment_id", "start"], ignore_index=True)
    ids = rows["segment_id"].cat.set_categories(rows["segment_id"].cat.categories.drop("", errors="ignore"))
    return rows[values].assign(segment_id=ids, time=as_times(rows["start"].to_numpy()))


def _note_left_out(rows: pd.DataFrame, task: Task, findings: Findings) -> None:
    longer = rows[rows["interval_s"] > task.step_s]
    if len(longer):
        step = format_duration(int(np.lcm.reduce([task.step_s, *longer["interval_s"].unique()])))
        findings.note(
            f"Left out: {len(longer):,} readings that cover more than the step of {format_duration(task.step_s)}, "
            f"of {some(longer['segment_id'].unique(), 10)}. To use them, give step={step!r}."
        )


def note_unknown_ids(what: str, ids: "pd.Index[str]", known: "pd.Index[str]", findings: Findings) -> None:
    """Ids that differ only in spelling, such as 7 and 007, would otherwise pass unnoticed as different roads."""
    unknown = ids.difference(known)
    if len(unknown) and len(known):
        findings.note(
            f"{len(unknown):,} of {len(ids):,} {what}: {some(unknown)}. Known ids look like {some(known, 3)}."
        )


def read_context(
    config: Config,
    segments: pd.DataFrame | None,
    links: pd.DataFrame | None,
    calendars: pd.DataFrame | None,
    findings: Findings,
) -> Context:
    """Without weather and events, which `with_weather_and_events` adds."""
    roads = _read_segments(segments, config.timezone, findings)
    listed_links = None if links is None else read_links([features("links", links).table], LinkSource())
    days = pd.DataFrame()
    if calendars is not None:
        days = read_special_days([features("calendars", calendars).table], CalendarSource(), config.timezone)
    calendar = Calendar(config.country, tidy.conform(days, tidy.SPECIAL_DAYS))
    return Context.of_roads(config.timezone, calendar, roads, tidy.conform(find_links(roads, listed_links), tidy.LINKS))


def with_weather_and_events(
    context: Context, weather: pd.DataFrame | None, events: pd.DataFrame | None, findings: Findings
) -> Context:
    """Each row replaces what the context has for the same station and time, or for the same event."""
    if weather is not None:
        rows = _at_known_stations(read_weather_frame(weather, WeatherSource(), context.zone, findings), context)
        if len(context.weather):
            rows = rows.dropna(subset="precipitation_mm")  # a row with only a temperature replaces nothing
        old, new = (pd.MultiIndex.from_frame(part[["station", "time"]]) for part in (context.weather, rows))
        context = context.with_weather(pd.concat([context.weather[~old.isin(new)], rows], ignore_index=True))
    if events is not None:
        listed = read_events([features("events", events)], EventSource(), context.zone, findings)
        rows = tidy.conform(on_segments(listed, context.segments, findings), tidy.EVENTS)
        if lost := rows["segment_id"].isna().sum():
            findings.note(f"{lost:,} of {rows['event_id'].nunique():,} events lie on no segment.")
        others = context.events[~context.events["event_id"].isin(rows["event_id"])]
        check_kinds(others, rows)
        context = replace(context, events=pd.concat([others, rows], ignore_index=True))
    return context


def with_inputs(context: Context, inputs: pd.DataFrame | None, findings: Findings) -> Context:
    """Each column replaces what the context has for the time that the frame spans."""
    if inputs is None:
        return context
    given = read_inputs([features("inputs", inputs).table], InputSource(), context.zone, MEASURES, findings)
    rows = overlaid(context.inputs, given)
    check_columns(rows)
    return replace(context, inputs=rows)


def _without_unused_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """A filtered frame still lists the ids that it no longer has."""
    frame = frame.copy(deep=False)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return frame


def _at_known_stations(rows: pd.DataFrame, context: Context) -> pd.DataFrame:
    """Weather that names no place holds everywhere. A station that is new needs a position, to be anyone's nearest."""
    stations = context.stations.index
    unplaced = set(rows["station"][rows["latitude"].isna()]) - set(stations)
    if not (unplaced and len(stations)):
        return rows
    if set(rows["station"]) == {""}:
        return rows.drop(columns="station").merge(stations.to_frame(index=False), how="cross")
    raise InputError(
        f"The weather is of the station {min(unplaced)!r}, which is new and has no `latitude` and `longitude`. "
        f"Add them, leave out `station`, or use a known one: {some(map(repr, stations))}."
    )


def read_weather_frame(frame: pd.DataFrame, source: WeatherSource, zone: str, findings: Findings) -> pd.DataFrame:
    """Rows that lie ahead of the clock are a forecast, made by now."""
    rows = weather_rows(features("weather", frame).table, source, source.timezone or zone, findings)
    now = clock.now().floor("s")
    rows["issued"] = rows["issued"].mask(rows["issued"].isna() & (rows["time"] > now), now)
    return tidy.conform(rows, tidy.WEATHER)


def describe_findings(findings: Findings) -> str:
    """Empty where the frames were clean."""
    lines = [f"Rejected {count:,}: {reason}." for reason, count in findings.rejected.most_common()]
    if findings.identical_duplicates or findings.conflicting_duplicates:
        lines.append(
            f"Duplicates: {findings.identical_duplicates:,} identical, counted once; "
            f"{findings.conflicting_duplicates:,} conflicting, where the last row wins."
        )
    return "\n".join([*lines, *findings.notes])


def _read_segments(frame: pd.DataFrame | None, zone: str | None, findings: Findings) -> gpd.GeoDataFrame:
    rows = pd.DataFrame()
    if frame is not None:
        rows = read_segments([features("segments", frame)], SegmentSource(), zone, findings).to_wkb()
    return tidy.with_shapes(tidy.conform(rows, tidy.SEGMENTS))
