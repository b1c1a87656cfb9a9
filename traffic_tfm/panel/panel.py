"""The ETL's result: raw readings on a regular (time, segment) grid, with what is known in advance.

Axes: T steps, N segments.
"""

import hashlib
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, Self

import torch
from torch import Tensor

from traffic_tfm.panel.day_flags import DAY_FLAGS
from traffic_tfm.panel.known_ahead import KnownAhead
from traffic_tfm.task import DAY_S, Task

LOOKBACK_DAYS = 28
ROAD_ATTRIBUTES = ("road_class", "lanes", "length_m", "speed_limit")
WEATHER_RATES = ("precipitation_mm_per_h", "snowfall_cm_per_h")

# What a window sees of the weather past its origin: nothing, forecasts, or observed weather standing in for them.
WeatherAhead = Literal["none", "forecast", "observed"]


def lag_days(task: Task) -> int:
    """How far back lags reach, so that the last lead still has four weeks before the origin."""
    return LOOKBACK_DAYS + (task.horizon_s + 3600) // DAY_S // 7 * 7


@dataclass(frozen=True)
class Panel:
    task: Task
    start_s: int  # seconds since 1970, UTC, of step 0
    segment_ids: list[str]
    values: Tensor  # T, N; NaN where nothing was read
    tiles: Tensor  # tile, place -> segment; -1 pads
    core: Tensor  # tile, place; False on the rim, whose segments another tile forecasts
    attributes: Tensor  # N, ROAD_ATTRIBUTES; NaN where unknown
    minute_of_day: Tensor  # T; local
    weekday: Tensor  # T; local, Monday is 0
    day_kind: Tensor  # T; WORKING, LIKE_SATURDAY or LIKE_SUNDAY
    day_flags: Tensor  # T, DAY_FLAGS
    ratio_row: Tensor  # T -> the row of `ratios`; 0 on an ordinary day
    ratios: Tensor  # row, N; how many times its usual a step of an occasion is expected to read. Row 0 holds ones
    former_row: Tensor  # T -> the row of `former_levels`
    former_levels: Tensor  # row, N; what a segment read in the year before, or 0
    earlier: Tensor  # T, k -> the step at the same local time k + 1 days before; -1 where there is none
    weather: KnownAhead  # WEATHER_RATES
    works: KnownAhead  # the share of the road taken; 1 is closed
    weather_ahead: WeatherAhead
    own: dict[str, KnownAhead]  # the user's own inputs, by channel

    def time_s(self, step: Tensor) -> Tensor:
        return self.start_s + step * self.task.step_s

    def time(self, step: int) -> datetime:
        return datetime.fromtimestamp(self.start_s + step * self.task.step_s, UTC)

    def step_at(self, time: datetime) -> int:
        """The first step that starts at or after `time`."""
        return int(-((self.start_s - time.timestamp()) // self.task.step_s))

    def flag(self, name: str) -> Tensor:
        return self.day_flags[:, DAY_FLAGS.index(name)]

    @cached_property
    def readings_per_step(self) -> Tensor:
        counts = torch.empty_like(self.weekday)
        steps_at_once = 1 + 500_000 // self.values.shape[1]
        # Into one array: small results kept between large temporaries would leave the heap as large as the panel.
        for count, part in zip(counts.split(steps_at_once), self.values.split(steps_at_once), strict=True):
            count.copy_(part.clamp(1, 1).nansum(1))
        return counts

    def digest(self, stop: int) -> str:
        """A hash that identifies the readings before step `stop`."""
        content = hashlib.sha256(repr((self.task.measure, self.task.step_s, self.start_s, self.segment_ids)).encode())
        content.update(self.values[:stop].numpy().data)
        return content.hexdigest()[:32]

    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor | KnownAhead)}
        own = {name: channel.to(device) for name, channel in self.own.items()}
        return replace(self, own=own, **moved)  # type: ignore[arg-type]
