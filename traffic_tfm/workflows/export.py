"""What the store holds, in the tidy layout."""

from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import pandas as pd

from traffic_tfm import outputs
from traffic_tfm.errors import InputError, suggest
from traffic_tfm.store.readings import VALUES
from traffic_tfm.store.store import Store
from traffic_tfm.workspace import Workspace

KINDS = ("observations", "segments", "links", "weather", "events", "calendar", "rejected", "sequences")


def observations(
    store: Store, start: pd.Timestamp | None = None, stop: pd.Timestamp | None = None
) -> Iterator[pd.DataFrame]:
    """By time and segment, in slices, with a column for each measure that the store has."""
    counts = store.readings.table.query(f"SELECT {', '.join(f'count({name}) AS {name}' for name in VALUES)} FROM t")
    if counts is None:
        raise InputError("The store has no readings. Run `traffic-tfm ingest`.")
    values = [name for name, count in counts.to_pylist()[0].items() if count]
    empty = store.readings.table.conform(pd.DataFrame())[["segment_id", "time", *values]]
    yield empty
    for rows in store.readings.slices(values, start, stop):
        rows["segment_id"] = rows["segment_id"].cat.reorder_categories(rows["segment_id"].cat.categories.sort_values())
        yield rows.sort_values(["time", "segment_id"], ignore_index=True).astype({"segment_id": "str"})


def segments(store: Store) -> gpd.GeoDataFrame:
    """Every id with a description or a reading. Attributes that no segment has are left out."""
    described = store.geo_segments().set_index("segment_id")
    rows = described.reindex(described.index.union(store.readings.summary().index)).reset_index()
    return rows[[name for name in rows if name in ("segment_id", "geometry") or rows[name].notna().any()]]


def weather(store: Store) -> pd.DataFrame:
    rows = store.weather().drop(columns="interval_s")
    rows["station"] = rows["station"].replace("", None)
    return rows[["time", *(name for name in rows if name != "time" and rows[name].notna().any())]]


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
        tables = {
            "links": store.links,
            "calendar": store.special_days,
            "rejected": store.rejected,
        }
        frames = (
            observations(store)
            if kind == "observations"
            else [tables[kind].read() if kind in tables else store.all_events() if kind == "events" else weather(store)]
        )
        with outputs.table_writer(path) as write:
            for frame in frames:
                write(frame)


def _export_segments(rows: gpd.GeoDataFrame, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        with outputs.replacing(path) as part:
            rows.to_parquet(part)
    else:
        flat = (
            rows.to_wkt(rounding_precision=-1)
            if path.suffix.lower() == ".csv"
            else pd.DataFrame(rows.drop(columns="geometry"))
        )
        outputs.write_frame(flat, path, rows)


def _export_sequences(workspace: Workspace, path: Path, name: str | None) -> None:
    from traffic_tfm.sequences.load import History  # these import torch, which the other exports do without
    from traffic_tfm.training.portable import save_sequences

    histories = [History.of(workspace.store, workspace.config, task) for task in workspace.config.select_tasks(name)]
    with outputs.replacing(path) as part:
        save_sequences(part, [(history.panel(), history.sequence) for history in histories])
