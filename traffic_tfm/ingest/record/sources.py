"""Lists the files, requests and frames that readings came from."""

from contextlib import suppress

import pandas as pd

from traffic_tfm.errors import UnavailableError
from traffic_tfm.ingest.from_files import migrate
from traffic_tfm.ingest.record.entries import Entry
from traffic_tfm.store.ledger import READ, RENAMED
from traffic_tfm.workspace import Workspace

COLUMNS = ["source", "kind", "state", "rows", "first", "last", "read", "reason"]


def all_entries(workspace: Workspace) -> list[Entry]:
    migrate(workspace)
    readings = workspace.store.readings
    return Entry.read(readings.sources, f"sequence <= {readings.sequence()}")


def sources(workspace: Workspace) -> pd.DataFrame:
    """A row for each, in the order in which they were last read. `rows` counts what it held then."""
    with suppress(UnavailableError):  # a store that cannot be written lists what it can
        migrate(workspace)
    readings = workspace.store.readings
    sequence = readings.sequence()
    entries = readings.sources.read(f"sequence <= {sequence}")
    rows = entries.drop_duplicates(["name", "block"], keep="last")
    rows = rows[rows["state"] != RENAMED]

    # A file that has moved on covers all that it ever held.
    read = entries[entries["state"] == READ]
    spans = read.groupby("source").agg({"first": "min", "last": "max"}).reindex(rows["source"]).set_axis(rows.index)
    rows = rows.assign(first=spans["first"].where(rows["has_history"], rows["first"]))
    first_recorded = read.groupby("batch")["recorded"].min().reindex(rows["batch"]).set_axis(rows.index)

    whole = readings.stored.rules.at(sequence).of_whole_sources
    reasons = rows["source"].map(whole.groupby("source")["reason"].last())
    is_gone = (rows["kind"] == "file") & ~rows["name"].map(lambda name: (workspace.folder / name).exists()).astype(bool)
    rows = rows.assign(
        state=rows["state"].mask(is_gone, "moved away").mask(reasons.notna(), "excluded"),
        reason=rows["reason"].mask(reasons.notna(), reasons),
        read=first_recorded.fillna(rows["recorded"]).dt.floor("s"),
        source=rows["name"],
    )
    never_stored = is_gone & (entries["state"].loc[rows.index] != READ) & ~rows["name"].isin(read["name"])
    return rows[~never_stored][COLUMNS].reset_index(drop=True)
