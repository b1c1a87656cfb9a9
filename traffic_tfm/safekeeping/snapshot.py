"""Copies a store's tables as they stood at one moment, while others write to them."""

from pathlib import Path

from traffic_tfm.safekeeping.delta_log import Listing, checkpoint_path, commit_path, read_log
from traffic_tfm.store.failures import DamagedStoreError, translating_failures
from traffic_tfm.store.folders import Folder
from traffic_tfm.store.inventory import mark_tables, table_names
from traffic_tfm.store.store import Store

# These are not written under the lock of the readings. Each refers only to rows that those after it already have.
IN_ORDER = ("scores", "runs", "forecasts", "jobs")


def copy_store(store: Store, target: Path) -> dict[str, int]:
    """Returns the version of each table in the copy.

    Writers wait only while the logs are listed. A version's files stay for a day, which is the time to copy them.
    """
    with translating_failures(store.root):
        listings = {name: _listing(store, name) for name in IN_ORDER if name in table_names(store.root)}
        with store.lock():
            listings |= {name: _listing(store, name) for name in table_names(store.root) if name not in IN_ORDER}
    for name, listing in listings.items():
        _copy_table(Folder(f"{store.root}/{name}"), listing, target / name)
    mark_tables(str(target))
    return {name: listing.version for name, listing in sorted(listings.items())}


def _listing(store: Store, name: str) -> Listing:
    return Listing.of(Folder(f"{store.root}/{name}"))


def _copy_table(table: Folder, listing: Listing, target: Path) -> None:
    """Copies the log from its newest checkpoint on, and then the files that the copied log lists."""
    damaged = DamagedStoreError(f"{table.uri} is damaged, so no backup was made. Run `traffic-tfm check`.")
    if listing.version < 0:
        raise damaged
    start = max(listing.checkpoints, default=0)
    with translating_failures(table.uri):
        if listing.checkpoints:
            table.copy_out(checkpoint_path(start), target / checkpoint_path(start))
        for version in range(start, listing.version + 1):
            table.copy_out(commit_path(version), target / commit_path(version))
        log = read_log(Folder(str(target)))
        if log.faults:
            raise damaged
        for path, add in log.files.items():
            table.copy_out(path, target / path)
            if (target / path).stat().st_size != add["size"]:
                raise damaged
