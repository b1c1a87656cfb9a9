"""The one window builder: training, backtests, batch forecasts and the API all cut their inputs here.

Axes: B (origin, tile) pairs, N segments of a tile, S recent steps, H steps ahead.
Only readings before the origin enter a window. Wild ones count as missing. Everything is in the measure's own unit.
What is usual comes from ordinary days alone. For an occasion, it is then multiplied by the panel's ratios.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from traffic_tfm.panel.day_flags import DAY_FLAGS, WORKING
from traffic_tfm.panel.panel import LOOKBACK_DAYS, WEATHER_RATES, Panel, lag_days
from traffic_tfm.panel.statistics import count_of, moments_of, quantiles_of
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
OLDER_SAMPLES = 59  # from the weeks before those, for a sensor that has been silent since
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
    weeks: Tensor  # B, WEEKS, H, N; the steps ahead in earlier weeks, whatever days those were
    ratio: Tensor  # B, H, N; by which the lags were multiplied
    day_kind: Tensor  # B, H
    mean: Tensor  # B, N
    spread: Tensor  # B, N
    ceiling: Tensor  # B, N; a reading above it is wild at any hour
    reporting: Tensor  # B, N; the share of the last two weeks with a reading
    known_past: Tensor  # B, bins, N, KNOWN
    known: Tensor  # B, H, N, KNOWN
    own: dict[str, Tensor]  # by channel: B, bins + H, N; NaN where nothing is known
    past_day_flags: Tensor  # B, bins, DAY_FLAGS
    day_flags: Tensor  # B, H, DAY_FLAGS
    minute_of_day: Tensor  # B, H
    weekday: Tensor  # B, H
    attributes: Tensor  # B, N, ROAD_ATTRIBUTES

    def lag(self, name: str) -> Tensor:
        return self.lags[..., LAGS.index(name)]

    def flag(self, name: str) -> Tensor:
        """B, H. On a day that has a like, only `has_like` says that it is an occasion."""
        return self.day_flags[..., DAY_FLAGS.index(name)]

    def without(self, *names: str) -> "Window":
        """With these channels of KNOWN at zero, before the origin and after it."""
        kept = torch.tensor([name not in names for name in KNOWN], device=self.known.device)
        return replace(self, known=self.known * kept, known_past=self.known_past * kept)

    def without_own(self, name: str) -> "Window":
        """Without one of the user's columns or kinds of event."""
        return replace(self, own={channel: values for channel, values in self.own.items() if input_of(channel) != name})

    def weekly_profile(self) -> Tensor:
        """B, H, N: the median of four weeks, whatever days those were. Where there is none, `usual_ahead`."""
        return first_finite(quantiles_of(self.weeks, (0.5,))[0], self.usual_ahead())

    def usual_ahead(self) -> Tensor:
        """B, H, N: what is usual for that weekday or occasion, else for that kind of day, else the recent mean."""
        return first_finite(self.lag("weekly_median"), self.lag("alike_median"), self.mean[:, None])

    def newest(self) -> tuple[Tensor, Tensor]:
        """B, N each: the last reading, NaN without a recent one, and how many steps are missing since."""
        place = torch.arange(RECENT_STEPS, device=self.recent.device, dtype=self.recent.dtype)[:, None]
        last = (self.recent * 0 + place).nan_to_num(0).amax(1).long()  # times zero keeps only the NaNs
        return self.recent.gather(1, last[:, None])[:, 0], RECENT_STEPS - 1 - last


def input_of(channel: str) -> str:
    """The name of the user's column or kind of event that a channel belongs to."""
    return channel.partition(":")[0]


def is_of_events(channel: str) -> bool:
    return ":" in channel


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
        self._take_up_days()
        self._ahead = torch.arange(panel.task.horizon, device=device)
        self._recent = torch.arange(-RECENT_STEPS, 0, device=device)
        self._bin_ends = torch.tensor(BIN_WIDTHS, device=device).repeat_interleave(BINS).cumsum(0) - RECENT_STEPS - 1
        # An uneven stride, so that a sensor which reports every n-th step is not missed.
        sample = torch.linspace(-SCALE_DAYS * panel.task.steps_per_day, -BINS - 1, SCALE_SAMPLES - BINS).long()
        self._scale_sample = torch.cat([sample.unique().to(device), self._recent[-BINS:]])
        older = torch.linspace(-LOOKBACK_DAYS, -SCALE_DAYS, OLDER_SAMPLES + 1)[1:] * panel.task.steps_per_day
        self._older_sample = older.long().to(device)

    def with_panel(self, **changes: Any) -> "Windows":
        """Returns windows with another calendar or other inputs. They share these readings, which are not copied."""
        other = copy.copy(self)
        other.panel = replace(self.panel, **changes)
        other._take_up_days()
        return other

    def with_level(self, level: Level) -> "Windows":
        """Returns windows for another model's level. They share these readings, which are not copied."""
        other = copy.copy(self)
        other.level = level
        return other

    def _take_up_days(self) -> None:
        panel = self.panel
        steps = torch.arange(self.steps, device=panel.values.device)
        # A working day is matched by its weekday, and any other by its kind. So a holiday's weeks are Sundays.
        self._place_in_week = torch.where(panel.day_kind == WORKING, -1 - panel.weekday, panel.day_kind)
        self._alike = _first_wanted(
            panel.earlier, self._ordinary(steps, panel.day_kind, panel.earlier >= 0), ALIKE_DAYS
        )
        self._ratios = self._tiled(panel.ratios).contiguous()
        # A like already shows what the day does to traffic, so the model must not allow for that again.
        is_shown_by_like = panel.day_flags.new_tensor(
            [name in ("holiday", "special_day", "occasion") for name in DAY_FLAGS]
        )
        self._day_flags = panel.day_flags & ~(panel.flag("has_like")[:, None] & is_shown_by_like)

    def cut(self, origins: Tensor, tiles: Tensor) -> Window:
        """The inputs for each pair of an origin (a step of the panel) and a tile."""
        panel = self.panel
        past, ahead = origins[:, None] + self._recent, origins[:, None] + self._ahead
        bin_ends = origins[:, None] + self._bin_ends
        alike_past = self._alike[past.clamp_min(0)].mT  # step 0 has no earlier days
        sample = self.readings(origins[:, None] + self._scale_sample, tiles)
        limits = Limits.of(panel.task.measure, sample, self.level.spread)
        ordinary, _ = limits.of_days(self.readings(alike_past, tiles))
        lags, lag_range, weeks = self._lags(origins, ahead, tiles, limits)
        ratio = self._ratio(ahead, tiles)
        usual = ordinary * self._ratio(past.clamp_min(0), tiles)
        older = self.readings(origins[:, None] + self._older_sample, tiles)
        mean, spread, reporting = self._mean_spread_and_reporting(
            without_those_above(sample, limits.ceiling), older, self.former_level(origins, tiles)
        )
        known_steps = torch.cat([bin_ends, ahead], 1)
        all_known = self.known(origins, known_steps, tiles)
        known_past, known = all_known.tensor_split([bin_ends.shape[1]], 1)
        return Window(
            recent=limits.tamed(self.readings(past, tiles), usual),
            usual=usual,
            lags=lags * ratio[..., None],
            lag_range=lag_range * ratio,
            weeks=weeks,
            ratio=ratio,
            day_kind=panel.day_kind[ahead],
            mean=mean,
            spread=spread,
            ceiling=limits.ceiling[:, 0],
            reporting=reporting,
            known_past=known_past,
            known=known,
            own=self.own(origins, known_steps, tiles),
            past_day_flags=self._day_flags[bin_ends.clamp_min(0)],
            day_flags=self._day_flags[ahead],
            minute_of_day=panel.minute_of_day[ahead],
            weekday=panel.weekday[ahead],
            attributes=panel.attributes[panel.tiles[tiles]],
        )

    def targets(self, origins: Tensor, tiles: Tensor, stop: int) -> Tensor:
        """B, H, N: what was then read; NaN from step `stop` on."""
        ahead = origins[:, None] + self._ahead
        return self.readings(ahead.masked_fill(ahead >= stop, -1), tiles)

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

    def own(self, origins: Tensor, steps: Tensor, tiles: Tensor) -> dict[str, Tensor]:
        """By channel (B, steps, N): the user's own inputs at `steps`, as known at the origin."""
        members = self.panel.tiles[tiles]
        found = {name: channel.look_up(origins, steps, members) for name, channel in self.panel.own.items()}
        return {name: (values / is_known)[..., 0] for name, (values, is_known) in found.items()}  # 0 / 0 is NaN

    def former_level(self, origins: Tensor, tiles: Tensor) -> Tensor:
        """B, N: what each segment read in the year before, or 0."""
        members = self.panel.tiles[tiles]
        return self.panel.former_levels[self.panel.former_row[origins, None], members] * (members >= 0)

    def readings(self, steps: Tensor, tiles: Tensor) -> Tensor:
        """The readings at `steps` (B, ...) in each pair's tile, as (B, ..., N). A negative step gives NaN."""
        return _rows(self._by_tile, steps.clamp_min(-1) + 1, tiles)

    def _ratio(self, steps: Tensor, tiles: Tensor) -> Tensor:
        return _rows(self._ratios, self.panel.ratio_row[steps], tiles).float()

    def _ordinary(self, steps: Tensor, label: Tensor, is_over: Tensor) -> Tensor:
        """For each step and each earlier day, whether that is an ordinary day with the step's `label`.

        Where no ordinary day has the label, occasions count too.
        """
        earlier = self.panel.earlier[steps]
        is_match = is_over & (label[earlier] == label[steps][..., None])
        is_ordinary = is_match & ~self.panel.flag("occasion")[earlier]
        return is_ordinary.where(is_ordinary.any(-1, keepdim=True), is_match)

    def _lags(self, origins: Tensor, ahead: Tensor, tiles: Tensor, limits: Limits) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the lags, how far the days of the same kind differ, and the plain earlier weeks."""
        earlier = self.panel.earlier[ahead]  # B, H, days
        before = earlier < origins[:, None, None]
        is_over = before & (earlier >= 0)
        alike_days = _first_wanted(earlier, self._ordinary(ahead, self.panel.day_kind, is_over), ALIKE_DAYS)
        alike = self.readings(alike_days.mT, tiles)
        weekly = self.readings(
            _first_wanted(earlier, self._ordinary(ahead, self._place_in_week, is_over), WEEKS).mT, tiles
        )
        weeks = self.readings(_first_wanted(earlier[..., 6::7], before[..., 6::7], WEEKS).mT, tiles)
        # The last day says nothing about an occasion, nor an occasion about the next day.
        last = _first_wanted(earlier, before, 1)[..., 0]
        is_occasion = self.panel.flag("occasion")
        is_misleading = (is_occasion[last] | is_occasion[ahead]) & (alike_days[..., 0] >= 0)
        last_day = self.readings(alike_days[..., 0].where(is_misleading, last), tiles)
        alike_mean, limit = limits.of_days(alike)
        alike, weekly, weeks = (without_those_above(days, limit[:, None]) for days in (alike, weekly, weeks))
        low, alike_median, high = quantiles_of(alike, (0.2, 0.5, 0.8))
        [weekly_median] = quantiles_of(weekly, (0.5,))
        lags = {
            "alike_mean": alike_mean,
            "alike_median": alike_median,
            "weekly_median": weekly_median,
            "last_week": weekly[:, 0],
            "last_alike_day": alike[:, 0],
            "last_day": without_those_above(last_day, limit),
        }
        return torch.stack([lags[name] for name in LAGS], -1), high - low, weeks

    def _mean_spread_and_reporting(
        self, sample: Tensor, older: Tensor, former: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A silent segment falls back on older weeks, on its former level, on its tile, and last on the network."""
        count, mean, spread = moments_of(sample)
        _, older_mean, older_spread = moments_of(without_those_above(older, 3 * peak_of(older)[:, None]))
        mean = older_mean.where(spread.isnan() & older_spread.isfinite(), mean)
        spread = first_finite(spread, older_spread)
        tile_mean = mean.nanmean(1, keepdim=True).nan_to_num(self.level.mean)
        tile_spread = spread.nanmean(1, keepdim=True).nan_to_num(self.level.spread)
        former = former.where(mean.isnan() & (former > 0), math.nan)
        spread = first_finite(spread, tile_spread * former / tile_mean.clamp_min(1e-3), tile_spread)
        mean = first_finite(mean, former, tile_mean)
        return mean, spread.clamp_min(0.1 * self.level.spread), count / sample.shape[1]


def replayed_days(task: Task) -> int:
    """How many days' origins give every lead time a week of known errors."""
    return CALIBRATION_DAYS + task.horizon_s // DAY_S


def history_steps(task: Task) -> int:
    """How many steps before an origin its forecast can read, with spare days for the day begun and a clock change."""
    return (lag_days(task) + replayed_days(task) + 2) * task.steps_per_day + RECENT_STEPS


def _rows(by_tile: Tensor, rows: Tensor, tiles: Tensor) -> Tensor:
    """Takes a table (tile, row, place) and `rows` (B, ...) of each pair's tile. Returns B, ..., N."""
    tile_starts = tiles.view(-1, *[1] * (rows.ndim - 1)) * by_tile.shape[1]
    return by_tile.flatten(0, 1).index_select(0, (rows + tile_starts).flatten()).view(*rows.shape, -1)


def _first_wanted(steps: Tensor, wanted: Tensor, count: int) -> Tensor:
    """The first `count` wanted steps along the last axis, padded with -1."""
    place = (wanted.cumsum(-1) * wanted).clamp_max(count + 1)
    return steps.new_full((*steps.shape[:-1], count + 2), -1).scatter_(-1, place, steps)[..., 1:-1]


def free_flow_or_busy_levels(panel: Panel, origin: int, segments: Tensor) -> Tensor:
    """What 15% of each segment's readings exceeded in the two weeks before: its free-flow speed, or its busy volume.

    For travel times, it is what 15% stayed under. NaN without a reading.
    """
    steps = torch.linspace(origin - SCALE_DAYS * panel.task.steps_per_day, origin - 1, SCALE_SAMPLES).long().unique()
    sample = panel.values[steps[steps >= 0]].T[segments].contiguous()
    rank = (count_of(sample) - 1).clamp_min(0) * (0.15 if panel.task.measure == "travel_time" else 0.85)
    sample.numpy().sort()  # in place; NaN comes last
    return sample.gather(1, rank.round().long()[:, None])[:, 0]
