"""Tidy weather and events, put on a panel's grid."""

from dataclasses import dataclass
from typing import Self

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


def known_ahead(
    series: NDArray[np.integer], rows: pd.DataFrame, columns: list[str], grid: Grid, has_source: bool
) -> KnownAhead:
    keys = torch.tensor(rows[KEY].to_numpy(np.int64))
    values = torch.tensor(rows[columns].to_numpy(np.float32))
    return KnownAhead.of(torch.tensor(series).long(), keys, values, grid.steps, has_source)


@dataclass(frozen=True)
class Stations:
    """Segments with the same choice of stations share a series. The next station fills the gaps of the one before."""

    series: NDArray[np.intp]  # by segment
    ranked: pd.DataFrame  # series, rank, station

    @classmethod
    def chosen(cls, stations: pd.DataFrame, segment_ids: "pd.Index[str]", centres_m: NDArray[np.float64]) -> Self:
        """First comes a station with the segment's own id, then the three nearest, then one without a position."""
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
        return cls(series.ravel(), ranked)


def weather_on_grid(
    weather: pd.DataFrame, stations: Stations, grid: Grid, ahead: bool
) -> tuple[KnownAhead, WeatherAhead]:
    weather = weather[weather["precipitation_mm"].notna()]
    hours = weather["interval_s"] / HOUR_S
    rates = {
        WEATHER_RATES[0]: weather["precipitation_mm"] / hours,
        WEATHER_RATES[1]: weather["snowfall_cm"].fillna(0) / hours,
    }
    return _on_grid(weather, rates, stations, grid, ahead)


def temperature_on_grid(weather: pd.DataFrame, stations: Stations, grid: Grid, ahead: bool) -> KnownAhead:
    weather = weather[weather["temperature_c"].notna()]
    return _on_grid(weather, {"temperature_c": weather["temperature_c"]}, stations, grid, ahead)[0]


def _on_grid(
    weather: pd.DataFrame, columns: "dict[str, pd.Series[float]]", stations: Stations, grid: Grid, ahead: bool
) -> tuple[KnownAhead, WeatherAhead]:
    """Observed weather is known once its interval is over, and a forecast from its issue time.

    With `ahead`, observed weather also stands in for the hours that no stored forecast covers.
    """
    start = grid.position(weather["time"])
    end = start + weather["interval_s"].to_numpy() / grid.step_s
    issued = np.ceil(grid.position(weather["issued"]))
    rows = pd.DataFrame({"station": weather["station"], "issued": issued, "over": np.ceil(end), **columns})
    rows = grid.spread_by_middle(rows, start, end)
    observed, forecasts = rows[rows["issued"].isna()], rows[rows["issued"].notna()]
    parts = [observed.assign(known_from=observed["over"])]
    source: WeatherAhead = "none"
    if ahead:
        forecast_steps = forecasts[["station", "step"]].drop_duplicates()
        covered = observed[["station", "step"]].merge(forecast_steps, how="left", indicator=True)
        stand_ins = observed[(covered["_merge"] == "left_only").to_numpy()]
        parts += [forecasts.assign(known_from=forecasts["issued"]), stand_ins.assign(known_from=0)]
        source = "observed" if len(stand_ins) else "forecast"
    rows = pd.concat(parts).groupby(["station", "step", "known_from"], as_index=False)[list(columns)].mean()

    rows = stations.ranked.merge(rows, on="station")
    rows = rows[rows["rank"] == rows.groupby(["series", "step"])["rank"].transform("min")]
    return known_ahead(stations.series, rows, list(columns), grid, len(weather) > 0), source


def works_on_grid(events: pd.DataFrame, segment_ids: "pd.Index[str]", grid: Grid, has_source: bool) -> KnownAhead:
    """Where events overlap, the heaviest of those announced counts."""
    events = events[events["impact"] > 0]
    segment = segment_ids.get_indexer(pd.Index(events["segment_id"]))
    known_from = grid.first_origin_to_know(events["announced"])
    rows = pd.DataFrame({"series": segment, "known_from": known_from, "impact": events["impact"].to_numpy()})
    first = np.floor(grid.position(events["start"]))
    stop = np.nan_to_num(np.ceil(grid.position(events["end"])), nan=grid.steps)
    rows = grid.spread(rows, first, np.where(segment >= 0, stop, first)).sort_values("known_from", kind="stable")
    rows["impact"] = rows.groupby(["series", "step"])["impact"].cummax().to_numpy()
    all_segments = np.arange(len(segment_ids))
    series = np.where(np.isin(all_segments, segment), all_segments, -1)  # segments without events share one
    return known_ahead(series, rows, ["impact"], grid, has_source)
