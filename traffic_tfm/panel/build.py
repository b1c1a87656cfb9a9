"""Readings and their context become a panel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from traffic_tfm.instants import as_seconds
from traffic_tfm.panel.context import Context, stations_with
from traffic_tfm.panel.day_flags import DAY_FLAGS
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.history import History
from traffic_tfm.panel.likes import Likes
from traffic_tfm.panel.own_inputs import own_on_grid
from traffic_tfm.panel.panel import ROAD_ATTRIBUTES, Panel, lag_days
from traffic_tfm.panel.weather_and_works import Stations, temperature_on_grid, weather_on_grid, works_on_grid
from traffic_tfm.panel.windows import RECENT_STEPS, history_steps
from traffic_tfm.roads.space import centres_m
from traffic_tfm.roads.tiles import make_tiles
from traffic_tfm.task import DAY_S, TEMPERATURE, Task

MAX_RATIO = 20  # of an occasion to its usual
# OpenStreetMap's words, from the largest roads down. A number, such as a functional class, counts as it is.
ROAD_CLASSES = {
    "motorway|freeway|interstate": 1,
    "trunk|expressway": 2,
    "primary|arterial": 3,
    "secondary|collector": 4,
    "tertiary": 5,
    "residential|local|service|unclassified": 6,
}


def load_panel(
    history: History,
    first: pd.Timestamp | None = None,
    last: pd.Timestamp | None = None,
    future_weather: bool | None = None,
) -> Panel:
    """Loads the inputs and targets for the origins from `first` to `last`. By default it loads everything."""
    start = history.floor(history.first) - RECENT_STEPS * history.step
    if first:
        start = max(start, first - history_steps(history.task) * history.step)
        start = min(start, first - RECENT_STEPS * history.step)
    stop = (last or history.floor(history.until)) + (history.task.horizon + 1) * history.step
    grid = history.grid(start, stop)
    context = history.context(start)
    if future_weather is None:
        future_weather = history.has_weather_forecasts(context)
    values = history.values(grid)
    likes = Likes(context.calendar, history.archive(reader(history, grid, values)))
    return build_panel(history.task, grid, history.segment_ids, values, context, future_weather, likes)


def reader(history: History, grid: Grid, values: NDArray[np.float32]) -> Callable[[Grid], NDArray[np.float32]]:
    """Reads any steps of `history`. Those on `grid` are taken from `values`."""

    def read(steps: Grid) -> NDArray[np.float32]:
        place = (steps.start_s - grid.start_s) // grid.step_s
        is_loaded = 0 <= place <= grid.steps - steps.steps
        return values[place : place + steps.steps] if is_loaded else history.values(steps)

    return read


def build_panel(
    task: Task,
    grid: Grid,
    segment_ids: "pd.Index[str]",
    values: NDArray[np.float32],
    context: Context,
    future_weather: bool,
    likes: Likes,
) -> Panel:
    """`segment_ids` are sorted, so that the order of files and rows changes nothing."""
    segments = context.segments.set_index("segment_id").reindex(segment_ids)
    centres = centres_m(segments.geometry)
    links = np.stack([segment_ids.get_indexer(pd.Index(context.links[end])) for end in ("from_id", "to_id")], 1)
    tiles, core = make_tiles(centres, links[(links >= 0).all(1)])
    attributes = segments.assign(road_class=_road_class(segments["road_class"]))[list(ROAD_ATTRIBUTES)]

    local, local_s = _local_clock(grid, context.zone)
    stations = Stations.chosen(context.stations, segment_ids, centres)
    weather, weather_ahead = weather_on_grid(context.weather, stations, grid, future_weather)
    own = own_on_grid(context.events, context.inputs, segment_ids, grid)
    if context.uses_temperature:
        thermometers = Stations.chosen(stations_with(context.weather, "temperature_c"), segment_ids, centres)
        own[TEMPERATURE] = temperature_on_grid(context.weather, thermometers, grid, future_weather)
    former_row, former_levels = likes.archive.former_levels(as_seconds(grid.times()).astype(np.int64))
    return Panel(
        task=task,
        start_s=grid.start_s,
        segment_ids=segment_ids.tolist(),
        values=torch.from_numpy(values),
        tiles=torch.from_numpy(tiles),
        core=torch.from_numpy(core),
        attributes=torch.tensor(attributes.to_numpy(np.float32)),
        minute_of_day=torch.tensor(local_s % DAY_S // 60),
        weekday=torch.tensor(local.day_of_week.to_numpy(np.int64)),
        **day_columns(grid, likes),
        former_row=torch.from_numpy(former_row),
        former_levels=torch.from_numpy(former_levels),
        earlier=torch.from_numpy(_same_clock_earlier(local_s, lag_days(task))),
        weather=weather,
        works=works_on_grid(context.events, segment_ids, grid, context.has_events),
        weather_ahead=weather_ahead,
        own=own,
    )


def _local_clock(grid: Grid, zone: str) -> tuple[pd.DatetimeIndex, NDArray[np.int64]]:
    local = grid.times().tz_convert(zone).tz_localize(None)
    return local, as_seconds(local).astype(np.int64)


def day_columns(grid: Grid, likes: Likes) -> dict[str, Any]:
    """The fields of a panel that the calendar of `likes` decides."""
    local, local_s = _local_clock(grid, likes.archive.zone)
    day_of_step = local_s // DAY_S - local_s.min() // DAY_S
    days = likes.calendar.describe(local.min().date(), local.max().date())
    has_like = np.zeros(len(days), bool)
    first_row = np.zeros(len(days), np.int64)
    ratios = [np.ones((1, likes.archive.segment_count), np.float16)]
    places = np.flatnonzero(days["occasion"])
    for place, occasion in zip(places, likes.of(list(days.index[places])), strict=True):
        has_like[place] = occasion.has_like
        if occasion.ratio is not None:
            first_row[place] = sum(map(len, ratios))
            ratios.append(occasion.ratio.clip(0, MAX_RATIO).astype(np.float16))
    steps = days.assign(has_like=has_like).iloc[day_of_step]
    row = first_row[day_of_step]
    return {
        "day_kind": torch.tensor(steps["kind"].to_numpy(np.int8)),
        "day_flags": torch.tensor(steps[list(DAY_FLAGS)].to_numpy(bool)).contiguous(),
        "ratio_row": torch.tensor(np.where(row > 0, row + local_s % DAY_S // grid.step_s, 0)),
        "ratios": torch.from_numpy(np.concatenate(ratios)),
    }


def _same_clock_earlier(local_s: NDArray[np.int64], days: int) -> NDArray[np.int64]:
    """T, days: the step with the same local time 1, 2, ... days before.

    If autumn repeats that time, its first step counts. If spring skips it, the result is -1.
    """
    clocks, first = np.unique(local_s, return_index=True)
    wanted = local_s - np.arange(1, days + 1)[:, None] * DAY_S
    place = clocks.searchsorted(wanted)
    return np.ascontiguousarray(np.where(clocks[place] == wanted, first[place], -1).T)


def _road_class(names: "pd.Series[str]") -> "pd.Series[float]":
    text = names.astype("str").str.lower()
    rank = pd.to_numeric(text, errors="coerce").where(lambda number: number >= 0)
    for words, value in ROAD_CLASSES.items():
        rank = rank.mask(rank.isna() & text.str.contains(words), value)
    return rank
