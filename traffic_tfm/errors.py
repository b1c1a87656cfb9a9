"""The errors that a user can act on. Each message names the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice


class TrafficError(Exception):
    """The base of every error that is not a bug."""


class InputError(TrafficError):
    """A file, a setting or an argument is wrong."""


class NotFoundError(InputError):
    """A task, segment, model version or forecast run does not exist."""


class NeedsSettingError(InputError):
    """A table cannot be read as it is. For a file, the remedy is a setting; a frame or a request has to be changed.

    `likely` holds the settings that probably answer it, which `init` writes as lines to decide.
    """

    def __init__(
        self, cause: str, setting: str = "", change: str = "", likely: dict[str, object] | None = None
    ) -> None:
        super().__init__(f"{cause} {setting}".strip())
        self.without_settings = f"{cause} {change}"
        self.likely = likely or {}


class TooLargeError(InputError):
    """Input passes a stated limit."""


class DamagedModelError(InputError):
    """A model's files are missing or not as they were written."""


class NoModelError(TrafficError):
    """Nothing has been trained yet."""


class UnavailableError(TrafficError):
    """A service that the project names did not answer."""


class BusyError(UnavailableError):
    """Another process holds a lock."""


class StoppedError(TrafficError):
    """Work was ended from outside before it was done."""


@contextmanager
def without_settings() -> Iterator[None]:
    """For input that has no traffic.toml, so that errors give a remedy which its sender can follow."""
    try:
        yield
    except NeedsSettingError as error:
        raise InputError(error.without_settings) from None


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest of `choices`, or else lists them."""
    names = list(choices)
    close = get_close_matches(wrong, names, n=1, cutoff=0.7)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {some(names, 25)}.".replace("....", "...")


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    first = [str(name)[:60] for name in islice(names, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")
