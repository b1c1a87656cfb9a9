"""Messages and progress bars, on standard error."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

LINE_EVERY_S = 30

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


@contextmanager
def bar(description: str, is_long: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. A terminal gets a bar, and a log a line now and then."""
    if not (is_long and (console.is_terminal or console.is_jupyter)):
        logged_at = time.monotonic()

        def log(done: float) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at > LINE_EVERY_S:
                say(f"{description}: {done:.0%}")
                logged_at = time.monotonic()

        yield log
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=1)
        yield lambda done: progress.update(task, completed=done)


def tracked(parts: Sequence[T], description: str) -> Iterator[T]:
    """Yields the parts while a progress bar follows them. A single part gets no bar."""
    with bar(description, len(parts) > 1) as set_share_done:
        for place, part in enumerate(parts):
            set_share_done(place / len(parts))
            yield part
