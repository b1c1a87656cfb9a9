"""Readings and events that come in a request. They are checked as files are, and stored before the call returns."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.errors import InputError, NotFoundError, without_settings
from traffic_tfm.ingest.direct import store_events, store_readings
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.from_files import keep_rejected
from traffic_tfm.ingest.readings.layouts import expected_columns
from traffic_tfm.saving import writing
from traffic_tfm.store.tables import literal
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
    blocks = workspace.config.observations
    if layout is not None and not 1 <= layout <= len(blocks):
        raise NotFoundError(f"The project has {len(blocks)} [[observations]] blocks, so none is number {layout}.")
    source = blocks[layout - 1] if layout else workspace.config.tidy_source()

    def store(path: Path, findings: Findings) -> tuple[int, int]:
        tables = [replace(table, label=LABEL) for table in open_tables(path, source, expected_columns(source))]
        return store_readings(workspace, tables, source, findings, live_since=ALL_TIME, max_rows=MAX_READINGS)

    return _receive(workspace, delivery, f"observations {layout}", store)


def receive_events(workspace: Workspace, delivery: Delivery) -> Receipt:
    return _receive(workspace, delivery, "events", partial(store_events, workspace, max_events=MAX_EVENTS))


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
            with without_settings():
                yield path
        except InputError as error:
            raise type(error)(str(error).replace(str(path), LABEL)) from None
