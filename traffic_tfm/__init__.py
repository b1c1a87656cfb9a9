"""Traffic forecasts from a road agency's own files."""

from typing import TYPE_CHECKING

from traffic_tfm.errors import InputError, NoModelError, NotFoundError, StoppedError, TrafficError, UnavailableError

if TYPE_CHECKING:
    from traffic_tfm.project import Project

__all__ = ["InputError", "NoModelError", "NotFoundError", "Project", "StoppedError", "TrafficError", "UnavailableError"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that training works where only torch and Lightning are installed.
    if name == "Project":
        from traffic_tfm.project import Project

        return Project
    raise AttributeError(name)
