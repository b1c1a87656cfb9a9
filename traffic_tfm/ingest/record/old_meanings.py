"""Refuses a change of settings that would leave rows behind which mean something else."""

from collections.abc import Sequence

from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.record.catalog import Catalog, Version
from traffic_tfm.ingest.record.entries import Entry
from traffic_tfm.store.digests import meaning_digest
from traffic_tfm.store.tables import literal
from traffic_tfm.workspace import Workspace


def left_with_other_meaning(workspace: Workspace, catalog: Catalog, versions: Sequence[Version]) -> list[str]:
    """Names the sources that were read with other ids, times or measures, and whose rows no file holds any more.

    Another step or unit is no reason, since stored rows are converted.
    """
    config, readings = workspace.config, workspace.store.readings
    meanings = {None, *map(meaning_digest, config.observations)}
    zones = {config.timezone, *(source.timezone for source in config.observations if source.timezone)}
    zones_by_meaning = {(meaning_digest(source), source.timezone or config.timezone) for source in config.observations}
    requests = Entry.read(readings.sources, f"kind <> 'file' AND zone NOT IN ({', '.join(map(literal, zones))})")
    whole = [version.before for version in versions if version.holds_earlier_rows]
    replaced = {entry.source for entry in whole if entry and not entry.has_history}
    rules = readings.stored.rules.at(readings.sequence())
    excluded = set(rules.of_whole_sources["source"])
    from_the_start = rules.exclusions[rules.exclusions[["segment_id", "start"]].isna().all(axis=1)]
    excluded_until = from_the_start.groupby("source")["end"].max().dropna()
    for entry in filter(None, whole):  # a file that is still in use needs only its history excluded
        if entry.first and entry.source in excluded_until and excluded_until[entry.source] >= entry.first:
            excluded.add(entry.source)

    def differs(entry: Entry) -> bool:
        return (entry.meaning, entry.zone) not in zones_by_meaning if entry.zone else entry.meaning not in meanings

    files = [entry for entry in catalog.by_source.values() if differs(entry) and entry.source not in replaced]
    return list(dict.fromkeys(entry.name for entry in [*files, *requests] if entry.source not in excluded))


def refusal(names: list[str]) -> InputError:
    return InputError(
        "The settings now give rows other ids, times or measures, but some that were read with the old ones cannot be "
        f"read again, as their source is gone or has moved on: {some(names)} ({len(names):,} in all). Nothing was "
        "changed. Put the files back, or take those rows out with `traffic-tfm exclude --source NAME --reason TEXT`. "
        "For a file that is still in use, add --to with the time of its first row. "
        "If they were read rightly, keep them with `traffic-tfm ingest --confirm`."
    )
