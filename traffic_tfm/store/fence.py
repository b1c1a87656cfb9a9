"""Stops a writer that has lost a lease. `locks` says which leases it holds, and `tables` asks before each commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_held: ContextVar[dict[str, Callable[[], None]]] = ContextVar("held_leases")


@contextmanager
def fenced(lease: str, confirm: Callable[[], None]) -> Iterator[None]:
    """Inside the block, `confirm` is called before each commit. It raises if the lease is lost.

    A thread that the block starts is not covered, so commit from the thread that took the lock.
    """
    token = _held.set(_held.get({}) | {lease: confirm})
    try:
        yield
    finally:
        _held.reset(token)


def confirm_leases() -> None:
    for confirm in _held.get({}).values():
        confirm()
