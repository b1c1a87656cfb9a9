"""A known full closure is a rule, not a prediction, so it applies to a run that was made before it was known."""

from dataclasses import replace

import pandas as pd

from traffic_tfm.store.runs import Run


def with_closures(run: Run, events: pd.DataFrame, step_s: int) -> Run:
    """Marks `closed` the rows whose step a closure touches.

    A mark is never taken away here, since the numbers behind it mean nothing. A new run does that.
    """
    rows = run.rows
    step = pd.Timedelta(seconds=step_s)
    # Comparisons with `end` are negated, so that a closure without an end counts.
    closures = events[(events["impact"] >= 1) & ~(events["end"] <= run.info.origin)]
    candidates = rows.loc[rows["segment_id"].isin(closures["segment_id"].dropna()), ["segment_id", "time"]]
    pairs = candidates.reset_index().merge(closures[["segment_id", "start", "end"]])
    overlaps = (pairs["start"] < pairs["time"] + step) & ~(pairs["end"] <= pairs["time"])
    newly_closed = rows.index.isin(pairs["index"][overlaps]) & ~run.closed
    if not newly_closed.any():
        return run
    with_closed = (rows["degraded"] + ",closed").str.lstrip(",")
    return replace(run, rows=rows.assign(degraded=rows["degraded"].mask(newly_closed, with_closed)))
