"""Panels from a project's store."""

import pandas as pd

from traffic_tfm.panel.build import Surroundings, build_panel
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import RECENT_STEPS, history_steps
from traffic_tfm.tidy import WEATHER_KEY


def load_panel(
    history: History,
    first: pd.Timestamp | None = None,
    last: pd.Timestamp | None = None,
    future_weather: bool | None = None,
) -> Panel:
    """What origins from `first` to `last` need, with their targets. By default, everything."""
    start = history.floor(history.first) - RECENT_STEPS * history.step
    if first:
        start = min(max(start, first - history_steps(history.task) * history.step), first - RECENT_STEPS * history.step)
    stop = (last or history.floor(history.until)) + (history.task.horizon + 1) * history.step
    grid = history.grid(start, stop)
    return build_panel(
        history.task, grid, history.segment_ids, history.values(grid), load_surroundings(history, start, future_weather)
    )


def load_surroundings(history: History, start: pd.Timestamp, future_weather: bool | None) -> Surroundings:
    store, config = history.store, history.config
    weather = store.weather(start - pd.Timedelta(days=1))
    if future_weather is None:
        # Weather that reaches past the readings, or has issue times, shows that the project gets forecasts.
        ends = weather["time"] + pd.to_timedelta(weather["interval_s"], unit="s")
        has_source = (
            config.open_meteo or weather["issued"].notna().any() or (ends > history.until + pd.Timedelta(hours=1)).any()
        )
        future_weather = bool(has_source) if config.future_weather is None else config.future_weather
    # A status column tells of a closure only once its interval is over.
    closed = store.readings.closures(start)
    over = closed["time"] + pd.Timedelta(seconds=config.step)
    closures = pd.DataFrame(
        {
            "segment_id": closed["segment_id"].astype("str"),
            "start": closed["time"],
            "end": over,
            "announced": over,
            "impact": 1.0,
        }
    )
    # Readings lag the clock, so a forecast from their end knows all that is stored, however lately it came.
    edge, planned = history.floor(history.until), store.all_events().dropna(subset="segment_id")
    events = pd.concat(
        [planned.assign(announced=planned["announced"].mask(planned["announced"] > edge, edge)), closures]
    )
    weather = weather.sort_values("issued").assign(issued=weather["issued"].mask(weather["issued"] > edge, edge))
    weather = weather.drop_duplicates(WEATHER_KEY, keep="last")
    calendar = Calendar(config.country, store.special_days.read())
    return Surroundings(
        config.timezone,
        calendar,
        store.geo_segments(),
        store.links.read(),
        weather,
        store.weather_stations(),
        future_weather,
        events,
        config.has_events,
    )
