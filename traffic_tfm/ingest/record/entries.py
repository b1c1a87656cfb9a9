"""A source's row in the store's ledger, and one read of it."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import pandas as pd

from traffic_tfm.store.commit import Commit
from traffic_tfm.store.ledger import READ
from traffic_tfm.store.tables import Table


@dataclass(frozen=True)
class Entry:
    """`store.ledger.SOURCES` describes the fields."""

    kind: str
    name: str
    digest: str
    block: int = 0
    state: str = READ
    reason: str | None = None
    stat: str | None = None
    settings: str | None = None
    meaning: str | None = None
    zone: str | None = None
    constants: str | None = None
    source: int = -1
    batch: int = -1
    since: int = -1
    rows: int = 0
    first: pd.Timestamp | None = None
    last: pd.Timestamp | None = None
    has_history: bool = False
    is_shared: bool = False

    @classmethod
    def read(cls, table: Table, where: str) -> list[Self]:
        """Oldest first."""
        rows = table.read(where)[[column.name for column in fields(cls)]]
        values: list[Any] = rows.astype(object).where(rows.notna(), None).to_dict("records")
        return [cls(**row) for row in values]


def record(commit: Commit, entries: list[Entry]) -> None:
    commit.record_sources([vars(entry) for entry in entries])


@dataclass(frozen=True)
class Read:
    """One file, request or frame that is being stored.

    | `how`    | Its earlier rows                                                      |
    |----------|-----------------------------------------------------------------------|
    | new      | There are none.                                                       |
    | grown    | It holds all that still count.                                        |
    | edited   | It may lack some, because it was mended or has moved on.              |
    | added    | They stay, since they are mixed with those of a file that is gone.    |
    | again    | It still holds them, but they are replaced: the settings changed.     |
    | repeated | A request came before, and now once more overrules what came since.   |
    """

    entry: Entry
    how: Literal["new", "grown", "edited", "added", "again", "repeated"]
    before: Entry | None = None
    is_polled: bool = False
    archives: Entry | None = None  # another source's earlier read, whose rows this file takes over

    @classmethod
    def numbered(cls, commit: Commit, entry: Entry, how: Any, before: Entry | None, is_polled: bool = False) -> Self:
        """Gives `entry` a new batch, and the source of `before` if there is one."""
        batch = commit.new_batch()
        if not before:
            return cls(replace(entry, source=batch, batch=batch, since=batch), "new", None, is_polled)
        entry = replace(entry, source=before.source, batch=batch, since=before.since, has_history=before.has_history)
        return cls(entry, how, before, is_polled)
