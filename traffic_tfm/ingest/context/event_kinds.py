"""What sets the user's own kinds of event apart from roadworks: a size, a reach, or no place at all."""

from typing import Any

import pandas as pd

from traffic_tfm.config import EventSource
from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells
from traffic_tfm.task import EVERYWHERE

DEFAULT_REACH_M, MAX_REACH_M = 2000, 100_000
MAX_KINDS = 20


def amounts(frame: pd.DataFrame, column: str | None, source: EventSource, label: str, most: float) -> Any:
    """Reads a column of numbers from 0 to `most`."""
    values = cells.number_column(frame, column, source, label, thousands=True)
    if (is_wrong := (values < 0) | (values > most)).any():
        row, value = frame.index[is_wrong.argmax()], values[is_wrong.argmax()]
        raise InputError(f"{label}, row {row}, column {column!r}: {value:g} does not lie from 0 to {most:,.0f}.")
    return values


def with_defaults(events: pd.DataFrame, label: str, findings: Findings) -> pd.DataFrame:
    """Fills in the place and the reach of the events that have a kind. A size of 0 cancels one."""
    is_own, has_shape = events["kind"].notna(), events["geometry"].notna()
    is_everywhere = is_own & (events["segment_id"] == "") & ~has_shape
    # An event that takes a share of the road lies on that road, and must not close those around it.
    needs_reach = is_own & has_shape & events["reach_m"].isna() & (events["impact"] == 0)
    events = events.assign(
        segment_id=events["segment_id"].mask(is_everywhere, EVERYWHERE),
        reach_m=events["reach_m"].mask(needs_reach, DEFAULT_REACH_M),
        impact=events["impact"].mask(events["size"] == 0, 0),
    )
    is_wrong = (events["segment_id"] == EVERYWHERE) & ((events["impact"] > 0) | (events["reach_m"] > 0))
    if is_wrong.any():
        raise InputError(
            f"{label}, row {is_wrong.idxmax()}: an event without a place counts for the whole network, so it can have "
            "no `impact` or `reach_m`. Give it a `segment_id`, or a `latitude` and a `longitude`."
        )
    if is_own.any():
        counts = some((f"{count:,} {kind}" for kind, count in events["kind"].value_counts().items()), MAX_KINDS)
        everywhere = f" {is_everywhere.sum():,} have no place, and count for the whole network." * bool(
            is_everywhere.any()
        )
        findings.note(f"{label}: events that are not roadworks, by kind: {counts}.{everywhere}")
    return events


def check_kinds(*events: pd.DataFrame) -> None:
    kinds = sorted({kind for rows in events for kind in rows["kind"].dropna().unique()})
    if len(kinds) > MAX_KINDS:
        raise InputError(
            f"The events have {len(kinds):,} kinds ({some(kinds)}), and the limit is {MAX_KINDS}. Each kind is learnt "
            "apart, so give events that act alike one `kind`, and leave it blank for roadworks."
        )
