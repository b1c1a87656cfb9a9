"""What is forecast: measures, tasks and the durations that describe them."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from traffic_tfm.errors import InputError

Measure = Literal["volume", "speed", "occupancy", "travel_time"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
VALUES = (*MEASURES, "closed")  # what a reading can say
# The base units are km/h, % and s.
IN_BASE_UNITS = {"km/h": 1, "mph": 1.609344, "m/s": 3.6, "%": 1, "fraction": 100, "s": 1, "min": 60}
UNSTATED = "unstated"  # in place of a unit

QUANTILES = (0.05, 0.1, 0.5, 0.9, 0.95)
QUANTILE_NAMES = ("q05", "q10", "q50", "q90", "q95")
FORECAST_COLUMNS = [
    *("segment_id", "origin", "time", "measure"),
    *QUANTILE_NAMES,
    *("unit", "task", "model_version", "degraded"),
]
MEDIAN = QUANTILES.index(0.5)
WORKS = "works"  # the kind of an event that names none
EVERYWHERE = "*"  # in place of a segment's id
TEMPERATURE = "temperature"  # its name among the user's own inputs
RAIN_MM_PER_H = 0.5  # from which a step counts as wet
# By measure: a reading is wild above so many times the peak, plus so many times what is expected at its hour.
WILD_MULTIPLES = {"volume": (1.0, 1.0), "speed": (1.4, 0.0), "occupancy": (3.0, 1.0), "travel_time": (3.0, 1.0)}
MOSTLY = 0.5  # a feed fails its check if more than this share of its sensors are bad
CONGESTED_SHARE = 0.6  # of a segment's free-flow speed

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86400
MAX_HORIZON_S = 14 * DAY_S
MAX_HORIZON_STEPS = 720

_UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": MINUTE_S, "h|hrs?|hours?": HOUR_S, "d|days?": DAY_S}


def parse_duration(text: str) -> int:
    """Seconds in a duration such as `90s`, `5min`, `1.5h` or `7d`."""
    for spellings, seconds in _UNITS.items():
        match = re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?)\s*(?:{spellings})", str(text).strip().lower())
        if match:
            return round(float(match[1]) * seconds)
    raise InputError(f"{text!r} is not a duration. Write a number and a unit, such as 30s, 5min, 1h or 7d.")


def format_duration(seconds: int) -> str:
    for unit, size in (("d", DAY_S), ("h", HOUR_S), ("min", MINUTE_S)):
        if seconds and seconds % size == 0:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def check_step(step_s: int) -> None:
    # Any longer step would be uneven in local time across a clock change.
    if step_s < MINUTE_S or step_s % MINUTE_S or HOUR_S % step_s:
        raise InputError(
            f"A step of {format_duration(step_s)} is not supported. "
            "Use whole minutes that divide an hour, such as 1min, 5min, 15min or 1h."
        )


@dataclass(frozen=True)
class Task:
    """One measure at one step to one horizon. `horizon` counts steps."""

    name: str
    measure: Measure
    step_s: int
    horizon: int

    @property
    def steps_per_day(self) -> int:
        return DAY_S // self.step_s

    @property
    def horizon_s(self) -> int:
        return self.horizon * self.step_s
