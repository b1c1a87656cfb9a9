"""Readings and events that come in a request. They are checked as files are, and stored before the call returns."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import EventSource, ObservationSource, Units
from traffic_tfm.errors import InputError, NotFoundError, TooLargeError
from traffic_tfm.ingest.context.events import read_events
from traffic_tfm.ingest.context.update import on_segments
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.from_files import keep_rejected
from traffic_tfm.ingest.readings.intervals import Bounds
from traffic_tfm.ingest.readings.layouts import expected_columns
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.saving import writing
from traffic_tfm.store.tables import literal
from traffic_tfm.task import MEASURES
from traffic_tfm.workspace import Workspace

MAX_READINGS, MAX_EVENTS, SHOWN_REJECTIONS = 200_000, 5000, 20
LABEL = "the request"
ALL_TIME = pd.Timestamp(0, tz="UTC")


@dataclass(frozen=True)
class Delivery:
    content: bytes
    suffix: Literal[".csv", ".json"]
    key: str | None = None  # a delivery with a key that was seen before changes nothing


@dataclass(frozen=True)
class Receipt:
    added: int  # rows that equal the stored ones count as neither added nor corrected
    corrected: int
    rejected: int
    rejections: list[dict[str, Any]] = field(default_factory=list)  # the first few
    repeated: bool = False


def receive_observations(workspace: Workspace, delivery: Delivery, layout: int | None = None) -> Receipt:
    """In the tidy layout and the project's units, or laid out as the files of the `layout`-th [[observations]]."""
    config, readings = workspace.config, workspace.store.readings
    if layout is not None and not 1 <= layout <= len(config.observations):
        raise NotFoundError(
            f"The project has {len(config.observations)} [[observations]] blocks, so none is number {layout}."
        )
    units = Units.model_validate({measure: config.unit(measure) for measure in MEASURES})
    source = config.observations[layout - 1] if layout else ObservationSource(units=units)

    def store(path: Path, findings: Findings) -> tuple[int, int]:
        lanes = readings.lanes.read() if source.lane else None
        bounds = Bounds.of_feed(readings.summary()["first"].min())
        staging = Staging(source, config, path.parent, findings, lanes, bounds)
        for table in open_tables(path, source, expected_columns(source)):
            staging.read_table(replace(table, label=LABEL), max_rows=MAX_READINGS)
        staging.settle()
        if source.lane:
            readings.note_lanes([staging.lanes_seen])
        return readings.add(staging.slices(), ALL_TIME)

    return _receive(workspace, delivery, f"observations {layout}", store)


def receive_events(workspace: Workspace, delivery: Delivery) -> Receipt:
    """An id that comes again replaces its event. Without `announced`, an event is known from its first arrival."""
    table = workspace.store.posted_events

    def store(path: Path, findings: Findings) -> tuple[int, int]:
        events = read_events([path], EventSource(), workspace.config.timezone, findings)
        if len(events) > MAX_EVENTS:
            raise TooLargeError(f"A request is limited to {MAX_EVENTS:,} events. Send them in parts.")
        segments = workspace.store.geo_segments()
        placed = on_segments(events, segments)
        rows, stored = table.conform(placed), table.read()
        ids = workspace.store.readings.summary().index.append(pd.Index(segments["segment_id"]))
        known = rows["segment_id"].isin(ids[ids.isin(rows["segment_id"].dropna())])
        findings.reject(
            LABEL,
            placed["row"].to_numpy()[~known],
            "segment_id",
            rows["segment_id"][~known].to_numpy(),
            "event lies on no known segment",
        )
        rows = rows[known]
        first_seen = pd.Series(
            stored.groupby("event_id")["announced"].min().reindex(rows["event_id"]).array, rows.index
        )
        rows["announced"] = rows["announced"].fillna(first_seen).fillna(clock.now().floor("s"))
        findings.rows_read = len(rows)
        added, same = int((~rows["event_id"].isin(stored["event_id"])).sum()), len(rows.merge(stored))
        table.replace(pd.concat([stored[~stored["event_id"].isin(rows["event_id"])], rows]))
        return added, len(rows) - added - same

    return _receive(workspace, delivery, "events", store)


def _receive(
    workspace: Workspace, delivery: Delivery, kind: str, store: Callable[[Path, Findings], tuple[int, int]]
) -> Receipt:
    receipts, findings = workspace.store.receipts, Findings()
    key = delivery.key and hashlib.sha256(f"{kind} {delivery.key}".encode()).hexdigest()
    content = hashlib.sha256(delivery.content).hexdigest()
    with workspace.store.lock(wait_s=30), _as_file(workspace, delivery) as path:
        if key and len(found := receipts.read(f"key = {literal(key)}")):
            earlier = found.iloc[0]
            if earlier["content"] != content:
                raise InputError("This Idempotency-Key came before with another body. Give each batch its own key.")
            return Receipt(**json.loads(earlier["reply"]) | {"repeated": True})
        added, corrected = store(path, findings)
        keep_rejected(workspace, findings, f"a request at {clock.now():%Y-%m-%dT%H:%M:%SZ}")
        shown = findings.rejected_rows().drop(columns="file").head(SHOWN_REJECTIONS).to_json(orient="records")
        receipt = Receipt(added, corrected, findings.rejected.total(), json.loads(shown))
        if receipt.rejected and not findings.rows_read:
            first = receipt.rejections[0]
            raise InputError(
                f"No row is valid. Row {first['row']}, {first['column']}: {first['reason']} ({first['value']!r})."
            )
        if key:
            row = {"key": key, "content": content, "reply": json.dumps(asdict(receipt)), "received": clock.now()}
            receipts.append(pd.DataFrame([row]))
    return receipt


@contextmanager
def _as_file(workspace: Workspace, delivery: Delivery) -> Iterator[Path]:
    with writing(workspace.folder), TemporaryDirectory(dir=workspace.folder, prefix=".staging-") as scratch:
        path = Path(scratch, f"request{delivery.suffix}")
        path.write_bytes(delivery.content)
        try:
            yield path
        except InputError as error:
            message = re.sub(r"Set `\w+` in traffic.toml, or narrow `paths`", "Add it to every row", str(error))
            raise type(error)(message.replace(str(path), LABEL)) from None
