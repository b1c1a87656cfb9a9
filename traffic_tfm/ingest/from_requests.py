"""Stores the readings and events that are posted to the service. They are checked as files are."""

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
from traffic_tfm.ingest.direct import entry_of, store_events, store_readings
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.from_files import keep_rejected
from traffic_tfm.ingest.readings.layouts import open_readings
from traffic_tfm.saving import writing
from traffic_tfm.store.tables import literal
from traffic_tfm.workspace import Workspace

MAX_READINGS = 200_000
MAX_EVENTS = 5000
SHOWN_REJECTIONS = 20
LABEL = "the request"
ALL_TIME = pd.Timestamp(0, tz="UTC")


@dataclass(frozen=True)
class PostedBody:
    content: bytes
    suffix: Literal[".csv", ".json"]
    idempotency_key: str | None = None


@dataclass(frozen=True)
class Receipt:
    added: int  # rows that equal the stored ones count as neither added nor corrected
    corrected: int
    rejected: int
    rejections: list[dict[str, Any]] = field(default_factory=list)  # the first few
    repeated: bool = False
    source: str | None = None  # the name under which its readings can be excluded


def store_posted_observations(
    workspace: Workspace, body: PostedBody, layout: int | None = None, confirm: bool = False
) -> Receipt:
    """Stores rows in the tidy layout and the project's units, or in that of [[observations]] block number `layout`."""
    blocks = workspace.config.observations
    if layout is not None and not 1 <= layout <= len(blocks):
        raise NotFoundError(f"The project has {len(blocks)} [[observations]] blocks, so none is number {layout}.")
    source = blocks[layout - 1] if layout else workspace.config.tidy_source()
    entry = entry_of("request", hashlib.sha256(b"%d " % (layout or 0) + body.content).hexdigest())

    def store(path: Path, findings: Findings) -> tuple[int, int]:
        tables = [replace(table, label=LABEL) for table in open_readings(path, source)]
        return store_readings(
            workspace, entry, tables, source, findings, live_since=ALL_TIME, confirm=confirm, max_rows=MAX_READINGS
        )

    return replace(_store_once(workspace, body, f"observations {layout}", store), source=entry.name)


def store_posted_events(workspace: Workspace, body: PostedBody) -> Receipt:
    return _store_once(workspace, body, "events", partial(store_events, workspace, max_events=MAX_EVENTS))


def _store_once(
    workspace: Workspace, body: PostedBody, kind: str, store: Callable[[Path, Findings], tuple[int, int]]
) -> Receipt:
    """Calls `store` on the body as a file. If the body's key came before, it returns the earlier receipt instead."""
    receipts = workspace.store.receipts
    findings = Findings()
    key = body.idempotency_key and hashlib.sha256(f"{kind} {body.idempotency_key}".encode()).hexdigest()
    content = hashlib.sha256(body.content).hexdigest()
    with workspace.store.lock(wait_s=30), _as_file(workspace, body) as path:
        same_key = receipts.read(f"key = {literal(key)}") if key else pd.DataFrame()
        if len(same_key):
            earlier = same_key.iloc[0]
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
def _as_file(workspace: Workspace, body: PostedBody) -> Iterator[Path]:
    """Yields the body as a temporary file. Errors raised meanwhile speak of the request, not of that file."""
    with writing(workspace.folder), TemporaryDirectory(dir=workspace.folder, prefix=".staging-") as scratch:
        path = Path(scratch, f"request{body.suffix}")
        path.write_bytes(body.content)
        try:
            with without_settings():
                yield path
        except InputError as error:
            raise type(error)(str(error).replace(str(path), LABEL)) from None
