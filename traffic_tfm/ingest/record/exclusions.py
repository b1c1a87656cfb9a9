"""Takes readings out of use, with a reason, and puts them back. The rows themselves stay in the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from traffic_tfm.display import Parts, Result, in_local_time
from traffic_tfm.errors import InputError, NotFoundError, suggest
from traffic_tfm.ingest.record import current_settings
from traffic_tfm.ingest.record.catalog import name_in_project
from traffic_tfm.ingest.record.entries import Entry
from traffic_tfm.ingest.record.sources import all_entries
from traffic_tfm.saving import full_path
from traffic_tfm.store.ledger import COPY, READ
from traffic_tfm.workspace import Workspace

MAX_REASON = 1000
MAX_SEGMENTS = 100_000
COLUMNS = ["number", "segment_id", "start", "end", "source", "reason", "recorded", "undone"]


@dataclass(frozen=True, repr=False)
class Exclusion(Result):
    """`readings` counts the stored rows that it took out, or put back."""

    number: int
    readings: int
    rows: pd.DataFrame  # as in `Project.exclusions`
    zone: str

    def parts(self) -> Parts:
        is_undone = self.rows["undone"].notna().any()
        done = "is undone, which puts back" if is_undone else "takes out"
        shown = in_local_time(self.rows[["segment_id", "start", "end", "source", "reason"]].head(10), self.zone)
        shown = shown.fillna("").loc[:, lambda rows: rows.ne("").any()]
        parts: list[str | pd.DataFrame] = [f"Exclusion {self.number} {done} {self.readings:,} stored readings.", shown]
        if "source" in shown and not is_undone:
            parts.append("Where another source has a reading for the same segment and time, that one counts.")
        return parts


def exclusions(workspace: Workspace) -> pd.DataFrame:
    """A row for each segment of each exclusion. `undone` says when it was, and a blank limit means all."""
    readings = workspace.store.readings
    amendments = readings.stored.rules.at(readings.sequence()).amendments
    undone = amendments[amendments["kind"] == "undone"].groupby("number")["recorded"].min()
    rows = amendments[amendments["kind"] == "excluded"].astype({"number": int})
    rows = rows.assign(source=rows["source_name"], undone=undone.reindex(rows["number"]).array)
    return rows[COLUMNS].drop_duplicates().sort_values(["number", "segment_id"], ignore_index=True)


def exclude(
    workspace: Workspace,
    segment_ids: Sequence[str],
    start: pd.Timestamp | None,
    end: pd.Timestamp | None,
    source: str | None,
    reason: str,
) -> Exclusion:
    """A reading is taken out if it matches all that is given, and overlaps [start, end). So is one that comes later."""
    if not (segment_ids or start or end or source):
        raise InputError("Say what to exclude: a segment, a period, a source, or several of these.")
    if not (isinstance(reason, str) and 0 < len(reason.strip()) <= MAX_REASON):
        raise InputError(f"An exclusion needs a reason, of up to {MAX_REASON:,} characters.")
    if start and end and start >= end:
        raise InputError("The period ends before it begins. Its end is the first moment that is not excluded.")
    if len(segment_ids) > MAX_SEGMENTS:
        raise InputError(f"An exclusion is limited to {MAX_SEGMENTS:,} segments. Exclude their source instead.")
    named = _named_sources(workspace, source) if source else []
    readings = workspace.store.readings
    with workspace.store.lock(wait_s=60):
        if readings.sequence() < 0:
            raise InputError("The store has no readings. Run `traffic-tfm ingest`.")
        _check_segments(workspace, segment_ids)
        commit = current_settings.begin(workspace, for_files=False)
        earlier = readings.stored.rules.at(commit.sequence - 1).amendments
        number = int(max(earlier["number"][earlier["kind"] == "excluded"], default=0)) + 1
        every_segment = [None]
        rules = pd.DataFrame({"segment_id": segment_ids if segment_ids else every_segment}).drop_duplicates()
        if named:
            rules = rules.merge(pd.DataFrame({"source": list({entry.source for entry in named})}), how="cross")
        rules = rules.assign(number=number, start=start, end=end, reason=reason.strip())
        commit.amend("excluded", rules.assign(source_name=named[-1].name if named else None))
        commit.land()
        readings.save_summary()
        return _result(workspace, number, commit.sequence)


def undo(workspace: Workspace, number: int) -> Exclusion:
    readings = workspace.store.readings
    with workspace.store.lock(wait_s=60):
        in_force = readings.stored.rules.at(readings.sequence()).exclusions
        rules = in_force[in_force["number"] == number]
        if rules.empty:
            raise NotFoundError(f"No exclusion {number} is in force. `traffic-tfm exclude --list` shows them.")
        commit = current_settings.begin(workspace, for_files=False)
        commit.amend("undone", rules)
        commit.land()
        readings.save_summary()
        return _result(workspace, number, commit.sequence)


def _result(workspace: Workspace, number: int, sequence: int) -> Exclusion:
    rows = exclusions(workspace).query(f"number == {int(number)}").reset_index(drop=True)
    return Exclusion(number, workspace.store.readings.count_amended(sequence), rows, workspace.config.timezone)


def _check_segments(workspace: Workspace, segment_ids: Sequence[str]) -> None:
    readings = workspace.store.readings
    sequence = readings.sequence()
    known = {*readings.first_and_last.at(sequence)["segment_id"], *workspace.config.joined_segments.values()}
    known |= set(readings.stored.rules.at(sequence).exclusions["segment_id"].dropna())
    unknown = set(segment_ids) - known
    if unknown:  # all its readings may be excluded already, with a period or a source
        unknown -= set(readings.table.query_frame("SELECT DISTINCT segment_id FROM t")["segment_id"])
    if unknown:
        raise NotFoundError(f"No reading is of the segment {min(unknown)!r}. {suggest(min(unknown), sorted(known))}")


def _named_sources(workspace: Workspace, name: str) -> list[Entry]:
    """Finds a source by the name that `sources` lists, by its path, or by the end of that where only one has it."""
    entries = [entry for entry in all_entries(workspace) if entry.state in (READ, COPY)]
    names = list(dict.fromkeys(entry.name for entry in entries))
    as_path = name_in_project(full_path(Path(name)), workspace.folder) if "\0" not in name else name
    matches = [known for known in names if known == name] or [known for known in names if known == as_path]
    matches = matches or [known for known in names if f"/{Path(known).as_posix()}".endswith(f"/{name}")]
    if len(matches) > 1:
        raise InputError(f"Several sources end in {name!r}, such as {matches[0]} and {matches[1]}. Name one in full.")
    if not matches:
        raise NotFoundError(f"No readings came from {name!r}. {suggest(name, names[::-1])}")
    named = [entry for entry in entries if entry.name == matches[0] and entry.state == READ]
    if not named:
        digests = {entry.digest for entry in entries if entry.name == matches[0]}
        original = [entry for entry in entries if entry.digest in digests and entry.state == READ][-1]
        raise InputError(
            f"{matches[0]} is a copy, and its rows came from {original.name}. Exclude that source instead, with "
            "the copy's period if it has moved on since."
        )
    if named[-1].is_shared:
        raise InputError(
            f"The rows of {matches[0]} cannot be told from those of the files that were read with it. "
            "Exclude its segments and its period instead."
        )
    return named
