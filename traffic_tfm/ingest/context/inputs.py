"""Reads the user's own columns that are known in advance, such as a toll or the number of hotel guests."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from traffic_tfm import tidy
from traffic_tfm.config import InputSource
from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.context.events import including_last_day
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table, plain
from traffic_tfm.ingest.formats.time_columns import instant_texts, parse_instants
from traffic_tfm.task import EVERYWHERE

MAX_COLUMNS = 16
SERIES = ["name", "segment_id"]
SWITCHES = dict.fromkeys(("true", "yes"), "1") | dict.fromkeys(("false", "no"), "0")


def read_inputs(
    inputs: Iterable[Path | Table], source: InputSource, zone: str, measured: Collection[str], findings: Findings
) -> pd.DataFrame:
    """Returns tidy inputs. `measured` are the plain names of the readings' columns, which nobody knows in advance."""
    zone = source.timezone or zone
    opened = (open_tables(given, source, source.time) if isinstance(given, Path) else [given] for given in inputs)
    parts = [_rows(table, source, zone, measured, findings) for tables in opened for table in tables]
    rows = pd.concat(parts, ignore_index=True)
    is_only_blank = rows["value"].isna() & rows["end"].notna()  # without an `end`, a blank ends the row before it
    rows = rows[~is_only_blank].drop_duplicates([*SERIES, "start", "announced"], keep="last")
    rows = rows.merge(_default_ends(rows, zone))
    rows["end"] = rows["end"].fillna(rows["default_end"])
    return tidy.conform(rows.dropna(subset="value"), tidy.INPUTS)


def _default_ends(rows: pd.DataFrame, zone: str) -> pd.DataFrame:
    """A row holds until the next of its series, and the last for as long as the one before. A lone one holds a day.

    Where the next row is announced later, a row holds through that one too, for the origins that know of no change.
    """
    first_known = rows.assign(announced=rows["announced"].fillna(pd.Timestamp(0, tz="UTC")))
    starts = first_known.groupby([*SERIES, "start"], as_index=False)["announced"].min()
    starts["local"] = starts["start"].dt.tz_convert(zone).dt.tz_localize(None)
    by_series = starts.groupby(SERIES)
    length = by_series["local"].diff().fillna(pd.Timedelta(days=1))
    by_clock = (starts["local"] + length).dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").dt.tz_convert("UTC")
    last_end = by_clock.where(length >= pd.Timedelta(days=1)).fillna(
        starts["start"] + length.clip(pd.Timedelta(minutes=1))
    )
    ends = by_series["start"].shift(-1).fillna(last_end)
    is_surprised = by_series["announced"].shift(-1) > starts["announced"]
    starts["default_end"] = ends.mask(is_surprised, ends.shift(-1))
    return pd.DataFrame(starts[[*SERIES, "start", "default_end"]])


def check_columns(inputs: pd.DataFrame) -> None:
    names = inputs["name"].unique()
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(names)} inputs ({some(names)}), and the limit is {MAX_COLUMNS}. Leave some out."
        )


def continued(earlier: pd.DataFrame, rows: pd.DataFrame, sources: Sequence[InputSource]) -> pd.DataFrame:
    """What a project's files now list, after what `earlier` had before each column's first row.

    A column that is no longer declared goes. One whose file is merely empty for now stays.
    """
    if not (rows.empty and sources):
        declared = [*rows["name"].unique(), *(plain(name) for source in sources for name in source.columns)]
        earlier = earlier[earlier["name"].isin(declared)]
    first = pd.Series(rows.groupby("name")["start"].min().reindex(earlier["name"]).array, earlier.index)
    return pd.concat([_before(earlier, first), rows])


def overlaid(earlier: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Each series of `rows` replaces that of `earlier` for the time that it spans."""
    spans = rows.groupby(SERIES, as_index=False).agg({"start": "min", "end": "max"})
    spans = earlier[SERIES].merge(spans, how="left").set_axis(earlier.index)
    later = earlier.assign(start=earlier["start"].mask(earlier["start"] < spans["end"], spans["end"]))
    return pd.concat([_before(earlier, spans["start"]), later[earlier["end"] > spans["end"]], rows], ignore_index=True)


def _before(rows: pd.DataFrame, time: "pd.Series[pd.Timestamp]") -> pd.DataFrame:
    """The part of each row before its `time`. Where that is NaT, the row stays whole."""
    return rows.assign(end=rows["end"].mask(rows["end"] > time, time))[~(rows["start"] >= time)]


def _rows(table: Table, source: InputSource, zone: str, measured: Collection[str], findings: Findings) -> pd.DataFrame:
    time = [table.column(name, "time") for name in source.time]
    ids = table.optional_columns(source.segment_id, "segment_id")
    end, announced = table.optional(source.end, "end"), table.optional(source.announced, "announced")
    keys = [*time, *ids, end, announced]
    columns = _columns(table, source, keys, measured)
    frame = table.distinct([*keys, *columns])
    moments = parse_instants(frame, [time, end, announced], zone, table.label, source.date_order, source.time_format)
    rows = pd.DataFrame(dict(zip(("start", "end", "announced"), moments, strict=True)), frame.index)
    rows["end"] = including_last_day(rows["end"], instant_texts(frame, end), zone)
    rows["segment_id"] = cells.text(frame, ids).replace("", EVERYWHERE) if ids else EVERYWHERE
    wrong = rows["start"].isna() | (rows["end"] <= rows["start"])
    wrong_times = instant_texts(frame, time)[wrong].to_numpy()
    findings.reject(table.label, frame.index[wrong], time[0], wrong_times, "input has no time before its end")
    parts = [rows.assign(name=plain(column), value=_values(frame, column, source, table.label)) for column in columns]
    return pd.concat([part[~wrong] for part in parts])


def _columns(table: Table, source: InputSource, keys: list[str | None], measured: Collection[str]) -> list[str]:
    columns = [table.column(name, "columns") for name in source.columns]
    if readings := [column for column in columns if plain(column) in measured]:
        raise InputError(
            f"{table.label}: {readings[0]!r} holds readings, which are not known in advance. Leave it out."
        )
    columns = columns or [name for name in table.columns if name not in keys and plain(name) not in ("", *measured)]
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise InputError(f"{table.label} must have 1 to {MAX_COLUMNS} columns of inputs, and has {len(columns)}.")
    names = [plain(column) for column in columns]
    if twins := [column for column in columns if names.count(plain(column)) > 1]:
        raise InputError(f"{table.label}: the columns {some(twins)} differ only in signs or case. Rename one.")
    return columns


def _values(frame: pd.DataFrame, column: str, source: InputSource, label: str) -> np.ndarray:
    words = cells.text(frame, [column]).str.lower()
    if words.isin(SWITCHES).any():
        frame = frame.assign(**{column: words.replace(SWITCHES)})
    values = np.asarray(cells.number_column(frame, column, source, label, thousands=True), float)
    if (np.abs(values) > 1e15).any():
        raise InputError(
            f"{label}, column {column!r} has a number beyond 1e15. Correct it, or list it under `missing`."
        )
    return values
