"""The one way by which checked rows reach the store, whether they came from files, a request or a frame."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import pandas as pd

from traffic_tfm.config import ObservationSource
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.readings.intervals import Bounds
from traffic_tfm.ingest.readings.placing import Earlier
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.record.changes import Changes
from traffic_tfm.ingest.record.entries import Entry, Read
from traffic_tfm.ingest.record.guards import Guards
from traffic_tfm.store.commit import Commit
from traffic_tfm.store.rows import WHOLE_ROW, sql_between, sql_of_segments
from traffic_tfm.workspace import Workspace

MOST_IDS_IN_SQL = 2000
MOST_NOTES = 10


@dataclass
class Counts:
    added: int = 0
    corrected: int = 0
    withdrawn: Counter[str] = field(default_factory=Counter)  # by file


def earlier_readings(
    workspace: Workspace, source: ObservationSource, is_feed: bool, replaced: Iterable[int] = ()
) -> Earlier:
    """What staging needs to know of the store. The sources in `replaced` are being read again, so they say nothing."""
    readings, ignored = workspace.store.readings, list(replaced)
    sequence = readings.sequence()
    if sequence < 0:
        return Earlier(Bounds.of(pd.DataFrame(), is_feed))

    def rows(ids: "pd.Index[str]", start_s: int, stop_s: int) -> pd.DataFrame:
        where = sql_between(start_s, stop_s)
        where += f" AND {sql_of_segments(list(ids))}" if len(ids) <= MOST_IDS_IN_SQL else ""
        found = readings.stored.query(WHOLE_ROW, where, sequence, with_excluded=True)
        return found[found["segment_id"].isin(ids) & ~found["source"].isin(ignored)]

    summary = readings.summary()
    if ignored:
        return Earlier(summary=summary[:0], rows=rows)
    return Earlier(Bounds.of(summary, is_feed), readings.lanes.read() if source.lane else None, summary, rows)


def store(
    workspace: Workspace,
    commit: Commit,
    blocks: Sequence[tuple[Staging, list[Read]]],
    findings: Findings,
    *,
    entries: Mapping[int, Entry],
    live_since: pd.Timestamp | None,
    is_guarded: bool,
) -> Counts:
    """Lands the commit with the rows of all the blocks. It raises RefusedError if a file fails the guards."""
    readings = workspace.store.readings
    known_ids = _known_ids(workspace, blocks) if is_guarded else pd.Index([], dtype="str")
    changes = [
        Changes(readings.stored, commit, staging, reads, Guards(known_ids, entries, staging, is_guarded), live_since)
        for staging, reads in blocks
        if reads
    ]
    commit.land(chain.from_iterable(block.rows() for block in changes))
    total = sum((block.counts for block in changes), Counter[str]())
    for note in [note for block in changes for note in block.withdrawals.notes][:MOST_NOTES]:
        findings.note(note)
    if total["excluded"]:
        findings.note(f"{total['excluded']:,} of these rows fall under an exclusion. `exclude --list` shows which.")
    return Counts(total["added"], total["corrected"], sum((block.withdrawals.counts for block in changes), Counter()))


def _known_ids(workspace: Workspace, blocks: Sequence[tuple[Staging, list[Read]]]) -> "pd.Index[str]":
    """The ids that have readings or a description. It is empty while there are no readings to compare with."""
    ids = workspace.store.readings.summary().index
    if ids.empty or all(ids.get_indexer(staging.segment_ids).min(initial=0) >= 0 for staging, _ in blocks):
        return ids
    described = workspace.store.segments.query_frame("SELECT segment_id FROM t")["segment_id"]
    return ids.append([pd.Index(described), pd.Index(list(workspace.config.joined_segments), dtype="str")]).unique()
