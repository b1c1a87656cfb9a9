"""A generated city: nothing in it was measured.

Directed streets on a grid carry rush hours, jams that spread upstream, rain, holidays, roadworks and dead sensors.
Axes: T steps, N segments.
"""

from dataclasses import dataclass
from itertools import product

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.signal import lfilter

ZONE = "Europe/Berlin"
STEP = pd.Timedelta("15min")
STEPS_PER_DAY = 96
BLOCK_M = 600
AVENUES = "ABCDEFGHIJKL"
CENTRE = (10.0, 52.6)  # longitude, latitude
AHEAD = 2 * STEPS_PER_DAY  # weather, works and holidays reach this far past the readings

Array = NDArray[np.float64]


@dataclass(frozen=True)
class City:
    segments: gpd.GeoDataFrame
    observations: pd.DataFrame
    weather: pd.DataFrame
    events: pd.DataFrame
    holidays: pd.DataFrame


def generate_city(end: pd.Timestamp, days: int = 84, blocks: int = 4, seed: int = 0) -> City:
    """Readings up to `end`, on a grid of `blocks` by `blocks` junctions."""
    random = np.random.default_rng(seed)
    segments = _streets(blocks, random)
    steps = days * STEPS_PER_DAY
    times = pd.date_range(end.floor(STEP) - steps * STEP, periods=steps + AHEAD, freq=STEP)
    weather = _weather(times, random)
    rain = weather.set_index("time")["precipitation_mm"].reindex(times, method="ffill").to_numpy()
    holidays = _holidays(times, random)
    events, works = _roadworks(times, segments, random)
    demand = _demand(times, holidays, segments, random) * (1 - 0.1 * np.minimum(rain, 2))[:, None]
    volume, speed = _traffic(demand, rain, works, segments, random)
    _break_sensors(volume[:-AHEAD], speed[:-AHEAD], random)
    index = pd.MultiIndex.from_product([times[:-AHEAD], segments["segment_id"]], names=["time", "segment_id"])
    observations = pd.DataFrame({"volume": volume[:-AHEAD].ravel(), "speed": speed[:-AHEAD].ravel().round(1)}, index)
    observations = observations.dropna(how="all").reset_index()
    return City(segments.drop(columns="inbound"), observations, weather, events, holidays)


def _streets(blocks: int, random: np.random.Generator) -> gpd.GeoDataFrame:
    junctions = {
        node: (np.array(node) - (blocks - 1) / 2 + random.normal(0, 0.08, 2)) * BLOCK_M
        for node in product(range(blocks), repeat=2)
    }
    degrees = np.array([1 / np.cos(np.radians(CENTRE[1])), 1]) / 111_200
    rows = []
    for (a, start), (b, end) in product(junctions.items(), repeat=2):
        if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1:
            avenue = a[0] == b[0]
            main = (a[0] if avenue else a[1]) == blocks // 2
            rows.append(
                {
                    "segment_id": f"{AVENUES[a[0]]}{a[1] + 1}-{AVENUES[b[0]]}{b[1] + 1}",
                    "name": f"Avenue {AVENUES[a[0]]}" if avenue else f"Street {a[1] + 1}",
                    "road_class": "primary" if main else "secondary",
                    "lanes": 3 if main else 2,
                    "speed_limit": 70 if main else 50,
                    "length_m": round(float(np.linalg.norm(end - start))),
                    "from_node": str(a),
                    "to_node": str(b),
                    "inbound": np.linalg.norm(end) < np.linalg.norm(start),
                    "geometry": shapely.LineString((CENTRE + np.array([start, end]) * degrees).round(6)),
                }
            )
    return gpd.GeoDataFrame(rows, crs="EPSG:4326")


def _drift(random: np.random.Generator, memory: float, *shape: int) -> Array:
    """Noise of unit size that changes slowly along the first axis."""
    return np.asarray(lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=shape), axis=0))


def _weather(times: pd.DatetimeIndex, random: np.random.Generator) -> pd.DataFrame:
    hours = pd.date_range(times[0].floor("h"), times[-1], freq="h")
    rain = 3 * (_drift(random, 0.7, len(hours)) - 0.9).clip(0)
    temperature = 12 - 4 * np.cos((hours.hour.to_numpy() - 3) * np.pi / 12) + 3 * _drift(random, 0.99, len(hours))
    return pd.DataFrame({"time": hours, "temperature_c": temperature.round(1), "precipitation_mm": rain.round(1)})


def _holidays(times: pd.DatetimeIndex, random: np.random.Generator) -> pd.DataFrame:
    """The city has more than any real one, so that a few weeks are enough to learn them."""
    weekdays = pd.bdate_range(times[0].date(), times[-1].date())
    chosen = weekdays[[start + int(random.integers(3)) for start in range(0, len(weekdays) - 2, 6)]]
    return pd.DataFrame({"date": chosen.date, "name": "Town holiday"})


def _roadworks(
    times: pd.DatetimeIndex, segments: pd.DataFrame, random: np.random.Generator
) -> tuple[pd.DataFrame, Array]:
    works = np.zeros((len(times), len(segments)))
    rows = []
    for _ in range(len(times) * len(segments) // 1500):
        start = int(random.integers(len(times) - 50))
        segment = int(random.integers(len(segments)))
        stop = start + int(random.integers(8, 48))
        works[start:stop, segment] = 0.5
        announced = times[start] - pd.Timedelta(days=7)
        rows.append((segments["segment_id"].iloc[segment], times[start], times[stop], "lane closure", announced))
    return pd.DataFrame(rows, columns=["segment_id", "start", "end", "impact", "announced"]).sort_values("start"), works


def _demand(
    times: pd.DatetimeIndex, holidays: pd.DataFrame, segments: pd.DataFrame, random: np.random.Generator
) -> Array:
    """T, N, as a share of each street's capacity. Mornings flow towards the centre and evenings away from it."""
    local = times.tz_convert(ZONE)
    hour = (local.hour + local.minute / 60).to_numpy()[:, None]
    rest = (local.day_of_week >= 5) | pd.Index(local.date).isin(holidays["date"])

    def peak(at: float, width: float) -> Array:
        return np.asarray(np.exp(-(((hour - at) / width) ** 2)))

    morning = np.where(segments["inbound"], 0.7, 0.35)
    working = 0.45 * peak(13, 6.5) + morning * peak(7.75, 1.3) + (0.95 - morning) * peak(17, 1.6)
    shape = 0.04 + np.where(rest[:, None], 0.4 * peak(14.5, 5), working)
    noise = 0.05 * _drift(random, 0.98, len(times), 1) + 0.05 * _drift(random, 0.9, len(times), len(segments))
    return np.asarray(shape * random.uniform(0.7, 1.1, len(segments)) * np.exp(noise))


def _traffic(
    demand: Array, rain: Array, works: Array, segments: pd.DataFrame, random: np.random.Generator
) -> tuple[Array, Array]:
    """Volumes and speeds. What a street cannot pass waits in a queue, which holds back the streets that feed it."""
    starts, ends = segments["from_node"].to_numpy(), segments["to_node"].to_numpy()
    feeds = (ends[:, None] == starts) & (starts[:, None] != ends)
    wet = np.minimum(rain, 3)[:, None] / 3
    incidents = lfilter(np.ones(4), 1, random.random(demand.shape) < 0.0008, axis=0).clip(0, 1)
    capacity = (1 - works) * (1 - 0.15 * wet) * (1 - 0.6 * incidents)
    passed, queue = np.zeros_like(demand), np.zeros_like(demand)
    for step in range(1, len(demand)):
        room = capacity[step] * (1 - 0.45 * np.minimum((feeds * queue[step - 1]).max(1), 1))
        waiting = demand[step] + 0.7 * queue[step - 1]  # the rest turn off or give up
        passed[step] = np.minimum(waiting, room)
        queue[step] = waiting - passed[step]
    volume = random.poisson(passed * 200 * segments["lanes"].to_numpy()).astype(float)
    free = segments["speed_limit"].to_numpy() * (1 - 0.25 * wet) * (1 - 0.6 * works)
    speed = free / (1 + 0.3 * passed**3 + 2.5 * queue) * np.exp(random.normal(0, 0.025, demand.shape))
    return volume, np.where(volume > 0, speed, np.nan)


def _break_sensors(volume: Array, speed: Array, random: np.random.Generator) -> None:
    """Outages everywhere, and at the end one sensor that is silent and one that flickers near zero."""
    for segment in range(volume.shape[1]):
        start = random.integers(len(volume))
        outage = slice(start, start + random.integers(4, STEPS_PER_DAY))
        volume[outage, segment] = speed[outage, segment] = np.nan
    silent, flickering = random.choice(volume.shape[1], 2, replace=False)
    last = slice(-3 * STEPS_PER_DAY // 2, None)
    volume[last, silent] = speed[last, silent] = speed[last, flickering] = np.nan
    volume[last, flickering] = random.poisson(0.2, len(volume[last]))
