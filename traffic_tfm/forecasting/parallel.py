"""Runs batches in parallel.

The model's operations are small, so a thread for each batch beats several for each operation.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

MAX_WORKERS = 4  # more would wait for Python's lock

A = TypeVar("A")
B = TypeVar("B")


@cache
def _threads() -> int:
    """Read once, since a call from another thread may have lowered it for the moment."""
    return torch.get_num_threads()


def parallel_map(work: Callable[[A], B], items: Sequence[A]) -> Iterator[B]:
    """Like `map`, but in threads that work a few items ahead of the caller. Results keep their order."""
    threads = _threads()
    workers = min(threads, len(items), MAX_WORKERS)
    if workers < 2:
        yield from map(work, items)
        return
    torch.set_num_threads(threads // workers)
    try:
        with ThreadPoolExecutor(workers) as pool:
            running: deque[Future[B]] = deque()
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) > workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        torch.set_num_threads(threads)
