"""Locks between the processes that write to one store: a file lock in a folder, a lease on S3."""

import math
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import Context
from pathlib import Path

import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout

from traffic_tfm.errors import BusyError, UnavailableError
from traffic_tfm.store.fence import fenced
from traffic_tfm.store.inventory import mark_tables
from traffic_tfm.store.tables import ConflictError, Table

LEASE_S = 60.0
LEASES = pa.schema({"holder": pa.string(), "expires_s": pa.float64()})


class LeaseLostError(UnavailableError):
    """A writer was held up for so long that another took its turn."""


@contextmanager
def locked(root: str, name: str, wait_s: float = math.inf) -> Iterator[None]:
    """A holder that is killed frees a file lock at once, and a lease within a minute.

    The lock lies inside the store, so every path to the store leads to the same one.
    """
    lock = Lease(root, name) if root.startswith("s3://") else FileLock(Path(root, ".locks", name))
    try:
        lock.acquire(timeout=wait_s, poll_interval=0.02)
    except Timeout:
        raise BusyError(f"Another process is busy with `{name}`. Try again shortly.") from None
    except OSError as error:
        raise UnavailableError(f"Cannot write to the store at {root}: {error.strerror or error}.") from None
    try:
        with fenced(lock.table.uri, lock.confirm) if isinstance(lock, Lease) else nullcontext():
            yield
    finally:
        lock.release()
    with suppress(UnavailableError, OSError):  # the work has landed, and the next writer tries again
        mark_tables(root)


class Lease:
    """One row in a table of its own. Delta lets only one writer commit each version, which decides a race."""

    def __init__(self, root: str, name: str) -> None:
        self.table = lease_table(root, name)
        self._holder = uuid.uuid4().hex
        self._released = threading.Event()
        self._renewing = threading.Thread(target=self._renew, daemon=True)

    def acquire(self, timeout: float, poll_interval: float) -> None:
        deadline = time.monotonic() + timeout
        while not self._claim(LEASE_S):
            if time.monotonic() > deadline:
                raise Timeout(self.table.uri)
            time.sleep(poll_interval + random.random() / 4)
        self._renewing.start()

    def confirm(self) -> None:
        """Raises LeaseLostError if anyone else has had the lease since. Otherwise half its time or more is left."""
        while True:
            version, expires_s = self._own_row()
            if expires_s - time.time() >= LEASE_S / 2 or self._write(version, time.time() + LEASE_S):
                return

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(UnavailableError):  # it then runs out by itself, or is someone else's already
            version, _ = self._own_row()
            self._write(version, 0)

    def _renew(self) -> None:
        while not self._released.wait(LEASE_S / 4):
            with suppress(UnavailableError):
                version, _ = self._own_row()
                self._write(version, time.time() + LEASE_S)

    def _own_row(self) -> tuple[int, float]:
        """Returns the table's version and when the lease runs out. A lease that was lost is never taken back."""
        version = self.table.version()
        rows = self.table.read()
        if rows["holder"].tolist() != [self._holder]:
            raise LeaseLostError(
                f"This process was held up, and another has taken over {self.table.uri}, so it writes no more. "
                "Try again. If this repeats, check that the machines' clocks agree."
            )
        return version, float(rows["expires_s"].iloc[0])

    def _claim(self, seconds: float) -> bool:
        version = self.table.version()
        rows = self.table.read()
        if ((rows["holder"] != self._holder) & (rows["expires_s"] > time.time())).any():
            return False
        return self._write(version, time.time() + seconds)

    def _write(self, version: int, expires_s: float) -> bool:
        """Returns False if another commit came first."""
        row = pd.DataFrame({"holder": [self._holder], "expires_s": expires_s})
        try:
            Context().run(self.table.swap, row, version)  # outside the fence, which would ask for this very lease
        except ConflictError:
            return False
        return True


def lease_table(root: str, name: str) -> Table:
    return Table(root, f"locks/{name}", LEASES)
