"""One block of traffic.toml while it is being proposed, with its comments and open questions."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from traffic_tfm.config import TO_DECIDE, SegmentSource
from traffic_tfm.errors import InputError, NeedsSettingError

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")  # a TOML comment cannot hold them
OPENING_SETTINGS = ("encoding", "separator", "sheet", "layer", "header")

T = TypeVar("T")


@dataclass
class Block:
    heading: str  # empty for the settings at the top
    settings: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    hints: list[str] = field(default_factory=list)  # commented lines that may be left as they are
    problems: list[str] = field(default_factory=list)  # errors that no suggested line mends
    guesses: dict[str, Any] = field(default_factory=dict)  # of the commented lines without which nothing can be read
    enabled: bool = True  # if not, its settings are commented out

    @property
    def answers(self) -> dict[str, Any]:
        """The settings, with the suggested answer to each open question."""
        return self.settings | self.guesses

    @property
    def opening(self) -> SegmentSource:
        """The answers that it takes to open the files, whatever they hold."""
        return SegmentSource(**{name: value for name, value in self.answers.items() if name in OPENING_SETTINGS})

    @property
    def questions(self) -> list[str]:
        return [_line(name, value, self.comments[name]) for name, value in self.guesses.items()] + self.problems

    def set(self, name: str, value: Any, comment: str = "") -> None:
        """Adds a setting, unless its value is None or an empty list. A list of one column is written as that column."""
        if value is not None and value != []:
            is_single = isinstance(value, list) and len(value) == 1 and name != "paths"
            self.settings[name] = value[0] if is_single else value
            self.comments[name] = comment

    def hint(self, name: str, value: Any, comment: str) -> None:
        self.hints.append(_line(name, value, comment))

    def ask(self, name: str, value: Any, comment: str) -> None:
        self.settings.pop(name, None)
        self.guesses[name] = value
        self.comments[name] = comment

    def report(self, problem: Exception) -> None:
        """Adds the error that reading with the proposed settings raised."""
        self.problems.append("# " + CONTROL_CHARACTERS.sub(" ", str(problem)))

    def take_up(self, error: InputError) -> bool:
        """Asks for the settings that probably mend an error, and says whether there are new ones to try.

        Otherwise the error is reported, unless it may only follow from a question that is still open.
        """
        likely = error.likely if isinstance(error, NeedsSettingError) else {}
        untried = {name: value for name, value in likely.items() if name not in self.guesses}
        for place, (name, value) in enumerate(untried.items()):
            self.ask(name, value, "" if place else str(error))
        if not (untried or self.questions):
            self.report(error)
        return bool(untried)

    def asking(self, attempt: Callable[[], T]) -> T:
        """Returns the result of `attempt`, which is repeated for as long as its errors suggest new settings."""
        while True:
            try:
                return attempt()
            except InputError as error:
                if not self.take_up(error):
                    raise

    def render(self) -> str:
        lines = [f"[[{self.heading}]]"] if self.heading else []
        lines += [_line(name, value, self.comments[name]) for name, value in self.settings.items()]
        lines = [line if self.enabled else f"# {line}" for line in lines]
        lines += [f"# {line}" for line in self.hints]
        if self.questions:
            lines += [TO_DECIDE, *(f"# {line}" for line in self.questions)]
        return "\n".join(lines)


def _line(name: str, value: Any, comment: str) -> str:
    comment = CONTROL_CHARACTERS.sub(" ", comment)
    return f"{name} = {_toml(value)}" + (f"  # {comment}" if comment else "")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = [name if name.isascii() and name.isidentifier() else _toml(name) for name in value]
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True)) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
