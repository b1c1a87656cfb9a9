"""A known full closure is a rule, not a prediction, so it applies to a run that was made before it was known."""

from dataclasses import replace

import numpy as np
import pandas as pd

from traffic_tfm.store.runs import Run


def with_closures(run: Run, events: pd.DataFrame, step_s: int) -> Run:
    """Marks `closed` the rows whose step a closure touches, and no others."""
    rows, step = run.rows, pd.Timedelta(seconds=step_s)
    shut = events[(events["impact"] >= 1) & ~(events["end"] <= run.info.origin)]
    touched = rows.loc[rows["segment_id"].isin(shut["segment_id"].dropna()), ["segment_id", "time"]]
    pairs = touched.reset_index().merge(shut[["segment_id", "start", "end"]])
    closed = rows.index.isin(pairs["index"][(pairs["start"] < pairs["time"] + step) & ~(pairs["end"] <= pairs["time"])])
    if np.array_equal(closed, run.closed):
        return run
    others = rows["degraded"].str.replace(",?closed", "", regex=True)
    return replace(run, rows=rows.assign(degraded=others.mask(closed, (others + ",closed").str.lstrip(","))))
