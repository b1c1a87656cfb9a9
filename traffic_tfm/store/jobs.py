"""The record of scheduled jobs."""

from contextlib import AbstractContextManager

import pandas as pd
import pyarrow as pa

from traffic_tfm import clock
from traffic_tfm.store.locks import locked
from traffic_tfm.store.runs import CLOCK_TOLERANCE
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.tidy import TIME

JOBS = pa.schema({"job": pa.string(), "slot": TIME, "ended": TIME, "seconds": pa.float64(), "error": pa.string()})
ATTEMPTS_KEPT = pd.Timedelta(days=7)


class Jobs:
    """A row for each attempt; `error` is null where it succeeded."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.table = Table(root, "jobs", JOBS, ["ended"])

    def claim(self, job: str) -> AbstractContextManager[None]:
        """Raises BusyError at once if another process is running this job."""
        return locked(self._root, f"job-{job}", wait_s=0)

    def record(self, job: str, slot: pd.Timestamp, ended: pd.Timestamp, seconds: float, error: str | None) -> None:
        with locked(self._root, "jobs"):
            self.table.append(pd.DataFrame([(job, slot, ended, seconds, error)], columns=JOBS.names))

    def is_done(self, job: str, slot: pd.Timestamp) -> bool:
        return not self.table.read(f"job = {literal(job)} AND slot = {literal(slot)} AND error IS NULL").empty

    def health(self) -> pd.DataFrame:
        """By job: its last attempt, `last_success`, and the `failures` since."""
        rows = self.table.read(f"ended <= {literal(clock.now() + CLOCK_TOLERANCE)}")
        last = rows.drop_duplicates("job", keep="last").set_index("job").sort_index()
        succeeded = rows["error"].isna()
        successes_after = succeeded[::-1].groupby(rows["job"]).cumsum()
        return last.assign(
            last_success=rows["ended"].where(succeeded).groupby(rows["job"]).max(),
            failures=(successes_after == 0).groupby(rows["job"]).sum(),
        )

    def expire(self, now: pd.Timestamp) -> None:
        """Removes old attempts, and those made while the clock was ahead, whose slots are still to be run."""
        oldest = now.floor("D") - ATTEMPTS_KEPT
        with locked(self._root, "jobs"):
            self.table.delete(f"ended < {literal(oldest)} OR ended > {literal(clock.now() + CLOCK_TOLERANCE)}")
