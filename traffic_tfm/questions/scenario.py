"""What if: other weather, a holiday, works, an event or an input. The model reruns; it does not reroute traffic."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from datetime import date
from numbers import Real
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.errors import InputError, NotFoundError, suggest
from traffic_tfm.forecasting.model import Model
from traffic_tfm.ingest.context.event_kinds import MAX_REACH_M
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.instants import optional_time
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import KNOWN, SNOW_CM_PER_MM, Window, input_of, is_of_events, rain_mm_per_h
from traffic_tfm.task import EVERYWHERE

MOST = 1e15  # for a size or an input, as in files

Moment = pd.Timestamp | None


@dataclass(frozen=True)
class Weather:
    """Everywhere, from `start` to `end`; by default over the whole horizon. What is None stays as forecast."""

    rain_mm_per_h: float | None = None
    snow_cm_per_h: float | None = None
    start: Moment = None
    end: Moment = None

    def __post_init__(self) -> None:
        rates = [rate for rate in (self.rain_mm_per_h, self.snow_cm_per_h) if rate is not None]
        if not rates or not all(0 <= rate <= 300 for rate in rates):
            raise InputError("Give the scenario's weather a rate of rain or of snow, from 0 to 300.")


@dataclass(frozen=True)
class Works:
    segment_id: str
    impact: float = 0.5  # the share of the road taken; 1 is a closure
    start: Moment = None
    end: Moment = None

    def __post_init__(self) -> None:
        if not 0 < self.impact <= 1:
            raise InputError("The impact of works is the share of the road taken: above 0, and 1 for a closure.")


@dataclass(frozen=True)
class Event:
    """Of one of the user's own kinds. Without a place, it counts for the whole network."""

    kind: str
    size: float | None = None  # by default, the median of its kind
    segment_id: str | None = None
    longitude: float | None = None
    latitude: float | None = None
    reach_m: float | None = None
    start: Moment = None
    end: Moment = None

    def __post_init__(self) -> None:
        if (self.longitude is None) != (self.latitude is None):
            raise InputError("Give the event both a `longitude` and a `latitude`.")
        for name, lowest, highest in (
            ("size", 0, MOST),
            ("reach_m", 0, MAX_REACH_M),
            ("longitude", -180, 180),
            ("latitude", -90, 90),
        ):
            if getattr(self, name) is not None:
                _check_number(f"The event's `{name}`", getattr(self, name), lowest, highest)
        if self.reach_m and self.segment_id in (None, EVERYWHERE) and self.longitude is None:
            raise InputError("The event has a reach, so give it a place: a segment, or a longitude and a latitude.")


@dataclass(frozen=True)
class Input:
    """The value of one of the user's own columns, or of the temperature, everywhere."""

    name: str
    value: float
    start: Moment = None
    end: Moment = None

    def __post_init__(self) -> None:
        _check_number(f"The input {self.name!r}", self.value, -MOST, MOST)


def _check_number(what: str, value: Any, lowest: float, highest: float) -> None:
    if not (isinstance(value, Real) and lowest <= float(value) <= highest):
        raise InputError(f"{what} needs a number from {lowest:g} to {highest:g}, and has {value!r}.")


Change = Weather | Works | Event | Input


@dataclass(frozen=True)
class Scenario:
    weather: Weather | None = None
    holidays: tuple[date, ...] = ()  # local days
    works: tuple[Works, ...] = ()
    events: tuple[Event, ...] = ()
    inputs: tuple[Input, ...] = ()

    @classmethod
    def parse(cls, given: Mapping[str, Any], zone: str) -> "Scenario":
        """From the fields of this class as plain values, with times and days as they were typed."""

        def with_times(change: Mapping[str, Any]) -> dict[str, Any]:
            return {**change, **{end: optional_time(change[end], zone, end) for end in ("start", "end")}}

        def event(change: Mapping[str, Any]) -> Event:
            names = [field.name for field in fields(Event)]
            for name in change.keys() - names:
                raise InputError(f"An event has no {name!r}. {suggest(name, names)}")
            return Event(**with_times({**change, "kind": plain(str(change.get("kind") or ""))}))

        return cls(
            weather=Weather(**with_times(given["weather"])) if given["weather"] else None,
            holidays=tuple(map(_parse_day, given["holidays"])),
            works=tuple(Works(**with_times(works)) for works in given["works"]),
            events=tuple(map(event, given["events"])),
            inputs=tuple(Input(**with_times({**change, "name": plain(change["name"])})) for change in given["inputs"]),
        )

    def check(self, panel: Panel, origin: int, zone: str) -> None:
        """A change that cannot reach the forecast is refused, so that it does not pass as having no effect."""
        if self == Scenario():
            raise InputError("The scenario changes nothing. Give it weather, a holiday, works, an event or an input.")
        first = pd.Timestamp(panel.time(origin)).tz_convert(zone)
        last = pd.Timestamp(panel.time(origin + panel.task.horizon - 1)).tz_convert(zone)
        span = f"the forecast, whose steps start from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} local time"
        for day in self.holidays:
            if not first.date() <= day <= last.date():
                raise InputError(f"The holiday {day} lies outside {span}.")
        days = pd.date_range(first, periods=panel.task.horizon, freq=f"{panel.task.step_s}s").date
        is_holiday = panel.flag("holiday")[origin : origin + len(days)].numpy()
        already = set(days[is_holiday]) & set(self.holidays)
        if already:
            raise InputError(f"{min(already)} is a holiday already. An explanation shows its effect.")
        changes: list[Change | None] = [self.weather, *self.works, *self.events, *self.inputs]
        for change in filter(None, changes):
            if not _during(change, panel, origin).any():
                raise InputError(
                    f"The scenario's {type(change).__name__.lower()} from {change.start} to {change.end} "
                    f"lies outside {span}."
                )
        unknown = {works.segment_id for works in self.works}.difference(panel.segment_ids)
        if unknown:
            raise NotFoundError(f"The works lie on {min(unknown)!r}, which has no {panel.task.measure} readings.")

    def check_names(self, panel: Panel, model: Model) -> None:
        channels = [*panel.own, *model.own_channels]
        kinds = sorted({input_of(channel) for channel in channels if is_of_events(channel)})
        columns = sorted({channel for channel in channels if not is_of_events(channel)})
        asked = [("kind of event", event.kind, kinds) for event in self.events]
        for what, name, known in asked + [("input", change.name, columns) for change in self.inputs]:
            if name not in known:
                remedy = suggest(name, known) if known else "It has none; docs/inputs.md says how to add some."
                raise InputError(f"The project has no {what} {name!r}. {remedy}")

    def event_rows(self, panel: Panel, origin: int) -> pd.DataFrame:
        """As a file of events would list them."""
        first, end = (pd.Timestamp(panel.time(origin + steps)) for steps in (0, panel.task.horizon))
        return pd.DataFrame(
            vars(event) | {"event_id": f"what-if {number}", "start": event.start or first, "end": event.end or end}
            for number, event in enumerate(self.events)
        ).dropna(axis=1, how="all")

    def apply(self, window: Window, panel: Panel, origin: int, members: Tensor) -> Window:
        """Puts the weather, works and inputs into a window. Holidays and events are set on the panel."""
        known = window.known.clone()
        weather = self.weather
        if weather:
            steps = _during(weather, panel, origin)
            before = known[:, steps]
            rain = rain_mm_per_h(before)
            snow = before[..., KNOWN.index("snowfall_cm_per_h")]
            if weather.rain_mm_per_h is not None:
                rain = torch.full_like(rain, weather.rain_mm_per_h)
            if weather.snow_cm_per_h is not None:
                snow = torch.full_like(snow, weather.snow_cm_per_h)
            rates = torch.stack([rain + snow / SNOW_CM_PER_MM, snow, torch.ones_like(rain)], -1)
            known[:, steps, :, : KNOWN.index("works")] = rates
        for works in self.works:
            is_segment = members == panel.segment_ids.index(works.segment_id)
            hit = _during(works, panel, origin)[:, None] & is_segment[:, None]
            for name, value in (("works", works.impact), ("closed", float(works.impact == 1))):
                channel = known[..., KNOWN.index(name)]
                channel[hit] = channel[hit].clamp_min(value)
        own = dict(window.own)
        for change in self.inputs:
            unknown = torch.full_like(torch.cat([window.known_past, known], 1)[..., 0], math.nan)
            own[change.name] = own.get(change.name, unknown).clone()
            own[change.name][:, -panel.task.horizon :][:, _during(change, panel, origin)] = change.value
        return replace(window, known=known, own=own)

    def doubts(self, model: Model) -> Iterator[tuple[str | None, str]]:
        """Yields (input, warning) wherever the scenario goes beyond what training showed.

        The input is named only if training never showed it at all, and is None otherwise.
        """
        seen = model.seen
        impacts = [works.impact for works in self.works]
        rain, snow = (self.weather.rain_mm_per_h, self.weather.snow_cm_per_h) if self.weather else (None, None)
        asked = {
            "rain": rain,
            "snow": None if snow == 0 and rain is not None else snow,
            "holidays": 1 if self.holidays else None,
            "works": max((impact for impact in impacts if impact < 1), default=None),
            "closures": 1 if 1 in impacts else None,
        }
        for name, value in asked.items():
            if value is None:
                continue
            most = seen.get(name)
            if not most:
                yield name, f"Model {model.version} never saw {name} in training, so it cannot tell the effect."
            elif value > most:
                yield None, f"Training showed {name} of {most:.3g} at most, so the effect of {value:g} is a guess."
        sizes = [(event.kind, event.size) for event in self.events]
        for name, value in sizes + [(change.name, change.value) for change in self.inputs]:
            if name not in model.own_inputs:
                yield (
                    f"own {name}",
                    f"Model {model.version} never saw {name} in training, so it cannot tell the effect.",
                )
                continue
            least, most = model.own_inputs[name]
            if value is not None and not least <= value <= most:
                yield None, f"Training showed {name} from {least:g} to {most:g}, so the effect of {value:g} is a guess."
        if 1 in impacts:
            yield None, "A closure is a rule: the segment is marked closed. The model does not reroute its traffic."


def _parse_day(day: str | date) -> date:
    try:
        return date.fromisoformat(str(day))
    except ValueError:
        raise InputError(f"{day!r} is not a day. Write it as 2025-03-31.") from None


def _during(change: Change, panel: Panel, origin: int) -> Tensor:
    """H: whether the change touches each step of the forecast."""
    start_s = panel.time_s(origin + torch.arange(panel.task.horizon))
    begins = int(change.start.timestamp()) if change.start else -(2**62)
    ends = int(change.end.timestamp()) if change.end else 2**62
    return (start_s + panel.task.step_s > begins) & (start_s < ends) & (begins < ends)
