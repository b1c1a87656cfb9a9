"""Locks between the processes that write to one store: a file lock in a folder, a lease on S3."""

import math
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout

from traffic_tfm.errors import BusyError, UnavailableError
from traffic_tfm.store.tables import ConflictError, Table

LEASE_S = 60.0
LEASES = pa.schema({"holder": pa.string(), "expires_s": pa.float64()})


@contextmanager
def locked(root: str, name: str, wait_s: float = math.inf) -> Iterator[None]:
    """A holder that is killed frees a file lock at once, and a lease within a minute."""
    lock = Lease(root, name) if root.startswith("s3://") else FileLock(Path(root).with_name(".locks") / name)
    try:
        lock.acquire(timeout=wait_s, poll_interval=0.02)
    except Timeout:
        raise BusyError(f"Another process is busy with `{name}`. Try again shortly.") from None
    try:
        yield
    finally:
        lock.release()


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

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(UnavailableError):  # it then runs out by itself
            self._claim(0)

    def _renew(self) -> None:
        while not self._released.wait(LEASE_S / 4):
            with suppress(UnavailableError):
                self._claim(LEASE_S)

    def _claim(self, seconds: float) -> bool:
        version = self.table.version()
        rows = self.table.read()
        if ((rows["holder"] != self._holder) & (rows["expires_s"] > time.time())).any():
            return False
        expires_s = time.time() + seconds if seconds else 0
        try:
            self.table.swap(pd.DataFrame({"holder": [self._holder], "expires_s": expires_s}), version)
        except UnavailableError as error:
            # Of two processes that create the table, one is told that it exists.
            if isinstance(error, ConflictError) or (version < 0 <= self.table.version()):
                return False
            raise
        return True


def lease_table(root: str, name: str) -> Table:
    return Table(root, f"locks/{name}", LEASES)
