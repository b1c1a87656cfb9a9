"""The one window builder: training, backtests, batch forecasts and the API all cut their inputs here.

Axes: B (origin, tile) pairs, N segments of a tile, S recent steps, H steps ahead.
Only readings before the origin enter a window. Wild ones count as missing. Everything is in the measure's own unit.
"""

import copy
import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from traffic_tfm.panel.panel import WEATHER_RATES, Panel, lag_days
from traffic_tfm.panel.wild import Limits, peak_of, without_those_above
from traffic_tfm.task import DAY_S, Task

# Recent steps are summarised in three runs of 12 bins, oldest first: 9, 3 and 1 steps wide.
BINS = 12
BIN_WIDTHS = (9, 3, 1)
RECENT_STEPS = BINS * sum(BIN_WIDTHS)
ALIKE_DAYS = 10
WEEKS = 4
SCALE_DAYS = 14
SCALE_SAMPLES = 337
CALIBRATION_DAYS = 7
SNOW_CM_PER_MM = 0.7
LAGS = ("alike_mean", "alike_median", "weekly_median", "last_week", "last_alike_day", "last_day")
KNOWN = (*WEATHER_RATES, "weather_available", "works", "closed", "works_available")


@dataclass(frozen=True)
class Level:
    """The usual mean and spread of a whole network: the scale of a tile with no readings."""

    mean: float
    spread: float

    @classmethod
    def of(cls, values: Tensor) -> "Level":
        sample = values[:: 1 + values.numel() // 20_000_000]
        sample = without_those_above(sample, 3 * peak_of(sample[None]))
        mean = sample.nanmean(0)
        spread = (sample - mean).square().nanmean(0).sqrt().nanmean().nan_to_num()
        overall = float(mean.nanmean().nan_to_num())
        return cls(overall, max(float(spread), 0.01 * overall, 1e-3))


@dataclass(frozen=True)
class Window:
    recent: Tensor  # B, S, N; NaN where missing
    usual: Tensor  # B, S, N; the mean of those steps on earlier days of their kind
    lags: Tensor  # B, H, N, LAGS; the steps ahead, on earlier days; NaN where missing
    lag_range: Tensor  # B, H, N; how much the days of the same kind differ
    mean: Tensor  # B, N
    spread: Tensor  # B, N
    ceiling: Tensor  # B, N; a reading above it is wild at any hour
    reporting: Tensor  # B, N; the share of the last two weeks with a reading
    known_past: Tensor  # B, bins, N, KNOWN
    known: Tensor  # B, H, N, KNOWN
    past_day_flags: Tensor  # B, bins, DAY_FLAGS
    day_flags: Tensor  # B, H, DAY_FLAGS
    minute_of_day: Tensor  # B, H
    weekday: Tensor  # B, H
    attributes: Tensor  # B, N, ROAD_ATTRIBUTES

    def lag(self, name: str) -> Tensor:
        return self.lags[..., LAGS.index(name)]

    def without(self, *names: str) -> "Window":
        """With these channels of KNOWN at zero, before the origin and after it."""
        kept = torch.tensor([name not in names for name in KNOWN], device=self.known.device)
        return replace(self, known=self.known * kept, known_past=self.known_past * kept)

    def weekly_profile(self) -> Tensor:
        """B, H, N: the median of four weeks, else of recent days of the same kind, else the recent mean."""
        return first_finite(self.lag("weekly_median"), self.lag("alike_median"), self.mean[:, None])

    def newest(self) -> tuple[Tensor, Tensor]:
        """B, N each: the last reading, NaN without a recent one, and how many steps are missing since."""
        place = torch.arange(RECENT_STEPS, device=self.recent.device, dtype=self.recent.dtype)[:, None]
        last = (self.recent * 0 + place).nan_to_num(0).amax(1).long()  # times zero keeps only the NaNs
        return self.recent.gather(1, last[:, None])[:, 0], RECENT_STEPS - 1 - last


def rain_mm_per_h(rates: Tensor) -> Tensor:
    """Takes channels that start with WEATHER_RATES, and subtracts the snow's water from the precipitation."""
    return (rates[..., 0] - rates[..., 1] / SNOW_CM_PER_MM).clamp_min(0)


def observed(values: Tensor) -> Tensor:
    """1 where there is a number and 0 where there is NaN. On a CPU this is several times faster than a boolean mask."""
    return values.clamp(1, 1).nan_to_num_()


def first_finite(first: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        first = torch.where(first.isnan(), other, first)
    return first


class Windows:
    """Cuts windows from a panel on demand, on the panel's device."""

    def __init__(self, panel: Panel, level: Level) -> None:
        self.panel = panel
        self.level = level
        self.steps = len(panel.values)
        device = panel.values.device
        # A tile's readings lie side by side, so that a window is a set of row copies. Step -1 is all missing.
        self._by_tile = torch.empty(len(panel.tiles), self.steps + 1, panel.tiles.shape[1], device=device)
        self._by_tile[:, 0] = math.nan
        steps_at_once = 1 + 1_000_000 // panel.tiles.numel()
        for first in range(0, self.steps, steps_at_once):
            steps = slice(first, first + steps_at_once)
            self._by_tile[:, 1:][:, steps] = self._tiled(panel.values[steps])
        self._alike = self._alike_days()
        self._ahead = torch.arange(panel.task.horizon, device=device)
        self._recent = torch.arange(-RECENT_STEPS, 0, device=device)
        self._bin_ends = torch.tensor(BIN_WIDTHS, device=device).repeat_interleave(BINS).cumsum(0) - RECENT_STEPS - 1
        # An uneven stride, so that a sensor which reports every n-th step is not missed.
        sample = torch.linspace(-SCALE_DAYS * panel.task.steps_per_day, -BINS - 1, SCALE_SAMPLES - BINS).long()
        self._scale_sample = torch.cat([sample.unique().to(device), self._recent[-BINS:]])

    def with_days(self, day_kind: Tensor, day_flags: Tensor) -> "Windows":
        """Returns windows with another calendar. They share these readings, which are not copied."""
        other = copy.copy(self)
        other.panel = replace(self.panel, day_kind=day_kind, day_flags=day_flags)
        other._alike = other._alike_days()
        return other

    def with_level(self, level: Level) -> "Windows":
        """Returns windows for another model's level. They share these readings, which are not copied."""
        other = copy.copy(self)
        other.level = level
        return other

    def _alike_days(self) -> Tensor:
        steps = torch.arange(self.steps, device=self.panel.values.device)
        return _first_wanted(self.panel.earlier, self._is_alike(steps), ALIKE_DAYS)

    def cut(self, origins: Tensor, tiles: Tensor) -> Window:
        """The inputs for each pair of an origin (a step of the panel) and a tile."""
        panel = self.panel
        past, ahead = origins[:, None] + self._recent, origins[:, None] + self._ahead
        bin_ends = origins[:, None] + self._bin_ends
        alike_past = self._alike[past.clamp_min(0)].mT  # step 0 has no earlier days
        sample = self._read(origins[:, None] + self._scale_sample, tiles)
        limits = Limits.of(panel.task.measure, sample, self.level.spread)
        usual, _ = limits.of_days(self._read(alike_past, tiles))
        lags, lag_range = self._lags(origins, ahead, tiles, limits)
        mean, spread, reporting = self._mean_spread_and_reporting(without_those_above(sample, limits.ceiling))
        all_known = self.known(origins, torch.cat([bin_ends, ahead], 1), tiles)
        known_past, known = all_known.tensor_split([bin_ends.shape[1]], 1)
        return Window(
            recent=limits.tamed(self._read(past, tiles), usual),
            usual=usual,
            lags=lags,
            lag_range=lag_range,
            mean=mean,
            spread=spread,
            ceiling=limits.ceiling[:, 0],
            reporting=reporting,
            known_past=known_past,
            known=known,
            past_day_flags=panel.day_flags[bin_ends.clamp_min(0)],
            day_flags=panel.day_flags[ahead],
            minute_of_day=panel.minute_of_day[ahead],
            weekday=panel.weekday[ahead],
            attributes=panel.attributes[panel.tiles[tiles]],
        )

    def targets(self, origins: Tensor, tiles: Tensor, stop: int) -> Tensor:
        """B, H, N: what was then read; NaN from step `stop` on."""
        ahead = origins[:, None] + self._ahead
        return self._read(ahead.masked_fill(ahead >= stop, -1), tiles)

    def write(self, steps: Tensor, segments: Tensor, values: Tensor) -> None:
        """Sets the reading of `segments[i]` at `steps[i]` to `values[i]`, here and in the panel."""
        self.panel.values[steps, segments] = values
        changed = steps.unique()
        self._by_tile[:, changed + 1] = self._tiled(self.panel.values[changed])

    def _tiled(self, values: Tensor) -> Tensor:
        """Step, segment -> tile, step, place."""
        tiles = self.panel.tiles
        padded = F.pad(values, (1, 0), value=math.nan)  # a place of -1 takes the padding
        columns = (tiles + 1).flatten().expand(len(values), -1)
        return padded.gather(1, columns).view(len(values), *tiles.shape).transpose(0, 1)

    def known(self, origins: Tensor, steps: Tensor, tiles: Tensor) -> Tensor:
        """B, steps, N, KNOWN: weather and works at `steps`, as known at the origin."""
        members = self.panel.tiles[tiles]
        weather, has_weather = self.panel.weather.look_up(origins, steps, members)
        works, _ = self.panel.works.look_up(origins, steps, members)
        has_works = torch.full_like(works, self.panel.works.has_source)
        channels = dict(zip(WEATHER_RATES, weather.split(1, -1), strict=True))
        channels |= {
            "weather_available": has_weather,
            "works": works,
            "closed": works.floor(),
            "works_available": has_works,
        }
        return torch.cat([channels[name] for name in KNOWN], -1)

    def _read(self, steps: Tensor, tiles: Tensor) -> Tensor:
        """The readings at `steps` (B, ...) in each pair's tile, as (B, ..., N). A negative step gives NaN."""
        tile_starts = tiles.view(-1, *[1] * (steps.ndim - 1)) * (self.steps + 1)
        rows = steps.clamp_min(-1) + 1 + tile_starts
        return self._by_tile.flatten(0, 1).index_select(0, rows.flatten()).view(*steps.shape, -1)

    def _is_alike(self, steps: Tensor) -> Tensor:
        """For each step and each earlier day, whether that day is of the same kind as the step's."""
        earlier = self.panel.earlier[steps]
        kind = self.panel.day_kind
        return (earlier >= 0) & (kind[earlier] == kind[steps][..., None])

    def _lags(self, origins: Tensor, ahead: Tensor, tiles: Tensor, limits: Limits) -> tuple[Tensor, Tensor]:
        earlier = self.panel.earlier[ahead]  # B, H, days
        before = earlier < origins[:, None, None]
        alike = self._read(_first_wanted(earlier, before & self._is_alike(ahead), ALIKE_DAYS).mT, tiles)
        weekly = self._read(_first_wanted(earlier[..., 6::7], before[..., 6::7], WEEKS).mT, tiles)
        last_day = self._read(_first_wanted(earlier, before, 1)[..., 0], tiles)
        alike_mean, limit = limits.of_days(alike)
        alike, weekly = (without_those_above(days, limit[:, None]) for days in (alike, weekly))
        low, alike_median, high = _quantiles(alike, (0.2, 0.5, 0.8))
        [weekly_median] = _quantiles(weekly, (0.5,))
        lags = {
            "alike_mean": alike_mean,
            "alike_median": alike_median,
            "weekly_median": weekly_median,
            "last_week": weekly[:, 0],
            "last_alike_day": alike[:, 0],
            "last_day": without_those_above(last_day, limit),
        }
        return torch.stack([lags[name] for name in LAGS], -1), high - low

    def _mean_spread_and_reporting(self, sample: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count = _count(sample)
        mean = sample.nansum(1) / count
        spread = ((sample - mean[:, None]).square_().nansum(1) / count).sqrt().where(count >= BINS, math.nan)
        mean = first_finite(mean, mean.nanmean(1, keepdim=True)).nan_to_num(self.level.mean)
        spread = first_finite(spread, spread.nanmean(1, keepdim=True)).nan_to_num(self.level.spread)
        return mean, spread.clamp_min(0.1 * self.level.spread), count / sample.shape[1]


def replayed_days(task: Task) -> int:
    """How many days' origins give every lead time a week of known errors."""
    return CALIBRATION_DAYS + task.horizon_s // DAY_S


def history_steps(task: Task) -> int:
    """How many steps before an origin its forecast can read, with spare days for the day begun and a clock change."""
    return (lag_days(task) + replayed_days(task) + 2) * task.steps_per_day + RECENT_STEPS


def _first_wanted(steps: Tensor, wanted: Tensor, count: int) -> Tensor:
    """The first `count` wanted steps along the last axis, padded with -1."""
    place = (wanted.cumsum(-1) * wanted).clamp_max(count + 1)
    return steps.new_full((*steps.shape[:-1], count + 2), -1).scatter_(-1, place, steps)[..., 1:-1]


# The statistics below run over axis 1 and skip NaN. They avoid boolean masks and torch.sort,
# which on the CPU cost several times more than the rest of a window.


def _count(values: Tensor) -> Tensor:
    return values.clamp(1, 1).nansum(1)


def _quantiles(values: Tensor, levels: tuple[float, ...]) -> list[Tensor]:
    """Interpolated, so the median of an even count is the mean of the middle two."""
    ordered = values.nan_to_num(math.inf)
    size = values.shape[1]
    for turn in range(size):  # odd-even transposition sort
        left, right = ordered[:, turn % 2 : size - 1 : 2], ordered[:, turn % 2 + 1 :: 2]
        smaller = torch.minimum(left, right)
        right.copy_(torch.maximum(left, right))
        left.copy_(smaller)
    last_rank = (_count(values)[:, None] - 1).clamp_min(0)
    # With no reading both ends are infinite, and the result is NaN.
    quantiles = []
    for level in levels:
        rank = last_rank * level
        below, above = ordered.gather(1, rank.long()), ordered.gather(1, rank.ceil().long())
        quantiles.append(below.lerp(above, rank.frac())[:, 0])
    return quantiles


def free_flow_or_busy_levels(panel: Panel, origin: int, segments: Tensor) -> Tensor:
    """What 15% of each segment's readings exceeded in the two weeks before: its free-flow speed, or its busy volume.

    For travel times, it is what 15% stayed under. NaN without a reading.
    """
    steps = torch.linspace(origin - SCALE_DAYS * panel.task.steps_per_day, origin - 1, SCALE_SAMPLES).long().unique()
    sample = panel.values[steps[steps >= 0]].T[segments].contiguous()
    rank = (_count(sample) - 1).clamp_min(0) * (0.15 if panel.task.measure == "travel_time" else 0.85)
    sample.numpy().sort()  # in place; NaN comes last
    return sample.gather(1, rank.round().long()[:, None])[:, 0]
