"""Stores readings and events that come from no file of the project: those of a request, or of a frame.

The caller holds the store's lock. Each function returns how many rows were new, and how many were corrections.
"""

import math
from pathlib import Path

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import EventSource, ObservationSource
from traffic_tfm.errors import TooLargeError
from traffic_tfm.ingest.context.event_kinds import check_kinds
from traffic_tfm.ingest.context.events import on_segments, read_events
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.geometry import Features
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.listing import source_files
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.readings.zones import may_span_zones, zones_in_project
from traffic_tfm.ingest.record import current_settings, storing
from traffic_tfm.ingest.record.entries import Entry, Read
from traffic_tfm.ingest.record.guards import RefusedError
from traffic_tfm.store.tables import literal
from traffic_tfm.task import EVERYWHERE
from traffic_tfm.workspace import Workspace


def store_readings(
    workspace: Workspace,
    entry: Entry,
    tables: list[Table],
    source: ObservationSource,
    findings: Findings,
    *,
    live_since: pd.Timestamp | None,
    confirm: bool,
    max_rows: float = math.inf,
) -> tuple[int, int]:
    """Stores the tables of one source. Rows from `live_since` on count as a live feed, and others as history."""
    readings = workspace.store.readings
    commit = current_settings.begin(workspace, for_files=False)
    earlier = storing.earlier_readings(workspace, source, is_feed=bool(live_since))
    staging = Staging(source, workspace.config, Scratch(), findings, earlier, _segment_zones(workspace, source))
    staging.read(tables, max_rows)
    staging.settle(is_confirmed=confirm)
    if not findings.rows_read:
        return 0, 0
    same = Entry.read(readings.sources, f"name = {literal(entry.name)}")
    reads = [Read.numbered(commit, entry, "repeated", same[-1] if same else None)]
    if source.lane:
        readings.note_lanes([staging.lanes_seen])
    try:
        counts = storing.store(
            workspace, commit, [(staging, reads)], findings, entries={}, live_since=live_since, is_guarded=not confirm
        )
    except RefusedError:
        raise staging.problems[0] from None
    return counts.added, counts.corrected


def entry_of(kind: str, digest: str) -> Entry:
    """A request or a frame is named after its content, so that a repeat is the same source."""
    return Entry(kind, f"{kind}-{digest[:16]}", digest[:32])


def _segment_zones(workspace: Workspace, source: ObservationSource) -> dict[str, str]:
    """Rows in the layout of an NPMRDS download take their zones from the last download, and from the segment files."""
    if not may_span_zones(source):
        return {}
    downloads = source_files(workspace.folder, workspace.config, source, may_be_empty=True)
    return zones_in_project(workspace.folder, workspace.config, source, downloads[-1:])


def store_events(
    workspace: Workspace, given: Path | Features, findings: Findings, max_events: float = math.inf
) -> tuple[int, int]:
    """Stores events. An id that comes again replaces its event.

    `announced` defaults to when it first came. Own events that the readings have passed count as known all along,
    unless they take a share of the road, as an accident does.
    """
    store = workspace.store
    events = read_events([given], EventSource(), workspace.config.timezone, findings)
    if len(events) > max_events:
        raise TooLargeError(f"A request is limited to {max_events:,} events. Send them in parts.")
    segments = store.geo_segments()
    placed = on_segments(events, segments, findings)
    rows = store.posted_events.conform(placed)

    known_ids = store.readings.summary().index.append(pd.Index([*segments["segment_id"], EVERYWHERE]))
    named_ids = known_ids[known_ids.isin(rows["segment_id"].dropna())]  # `isin` is slow with many texts to look for
    lost = ~rows["segment_id"].isin(named_ids).to_numpy()
    lost_ids = rows["segment_id"].to_numpy()[lost]
    findings.reject("events", placed["row"].to_numpy()[lost], "segment_id", lost_ids, "event lies on no known segment")
    rows = rows[~lost]
    findings.rows_read += len(rows)

    stored = store.posted_events.read()
    first_announced = stored.groupby("event_id")["announced"].min().reindex(rows["event_id"]).set_axis(rows.index)
    rows["announced"] = rows["announced"].fillna(first_announced)
    now = clock.now().floor("s")
    is_history = (
        (rows["impact"] == 0) & rows["kind"].notna() & (rows["end"] <= store.readings.newest())
    )  # such as last season's matches
    rows["announced"] = rows["announced"].mask(rows["announced"].isna() & ~is_history, now)
    check_kinds(rows, stored, store.events.read("kind IS NOT NULL"))
    added = int((~rows["event_id"].isin(stored["event_id"])).sum())
    unchanged = len(rows.merge(stored))
    store.posted_events.replace(pd.concat([stored[~stored["event_id"].isin(rows["event_id"])], rows]))
    return added, len(rows) - added - unchanged
