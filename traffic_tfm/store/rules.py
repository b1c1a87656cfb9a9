"""Which stored rows count. No row is ever removed: an amendment says that readers are to pass it over.

| Kind      | Takes out                                                                   |
|-----------|-----------------------------------------------------------------------------|
| excluded  | every row that matches, whenever it was stored, until it is `undone`        |
| withdrawn | the earlier rows of one source, segment and time, which a mended file lacks |
| replaced  | the earlier rows of a source that was read again                            |
| emptied   | a commit whose rows were all replaced, so that its files need not be opened |
| lost      | nothing, but says that a repair removed damaged files                       |
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.store.periods import Periods, bounds_s

Mask = NDArray[np.bool_]


class Rules:
    """Its methods take rows with categorical ids as stored, `start` in seconds, and the store's own columns."""

    def __init__(self, amendments: pd.DataFrame, joined: Mapping[str, str]) -> None:
        self.amendments = amendments
        self.count = int(amendments["sequence"].nunique())
        kind = amendments["kind"]
        self.emptied = amendments["number"][kind == "emptied"].astype(int).tolist()
        is_undone = amendments["number"].isin(amendments["number"][kind == "undone"])
        self.exclusions = amendments[(kind == "excluded") & ~is_undone]
        excluded = with_old_ids(self.exclusions, joined)
        self.periods = Periods(excluded[excluded["source"].isna()])
        self._excluded_sources = list(_layers(excluded[excluded["source"].notna()]))
        self._replaced = list(_layers(amendments[kind == "replaced"]))
        withdrawn = amendments[kind == "withdrawn"]
        self._withdrawn = withdrawn[["source", "segment_id", "sequence"]].assign(start=bounds_s(withdrawn)[0])
        self.need_sources = bool(self._excluded_sources or self._replaced or len(withdrawn))

    @property
    def of_whole_sources(self) -> pd.DataFrame:
        """The exclusions that name a source and nothing else."""
        return self.exclusions[self.exclusions[["segment_id", "start", "end"]].isna().all(axis=1)]

    def withdrawn(self, rows: pd.DataFrame) -> Mask:
        """Marks the rows that their source no longer says."""
        marked = self._withdrawn_singly(rows)
        for layer in self._replaced:
            places, rule = _rule_of_each_row(rows, layer)
            start, batch, sequence = (rows[name].to_numpy()[places] for name in ("start", "batch", "sequence"))
            is_earlier = (sequence < rule["sequence"]) & (batch >= rule["since"])
            marked[places] |= is_earlier & (start >= rule["start"]) & (start < rule["end"])
        return marked

    def excluded_by_source(self, rows: pd.DataFrame) -> Mask:
        marked = np.zeros(len(rows), bool)
        for layer in self._excluded_sources:
            places, rule = _rule_of_each_row(rows, layer)
            start, length_s = (rows[name].to_numpy()[places] for name in ("start", "interval_s"))
            is_of_segment = (rule["segment"] == ANY) | (rule["segment"] == rows["segment_id"].cat.codes.array[places])
            marked[places] |= is_of_segment & (start + length_s > rule["start"]) & (start < rule["end"])
        return marked

    def excluded_by_period(self, rows: pd.DataFrame) -> Mask:
        ids = pd.Categorical(rows["segment_id"].array, copy=False)
        return self.periods.cover(ids, rows["start"].to_numpy(), rows["interval_s"].to_numpy())

    def _withdrawn_singly(self, rows: pd.DataFrame) -> Mask:
        marked = np.zeros(len(rows), bool)
        if self._withdrawn.empty or rows.empty:
            return marked
        start = rows["start"].to_numpy()
        near = self._withdrawn[self._withdrawn["start"].between(start.min(), start.max())]
        if near.empty:
            return marked
        segment = rows["segment_id"].cat.categories.get_indexer(pd.Index(near["segment_id"]))
        near = near.assign(key=near["start"].to_numpy() << 24 | segment)[segment >= 0]
        keys = pd.Index(start << 24 | rows["segment_id"].cat.codes.to_numpy())
        places = np.flatnonzero(keys.isin(near["key"]))
        found = rows[["source", "sequence"]].iloc[places].assign(key=keys[places], place=places)
        found = found.merge(near, on=["key", "source"], suffixes=("", "_of_rule"))
        marked[found["place"][found["sequence"] < found["sequence_of_rule"]]] = True
        return marked


ANY = -2  # in place of a segment's code


def with_old_ids(rules: pd.DataFrame, joined: Mapping[str, str]) -> pd.DataFrame:
    """A rule for a segment also holds for the sensors that were joined to it."""
    if not joined:
        return rules
    pairs = pd.DataFrame({"old_id": list(joined), "segment_id": list(joined.values())})
    inherited = rules.merge(pairs)
    return pd.concat([rules, inherited.assign(segment_id=inherited.pop("old_id"))], ignore_index=True)


def _layers(rules: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yields the rules in parts, none of which has two for one source. So thousands of sources take one pass."""
    if len(rules):
        start, end = bounds_s(rules)
        rules = rules.assign(start=start, end=end, source=rules["source"].astype(np.int64))
        for _, layer in rules.groupby(rules.groupby("source").cumcount()):
            yield layer.set_index("source")


def _rule_of_each_row(rows: pd.DataFrame, layer: pd.DataFrame) -> tuple[NDArray[np.intp], dict[str, np.ndarray]]:
    """Returns the places of the rows whose source has a rule in `layer`, and the fields of that rule."""
    rule = layer.index.get_indexer(pd.Index(rows["source"]))
    places = np.flatnonzero(rule >= 0)
    fields = {name: layer[name].to_numpy() for name in ("sequence", "since", "start", "end")}
    codes = rows["segment_id"].cat.categories.get_indexer(pd.Index(layer["segment_id"]))
    fields["segment"] = np.where(layer["segment_id"].isna(), ANY, codes)
    return places, {name: values[rule[places]] for name, values in fields.items()}
