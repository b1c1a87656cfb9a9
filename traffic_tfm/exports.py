"""What the store holds, in the tidy layout."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd

from traffic_tfm import outputs
from traffic_tfm.errors import InputError, suggest
from traffic_tfm.instants import as_times
from traffic_tfm.prefetch import prefetched
from traffic_tfm.saving import replacing
from traffic_tfm.store.readings import keys
from traffic_tfm.store.store import Store
from traffic_tfm.task import MINUTE_S, VALUES
from traffic_tfm.workspace import Workspace

KINDS = ("observations", "segments", "links", "weather", "events", "inputs", "calendars", "rejected", "sequences")


def observations(
    store: Store, start: pd.Timestamp | None = None, stop: pd.Timestamp | None = None
) -> Iterator[pd.DataFrame]:
    """Yields the readings in slices, by time and segment, with a column for each measure that the store has.

    The first slice has no rows, so that an empty range still gives the columns. Where some readings were not taken
    at the project's step, `read_every_min` gives the interval of those behind each row.
    """
    readings = store.readings
    columns = ", ".join(f"count({name}) AS {name}" for name in VALUES)
    counts = readings.table.query(f"SELECT {columns} FROM t")
    if counts is None:
        raise InputError("The store has no readings. Run `traffic-tfm ingest`.")
    values = [name for name, count in counts.to_pylist()[0].items() if count]
    shown = ["segment_id", "time", *values, *([] if readings.is_regular() else ["read_every_min"])]
    yield readings.table.empty().assign(read_every_min=0.0)[shown]
    yield from prefetched(_in_order(rows, shown) for rows in readings.slices(values, start, stop))


def _in_order(rows: pd.DataFrame, shown: list[str]) -> pd.DataFrame:
    rows = rows.drop(columns="batch").take(keys(rows).argsort()).reset_index(drop=True)
    ids = rows["segment_id"].cat.categories.take(rows["segment_id"].cat.codes.to_numpy())
    return rows.assign(segment_id=ids, time=as_times(rows["start"]), read_every_min=rows["interval_s"] / MINUTE_S)[
        shown
    ]


def segments(store: Store) -> gpd.GeoDataFrame:
    """Every id with a description or a reading. Attributes that no segment has are left out."""
    described = store.geo_segments().set_index("segment_id")
    rows = described.reindex(described.index.union(store.readings.summary().index)).reset_index()
    return rows[[name for name in rows if name in ("segment_id", "geometry") or rows[name].notna().any()]]


def weather(store: Store) -> pd.DataFrame:
    rows = store.weather().drop(columns="interval_s")
    rows["station"] = rows["station"].replace("", None)
    return rows[["time", *(name for name in rows if name != "time" and rows[name].notna().any())]]


def events(store: Store) -> pd.DataFrame:
    """Without own kinds, their columns are left out."""
    rows = store.all_events()
    return rows if rows["kind"].notna().any() else rows.drop(columns=["kind", "size", "nearness"])


def inputs(store: Store) -> pd.DataFrame:
    rows = store.inputs.read().rename(columns={"start": "time"})
    keys = ["time", "end", "segment_id", "announced"]
    by_name = rows.drop_duplicates([*keys, "name"], keep="last").set_index([*keys, "name"])["value"].unstack("name")
    return pd.DataFrame(by_name).rename_axis(columns=None).reset_index()


def export(workspace: Workspace, kind: str, path: Path, task: str | None) -> None:
    store = workspace.store
    if kind not in KINDS:
        raise InputError(f"Cannot export {kind!r}. {suggest(kind, KINDS)}")
    formats = {"sequences": (), "segments": outputs.TABULAR + outputs.SPATIAL}
    outputs.check_output(path, formats.get(kind, outputs.TABULAR))
    if kind == "sequences":
        _export_sequences(workspace, path, task)
    elif kind == "segments":
        _export_segments(segments(store), path)
    else:
        tables: dict[str, Callable[[], pd.DataFrame]] = {
            "links": store.links.read,
            "weather": partial(weather, store),
            "events": partial(events, store),
            "inputs": partial(inputs, store),
            "calendars": store.special_days.read,
            "rejected": store.rejected.read,
        }
        frames = [tables[kind]()] if kind in tables else observations(store)
        with outputs.table_writer(path) as write:
            for frame in frames:
                write(frame)


def _export_segments(rows: gpd.GeoDataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        with replacing(path) as part:
            rows.to_parquet(part)
    elif suffix == ".csv":
        outputs.write_frame(rows.to_wkt(rounding_precision=-1), path, rows)
    else:
        outputs.write_frame(pd.DataFrame(rows.drop(columns="geometry")), path, rows)


def _export_sequences(workspace: Workspace, path: Path, name: str | None) -> None:
    from traffic_tfm.panel.build import load_panel  # these import torch, which the other exports do without
    from traffic_tfm.training.portable import Sequences, save_sequences

    sequences = []
    for task in workspace.config.select_tasks(name):
        history = workspace.history(task)
        sequences.append(Sequences(load_panel(history), history.sequence, workspace.serving(task).earliest_ends()))
    with replacing(path) as part:
        save_sequences(part, sequences)
