"""The user's own events and columns, put on a panel's grid as named channels.

A column is one channel. A kind of event is six, such as `match:before:near`: its size during, before and after the
event, each as it is and fading with distance.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.known_ahead import KnownAhead
from traffic_tfm.panel.weather_and_works import KEY, known_ahead
from traffic_tfm.task import EVERYWHERE, HOUR_S

COMING_AND_GOING_S = 2 * HOUR_S


def own_on_grid(
    events: pd.DataFrame, inputs: pd.DataFrame, segment_ids: "pd.Index[str]", grid: Grid
) -> dict[str, KnownAhead]:
    channels = {str(name): _column(rows, segment_ids, grid) for name, rows in inputs.groupby("name")}
    for kind, rows in events.groupby("kind"):
        channels |= _kind(str(kind), rows, segment_ids, grid)
    return channels


def _column(rows: pd.DataFrame, segment_ids: "pd.Index[str]", grid: Grid) -> KnownAhead:
    """Of the rows that were known at once and start together, the last counts. Those within one step are averaged."""
    series, rows = _by_series(rows, segment_ids, grid)
    rows = rows.assign(is_own=rows["segment_id"] != EVERYWHERE)
    rows = rows.drop_duplicates(["series", "is_own", "start", "known_from"], keep="last")
    start, end = (grid.position(rows[edge]) for edge in ("start", "end"))
    steps = grid.spread_by_middle(rows[["series", "known_from", "is_own", "value"]], start, end).reset_index(drop=True)
    # Once a segment's own value is known, the network's no longer counts for it.
    own_from = steps["known_from"].where(steps["is_own"]).groupby([steps["series"], steps["step"]]).transform("min")
    steps = steps[steps["is_own"] | ~(steps["known_from"] >= own_from)]
    return known_ahead(series, steps.groupby(KEY, as_index=False)[["value"]].mean(), ["value"], grid, has_source=True)


def _kind(kind: str, events: pd.DataFrame, segment_ids: "pd.Index[str]", grid: Grid) -> dict[str, KnownAhead]:
    """Where events overlap, the sizes of those announced add up."""
    events = events.assign(size=_sizes(events))
    series, events = _by_series(events[events["size"] > 0], segment_ids, grid)
    sizes = events[["series", "known_from", "size"]].assign(near=events["size"] * events["nearness"].fillna(1))
    first = np.floor(grid.position(events["start"]))
    stop = np.nan_to_num(np.ceil(grid.position(events["end"])), nan=grid.steps)
    around = COMING_AND_GOING_S // grid.step_s
    phases = {"during": (first, stop), "before": (first - around, first), "after": (stop, stop + around)}
    channels = {}
    for phase, span in phases.items():
        steps = grid.spread(sizes, *span).sort_values("known_from", kind="stable")
        steps[["size", "near"]] = steps.groupby(["series", "step"])[["size", "near"]].cumsum().to_numpy()
        channels[f"{kind}:{phase}"] = known_ahead(series, steps, ["size"], grid, has_source=True)
        channels[f"{kind}:{phase}:near"] = known_ahead(series, steps, ["near"], grid, has_source=True)
    return channels


def _sizes(events: pd.DataFrame) -> NDArray[np.float64]:
    """An event without a size is as large as the median of its kind until then. Without any, it has the size 1."""
    each = events.drop_duplicates(["event_id", "start"]).sort_values("start")
    typical = each["size"].where(each["size"] > 0).expanding().median().groupby(each["start"]).last()
    return events["size"].fillna(events["start"].map(typical).astype(float)).fillna(1).to_numpy()


def _by_series(rows: pd.DataFrame, segment_ids: "pd.Index[str]", grid: Grid) -> tuple[NDArray[np.intp], pd.DataFrame]:
    """Returns each segment's series, and the rows with `series` and `known_from`.

    The segments that no row names share one series. A row for the whole network is repeated for every series.
    """
    rows = rows.assign(known_from=grid.first_origin_to_know(rows["announced"]))
    named = rows.assign(series=segment_ids.get_indexer(pd.Index(rows["segment_id"]))).query("series >= 0")
    all_segments = np.arange(len(segment_ids))
    series = np.where(np.isin(all_segments, named["series"]), all_segments, -1)
    everywhere = rows[rows["segment_id"] == EVERYWHERE].merge(pd.DataFrame({"series": np.unique(series)}), how="cross")
    return series, pd.concat([everywhere, named], ignore_index=True)
