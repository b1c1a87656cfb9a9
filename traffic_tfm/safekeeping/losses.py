"""Says what a repair could not recover."""

from collections.abc import Iterator

import pandas as pd

from traffic_tfm.errors import some
from traffic_tfm.safekeeping.data_files import row_groups
from traffic_tfm.safekeeping.findings import StoreFindings, sources_of, sources_read
from traffic_tfm.safekeeping.salvage import Salvaged
from traffic_tfm.store.folders import Folder
from traffic_tfm.workspace import Workspace

# By table, what is lost with its rows, even after the source files have been read again.
LOSSES = {
    "observations": "any of the lost readings that were posted, or whose files are gone",
    "amendments": "exclusions, and withdrawals of rows that mended files no longer have. Those readings count again. "
    "See `traffic-tfm exclude --list`, and exclude again what it lacks",
    "sources": "part of the record of where readings came from. Those files were read as new ones, so they overrule "
    "corrections that were posted since, and an exclusion of one of them must be made again",
    "settings": "the record of earlier units. If a unit was ever changed, older readings may now be in the wrong one",
    "posted_events": "events that were posted. Post them again",
    "events": "any past events that the files no longer list",
    "segments": "any segments that the files no longer list",
    "inputs": "any past inputs that the files no longer list",
    "weather": "any weather that is in no file. `traffic-tfm weather` fetches Open-Meteo's again",
    "rejected": "the rejected rows of requests, and of files that were moved away",
    "receipts": "idempotency keys, so a request that is repeated counts as a new one",
    "runs": "stored forecasts. Run `traffic-tfm forecast` for a new one",
    "forecasts": "stored forecasts. Run `traffic-tfm forecast` for a new one",
    "scores": "live scores, so those that are shown may leave some forecasts out",
    "jobs": "part of the record of scheduled jobs",
}


def reads_that_lost_rows(workspace: Workspace, findings: StoreFindings, salvaged: Salvaged) -> pd.DataFrame:
    """Rows of the table of sources. It may name too many, because a lost file is known only by its statistics."""
    readings = workspace.store.readings
    inspection = findings.tables[readings.table.name]
    sources = sources_read(workspace.store)
    suspects = [sources_of(inspection.log.files[path], sources) for path in inspection.bad_files]
    suspects.append(sources[sources["sequence"].isin(inspection.log.lost_commits)])
    suspects.append(sources[sources["sequence"] > inspection.log.version])
    rows = pd.concat(suspects).drop_duplicates("batch")

    # A commit's rows of one source lie together, so they are all back if any are.
    whole = salvaged.files if inspection.lacks_commits else salvaged.found
    back: set[tuple[int, int]] = set()
    for path in whole:
        for group in row_groups(Folder(readings.table.uri), path):
            if "source" in group.column_names:
                pairs = group.group_by(["sequence", "source"]).aggregate([]).to_pylist()
                back |= {(pair["sequence"], pair["source"]) for pair in pairs}
    return rows[~pd.MultiIndex.from_frame(rows[["sequence", "source"]]).isin(back)]


def lost_readings(workspace: Workspace, reads: pd.DataFrame, set_aside: list[str]) -> Iterator[str]:
    """Takes the reads that lost rows, once the files that are still there have been read again."""
    sent = reads[reads["kind"] != "file"]
    if len(sent):
        yield f"Not recovered: rows that were posted or given as frames. Send these again: {_named(sent)}."
    files = reads[reads["kind"] == "file"]
    now = sources_read(workspace.store).drop_duplicates("source", keep="last").set_index("source")
    files = files.assign(name=files["source"].map(now["name"]), has_history=files["source"].map(now["has_history"]))
    present = [name for name in files["name"] if (workspace.folder / name).exists() and name not in set_aside]
    gone = files[~files["name"].isin(present)]
    if len(gone):
        yield (
            f"Not recovered: rows of files that are gone or cannot be read: {_named(gone)}. "
            "Put them back, and run `traffic-tfm ingest --reread`."
        )
    moved_on = files[files["name"].isin(present) & files["has_history"].astype(bool)]
    if len(moved_on):
        yield f"Not recovered: rows that these files held earlier and no longer do: {_named(moved_on)}."


def _named(reads: pd.DataFrame) -> str:
    names = reads["name"].unique()
    return some(names, 20) + (f" ({len(names):,} in all)" if len(names) > 20 else "")
