"""Which tables a store has, and which it should have.

Each table leaves an empty file in `.tables`. Without that, a table whose folder was lost would pass for a new one.
"""

from traffic_tfm.store.folders import Folder

MARKS = ".tables"
LOG = "_delta_log"
CACHES = {"extents"}  # tables that are made again when they are missing


def table_names(root: str) -> list[str]:
    """The tables that the store has, and those that it has lost."""
    store = Folder(root)
    marked = {name for name in store.names(MARKS) if "#" not in name}  # a killed writer may have left a draft
    return sorted(marked | {name for name in store.folders() if name in marked or _has_commits(store, name)})


def mark_tables(root: str) -> None:
    store = Folder(root)
    for name in set(table_names(root)) - set(store.names(MARKS)) - CACHES:
        store.write(f"{MARKS}/{name}", b"")


def is_lost(root: str, name: str) -> bool:
    store = Folder(root)
    return store.has(f"{MARKS}/{name}") and not _has_commits(store, name)


def _has_commits(store: Folder, name: str) -> bool:
    return any(file.endswith(".json") for file in store.names(f"{name}/{LOG}"))
