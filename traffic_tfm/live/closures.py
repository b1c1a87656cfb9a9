"""A known full closure is a rule, not a prediction, so it applies to a run that was made before it was known."""

from dataclasses import replace

import numpy as np
import pandas as pd

from traffic_tfm.store.runs import Run


def with_closures(run: Run, events: pd.DataFrame, step_s: int) -> Run:
    """Marks `closed` the rows whose step a closure touches, and no others."""
    rows = run.rows
    step = pd.Timedelta(seconds=step_s)
    # Comparisons with `end` are negated, so that a closure without an end counts.
    closures = events[(events["impact"] >= 1) & ~(events["end"] <= run.info.origin)]
    candidates = rows.loc[rows["segment_id"].isin(closures["segment_id"].dropna()), ["segment_id", "time"]]
    pairs = candidates.reset_index().merge(closures[["segment_id", "start", "end"]])
    overlaps = (pairs["start"] < pairs["time"] + step) & ~(pairs["end"] <= pairs["time"])
    closed = rows.index.isin(pairs["index"][overlaps])
    if np.array_equal(closed, run.closed):
        return run
    other_reasons = rows["degraded"].str.replace(",?closed", "", regex=True)
    with_closed = (other_reasons + ",closed").str.lstrip(",")
    return replace(run, rows=rows.assign(degraded=other_reasons.mask(closed, with_closed)))
