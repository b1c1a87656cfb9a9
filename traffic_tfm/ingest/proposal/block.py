"""One block of traffic.toml while it is being proposed, with its comments and open questions."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from traffic_tfm.config import TO_DECIDE

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")  # a TOML comment cannot hold them


@dataclass
class Block:
    heading: str  # empty for the settings at the top
    settings: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    hints: list[str] = field(default_factory=list)  # commented lines that may be left as they are
    questions: list[str] = field(default_factory=list)  # commented lines without which nothing can be read
    guesses: dict[str, Any] = field(default_factory=dict)  # the values on those lines
    enabled: bool = True  # if not, its settings are commented out

    def set(self, name: str, value: Any, comment: str = "") -> None:
        """Adds a setting, unless its value is None or an empty list. A list of one column is written as that column."""
        if value is not None and value != []:
            is_single = isinstance(value, list) and len(value) == 1 and name != "paths"
            self.settings[name] = value[0] if is_single else value
            self.comments[name] = comment

    def hint(self, name: str, value: Any, comment: str) -> None:
        self.hints.append(_line(name, value, comment))

    def ask(self, name: str, value: Any, comment: str) -> None:
        self.questions.append(_line(name, value, comment))
        self.guesses[name] = value

    def report(self, problem: Exception) -> None:
        """Adds, as a question, the error that reading with the proposed settings raised."""
        self.questions.append("# " + CONTROL_CHARACTERS.sub(" ", str(problem)))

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
        return "{ " + ", ".join(f"{name} = {_toml(item)}" for name, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
