"""Tidy weather and events, put on a panel's grid."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.known_ahead import KnownAhead
from traffic_tfm.panel.panel import WEATHER_RATES, WeatherAhead
from traffic_tfm.roads.space import cartesian_m
from traffic_tfm.task import HOUR_S

KEY = ["series", "step", "known_from"]


def _known_ahead(
    series: NDArray[np.integer], rows: pd.DataFrame, columns: list[str], grid: Grid, has_source: bool
) -> KnownAhead:
    keys = torch.tensor(rows[KEY].to_numpy(np.int64))
    values = torch.tensor(rows[columns].to_numpy(np.float32))
    return KnownAhead.of(torch.tensor(series).long(), keys, values, grid.steps, has_source)


def weather_on_grid(
    weather: pd.DataFrame,
    stations: pd.DataFrame,
    segment_ids: "pd.Index[str]",
    centres_m: NDArray[np.float64],
    grid: Grid,
    ahead: bool,
) -> tuple[KnownAhead, WeatherAhead]:
    """Observed weather is known once its interval is over, and a forecast from its issue time.

    With `ahead`, observed weather also stands in for the hours that no stored forecast covers.
    """
    weather = weather[weather["precipitation_mm"].notna()]
    start = grid.position(weather["time"])
    end = start + weather["interval_s"].to_numpy() / grid.step_s
    hours = weather["interval_s"] / HOUR_S
    rates = {
        WEATHER_RATES[0]: weather["precipitation_mm"] / hours,
        WEATHER_RATES[1]: weather["snowfall_cm"].fillna(0) / hours,
    }
    issued = np.ceil(grid.position(weather["issued"]))
    rows = pd.DataFrame({"station": weather["station"], "issued": issued, "over": np.ceil(end), **rates})
    # A row gives its rate to the steps whose middle it covers; one shorter than a step, to the step it is in.
    short = end - start < 1 - 1e-6
    first = np.where(short, np.floor(start), np.ceil(start - 0.5))
    rows = grid.spread(rows, first, np.where(short, first + 1, np.ceil(end - 0.5)))
    observed, forecasts = rows[rows["issued"].isna()], rows[rows["issued"].notna()]
    parts = [observed.assign(known_from=observed["over"])]
    source: WeatherAhead = "none"
    if ahead:
        forecast_steps = forecasts[["station", "step"]].drop_duplicates()
        covered = observed[["station", "step"]].merge(forecast_steps, how="left", indicator=True)
        stand_ins = observed[(covered["_merge"] == "left_only").to_numpy()]
        parts += [forecasts.assign(known_from=forecasts["issued"]), stand_ins.assign(known_from=0)]
        source = "observed" if len(stand_ins) else "forecast"
    rows = pd.concat(parts).groupby(["station", "step", "known_from"], as_index=False)[list(WEATHER_RATES)].mean()

    series, choices = _choose_stations(stations, segment_ids, centres_m)
    rows = choices.merge(rows, on="station")
    rows = rows[rows["rank"] == rows.groupby(["series", "step"])["rank"].transform("min")]
    return _known_ahead(series, rows, list(WEATHER_RATES), grid, len(weather) > 0), source


def _choose_stations(
    stations: pd.DataFrame, segment_ids: "pd.Index[str]", centres_m: NDArray[np.float64]
) -> tuple[NDArray[np.intp], pd.DataFrame]:
    """Each segment's series, and each series' stations by rank: the next one fills the gaps of the one before.

    First comes a station with the segment's own id, then the three nearest, then one without a position.
    """
    positions = cartesian_m(stations["longitude"], stations["latitude"])
    with_position = np.flatnonzero(np.isfinite(positions).all(1))
    chosen = np.full((len(segment_ids), 5), -1)
    chosen[:, 0] = stations.index.get_indexer(segment_ids)
    if len(with_position):
        located = np.isfinite(centres_m[:, 0])
        middle = centres_m[located].mean(0) if located.any() else positions[with_position].mean(0)
        nearest = KDTree(positions[with_position]).query(np.where(located[:, None], centres_m, middle), k=3)[1]
        chosen[:, 1:4] = np.append(with_position, -1)[nearest]
    without_position = np.flatnonzero(~np.isfinite(positions).all(1) & ~stations.index.isin(segment_ids))
    chosen[:, 4] = without_position[0] if len(without_position) else -1
    distinct, series = np.unique(chosen, axis=0, return_inverse=True)
    number, rank = np.nonzero(distinct >= 0)
    ranked = pd.DataFrame({"series": number, "rank": rank, "station": stations.index[distinct[number, rank]]})
    return series.ravel(), ranked


def works_on_grid(events: pd.DataFrame, segment_ids: "pd.Index[str]", grid: Grid, has_source: bool) -> KnownAhead:
    """Where events overlap, the heaviest of those announced counts."""
    segment = segment_ids.get_indexer(pd.Index(events["segment_id"]))
    known_from = np.nan_to_num(np.ceil(grid.position(events["announced"]))).clip(0, grid.steps)
    rows = pd.DataFrame({"series": segment, "known_from": known_from, "impact": events["impact"].to_numpy()})
    first = np.floor(grid.position(events["start"]))
    stop = np.nan_to_num(np.ceil(grid.position(events["end"])), nan=grid.steps)
    rows = grid.spread(rows, first, np.where(segment >= 0, stop, first)).sort_values("known_from", kind="stable")
    rows["impact"] = rows.groupby(["series", "step"])["impact"].cummax().to_numpy()
    all_segments = np.arange(len(segment_ids))
    series = np.where(np.isin(all_segments, segment), all_segments, -1)  # segments without events share one
    return _known_ahead(series, rows, ["impact"], grid, has_source)
