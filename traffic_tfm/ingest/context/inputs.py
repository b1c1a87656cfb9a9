"""Reads the user's own columns that are known in advance, such as a toll or the number of hotel guests."""

from collections.abc import Iterable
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


def read_inputs(inputs: Iterable[Path | Table], source: InputSource, zone: str, findings: Findings) -> pd.DataFrame:
    """Returns tidy inputs. A row without an `end` holds until the next, and the last for as long as the one before."""
    tables = [
        table
        for given in inputs
        for table in (open_tables(given, source, source.time) if isinstance(given, Path) else [given])
    ]
    rows = pd.concat([_rows(table, source, source.timezone or zone, findings) for table in tables], ignore_index=True)
    rows = rows.drop_duplicates([*SERIES, "start", "announced"], keep="last")
    starts = rows[[*SERIES, "start"]].drop_duplicates().sort_values("start")
    by_series = starts.groupby(SERIES)["start"]
    until_next = by_series.shift(-1).fillna(starts["start"] + by_series.diff().fillna(pd.Timedelta(days=1)))
    rows = rows.merge(starts.assign(until_next=until_next))
    rows["end"] = rows["end"].fillna(rows["until_next"])
    return tidy.conform(rows.dropna(subset="value"), tidy.INPUTS)


def check_columns(inputs: pd.DataFrame) -> None:
    names = inputs["name"].unique()
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(names)} inputs ({some(names)}), and the limit is {MAX_COLUMNS}. Leave some out."
        )


def continued(earlier: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Each series of `rows` replaces that of `earlier` from its first time on, so a file may drop its old rows."""
    first = earlier[SERIES].merge(rows.groupby(SERIES, as_index=False)["start"].min(), how="left")["start"]
    first = first.set_axis(earlier.index)
    kept = earlier.assign(end=earlier["end"].mask(earlier["end"] > first, first))[~(earlier["start"] >= first)]
    return pd.concat([kept, rows], ignore_index=True)


def _rows(table: Table, source: InputSource, zone: str, findings: Findings) -> pd.DataFrame:
    time = [table.column(name, "time") for name in source.time]
    ids = table.optional_columns(source.segment_id, "segment_id")
    end, announced = table.optional(source.end, "end"), table.optional(source.announced, "announced")
    keys = [*time, *ids, end, announced]
    columns = [table.column(name, "columns") for name in source.columns]
    columns = columns or [column for column in table.columns if column not in keys and plain(column)]
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise InputError(f"{table.label} must have 1 to {MAX_COLUMNS} columns of inputs, and has {len(columns)}.")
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
