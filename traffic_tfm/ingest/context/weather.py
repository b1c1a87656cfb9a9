"""Reads weather from tables and from Open-Meteo's CSV and JSON, in one set of units.

A row covers `interval_s` from its `time`. Precipitation and snowfall are the amounts in that interval.
"""

import json
import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import WeatherSource
from traffic_tfm.errors import InputError, NeedsSettingError, some
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells, files, times
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table, frame_table, plain, without_blank_rows
from traffic_tfm.ingest.formats.time_columns import parse_instants, stamp_texts
from traffic_tfm.ingest.readings.intervals import EARLIEST_S, usual_gap_s
from traffic_tfm.instants import as_times, to_utc
from traffic_tfm.task import DAY_S, HOUR_S
from traffic_tfm.tidy import WEATHER_KEY

COLUMNS = {"temperature": "temperature_c", "precipitation": "precipitation_mm", "snowfall": "snowfall_cm"}
# Best first. Open-Meteo's `rain` leaves out showers and snow, which its `precipitation` includes.
NAMES = {
    "temperature": ("temperature", "temperature_2m"),
    "precipitation": ("precipitation", "rain"),
    "snowfall": ("snowfall",),
}
TEMPERATURE_UNITS = {"c": "C", "celsius": "C", "f": "F", "fahrenheit": "F", "k": "K", "kelvin": "K"}
UNITS = TEMPERATURE_UNITS | {"mm": "mm", "cm": "cm", "in": "in", "inch": "in"}
MILLIMETRES = {"mm": 1.0, "cm": 10.0, "in": 25.4}
LIMITS = {"temperature_c": (-90, 60), "precipitation_mm": (0, 305), "snowfall_cm": (0, 50)}  # in an hour


def read_weather(paths: list[Path], source: WeatherSource, zone: str, findings: Findings) -> pd.DataFrame:
    parts = []
    for path in paths:
        reply = open_meteo_reply(path)
        if reply is not None:
            rows = from_open_meteo(reply, str(path), findings)
        else:
            tables = open_tables(path, source, [*source.time, *COLUMNS.values()])
            rows = pd.concat([_from_table(table, source, zone, findings) for table in tables])
        # What lay ahead when the file was saved is a forecast made by then.
        saved = pd.Timestamp(path.stat().st_mtime, unit="s", tz="UTC").floor("s")
        parts.append(rows.assign(issued=rows["issued"].mask(rows["issued"].isna() & (rows["time"] > saved), saved)))
    return pd.concat(parts)


def from_open_meteo(reply: Any, label: str, findings: Findings) -> pd.DataFrame:
    """Reads the JSON for one location or several. One fixed offset holds for a whole series, whatever zone it names."""
    parts = []
    for place in reply if isinstance(reply, list) else [reply]:
        with files.reading(label):
            block = next((name for name in ("hourly", "minutely_15") if name in place), None)
            if block is None:
                raise InputError(f"{label} has no hourly weather. Download it with hourly precipitation.")
            units = place[f"{block}_units"]
            names = {name: f"{name} ({unit})" for name, unit in units.items() if name != "time"}
            frame = pd.DataFrame(place[block]).rename(columns=names)
            frame = frame.assign(latitude=place["latitude"], longitude=place["longitude"])
            offset = float(place["utc_offset_seconds"])
        parts.append(weather_rows(frame_table(label, frame), WeatherSource(), "UTC", findings, offset))
    return pd.concat(parts)


def open_meteo_reply(path: Path) -> Any:
    """Returns the file's JSON if it is a reply of Open-Meteo, and otherwise None."""
    if files.suffix(path.name) != ".json":
        return None
    with files.reading(path), files.members(path)[0].open() as stream:
        reply = json.load(stream)
    first = reply[0] if isinstance(reply, list) and reply else reply
    return reply if isinstance(first, dict) and "utc_offset_seconds" in first else None


def _from_table(table: Table, source: WeatherSource, zone: str, findings: Findings) -> pd.DataFrame:
    start = next((i for i, row in enumerate(table.title) if "utc_offset_seconds" in map(plain, row)), None)
    if start is None:
        return weather_rows(table, source, source.timezone or zone, findings)
    # Open-Meteo's CSV lists its locations, and then its current, hourly and daily values, each under its own header.
    frame = pd.concat(table.chunks())[table.columns]
    section = (cells.text(frame, [table.column("time", "time")]).str.lower() == "time").cumsum()
    if len(frame) and section.mode()[0] > 0:
        raise InputError(f"{table.label} has current values above its hourly ones. Download hourly variables only.")
    frame = without_blank_rows(frame[section == 0])
    id_column = table.find("location_id")
    parts = []
    for _, place in _locations(table, start, source).iterrows():
        rows = frame[cells.text(frame, [id_column]) == place["location_id"]] if id_column else frame
        rows = rows.assign(latitude=place["latitude"], longitude=place["longitude"])
        located = frame_table(table.label, rows, first_row=rows.index.min() if len(rows) else 1)
        parts.append(weather_rows(located, source, "UTC", findings, place["offset_s"]))
    return pd.concat(parts)


def _locations(table: Table, start: int, source: WeatherSource) -> pd.DataFrame:
    """Reads the locations above an Open-Meteo CSV's values, whose header is title row number `start`."""
    names, *listed = takewhile(lambda row: "time" not in map(plain, row), filter(any, table.title[start:]))
    places = pd.DataFrame(listed, pd.RangeIndex(len(listed)) + start + 2, dtype=object)
    places = places.reindex(columns=range(len(names))).set_axis([plain(name) for name in names], axis=1)
    offset_s = cells.numbers(places["utc_offset_seconds"], source, table.label, thousands=True).values
    if places.empty or not {"latitude", "longitude"} <= set(places) or not (offset_s % 900 == 0).all():
        raise InputError(
            f"{table.label} needs a latitude, a longitude and utc_offset_seconds, such as 7200, for each location in "
            "its first rows. Restore them, or download the file again."
        )
    return places.assign(offset_s=offset_s)


def weather_rows(
    table: Table, source: WeatherSource, zone: str, findings: Findings, open_meteo_offset: float | None = None
) -> pd.DataFrame:
    """Returns a table's weather with one row for each station, time and issue time.

    With `open_meteo_offset`, stamps are that many seconds ahead of UTC, and end their interval.
    """
    label = table.label
    time = [table.column(name, "time") for name in source.time]
    station = table.optional_columns(source.station, "station")
    optional = {name: table.optional(getattr(source, name), name) for name in ("latitude", "longitude", "issued")}
    quantities = {name: match for name in COLUMNS if (match := _column_and_unit(table, source, name))}
    if not quantities:
        raise NeedsSettingError(
            f"{label} has no column named {', '.join(COLUMNS.values())}. Its columns are: {some(table.columns, 25)}.",
            setting='Name them, such as precipitation = "rain" with precipitation_unit = "mm".',
            change="Give those names to the columns that hold the weather.",
        )
    frame = table.distinct([*time, *station, *optional.values(), *(column for column, _ in quantities.values())])
    rows = pd.DataFrame(index=frame.index)
    for axis in ("latitude", "longitude"):
        rows[axis] = cells.number_column(frame, optional[axis], source, label)
    place = (rows["latitude"].round(4).astype("str") + "," + rows["longitude"].round(4).astype("str")).fillna("")
    rows["station"] = cells.text(frame, station) if station else place
    rows["issued"] = parse_instants(frame, [optional["issued"]], zone, label, source.date_order, source.time_format)[0]

    codes, texts = stamp_texts(frame, time)
    stamps = times.parse_stamps(texts, zone, label, source.date_order, source.time_format)
    offset = stamps.offset if open_meteo_offset is None else np.nan_to_num(stamps.offset, nan=open_meteo_offset)
    first, second = to_utc(stamps.wall, offset, zone)  # these differ in the hour that autumn repeats
    comes_again = rows.assign(stamp=codes).duplicated(["station", "issued", "stamp"])
    seconds = np.where(comes_again, second[codes], first[codes])
    repeated = rows.assign(seconds=seconds).dropna(subset="seconds").duplicated(["station", "issued", "seconds"])
    if repeated.sum() > max(0.3 * len(rows), 5):
        raise InputError(
            f"{label}, row {repeated.idxmax()}: this time, like many others, has several rows of weather. "
            "Set `station`, or `issued` for forecasts, or add the clock's column to `time`."
        )
    unusable = ~((seconds >= EARLIEST_S) & (seconds < clock.now().timestamp() + 40 * DAY_S))
    if len(frame) and unusable.all():
        raise InputError(
            f"{label}, row {frame.index[0]}, column {time[0]!r}: {texts[codes[0]]!r} is not a "
            "usable time, nor is any other."
        )
    findings.reject(label, frame.index[unusable], time[0], texts[codes[unusable]], "weather without a usable time")
    interval_s = usual_gap_s(seconds, pd.factorize(rows["station"])[0]) or HOUR_S
    rows = rows.assign(time=as_times(np.where(unusable, np.nan, seconds)), interval_s=min(interval_s, DAY_S))

    rows[list(COLUMNS.values())] = np.nan
    for name, (column, unit) in quantities.items():
        where = f"{label}, column {column!r}"
        numbers = cells.numbers(frame[column], source, where)
        numbers.check_mostly_read(frame[column], where)
        values, impossible = _converted(numbers.values, unit, COLUMNS[name], interval_s)
        wrong = numbers.unreadable | impossible
        findings.reject(label, frame.index[wrong], column, frame[column].to_numpy()[wrong], "impossible weather")
        rows[COLUMNS[name]] = np.where(wrong, np.nan, values).round(4)
    rows = rows[~unusable]
    if open_meteo_offset is not None or source.stamps == "end" or (source.stamps is None and stamps.ends_interval):
        # These amounts fell in the interval before their stamp. A temperature is of the moment.
        amounts = rows.drop(columns="temperature_c").assign(time=rows["time"] - pd.Timedelta(seconds=interval_s))
        rows = pd.concat([rows.drop(columns=["precipitation_mm", "snowfall_cm"]), amounts])
    rows = rows.dropna(subset=list(COLUMNS.values()), how="all")
    return rows.groupby(WEATHER_KEY, dropna=False, as_index=False).last()


def split_unit(column: str) -> tuple[str, str | None]:
    """Splits a column's name into a quantity and a unit, if it names one: `rain (mm)` gives `rain` and `mm`."""
    name, _, last = plain(column).rpartition("_")
    return (name, UNITS[last]) if name and last in UNITS else (plain(column), None)


def _column_and_unit(table: Table, source: WeatherSource, name: str) -> tuple[str, str] | None:
    by_name = {split_unit(column)[0]: column for column in reversed(table.columns)}
    given = getattr(source, name)
    column = table.column(given, name) if given else next((by_name[n] for n in NAMES[name] if n in by_name), None)
    if column is None:
        return None
    unit = getattr(source, f"{name}_unit") or split_unit(re.sub(r"(?i)/\s*h\)?$", "", column))[1]
    allowed = ("C", "F", "K") if name == "temperature" else tuple(MILLIMETRES)
    if unit is None and name == "temperature" and not given:
        return None  # the model does without it
    if unit not in allowed:
        raise NeedsSettingError(
            f"{table.label}: column {column!r} does not name its unit.",
            setting=f"Set {name}_unit to one of {', '.join(allowed)}.",
            change=f"End its name in the unit, such as {COLUMNS[name]}.",
        )
    return column, unit


def _converted(values: np.ndarray, unit: str, target: str, interval_s: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values in the unit of the column `target`, and marks those that are impossible."""
    low, high = LIMITS[target]
    if target == "temperature_c":
        values = {"C": values, "F": (values - 32) / 1.8, "K": values - 273.15}[unit]
    else:
        values = values * MILLIMETRES[unit] / MILLIMETRES[target.rpartition("_")[2]]
        high *= max(1, min(interval_s // HOUR_S, 6))
    return values, (values < low) | (values > high)
