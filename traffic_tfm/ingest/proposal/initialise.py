"""Inspects the files, writes a commented traffic.toml, and says what it understood."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from traffic_tfm.config import CONFIG_NAME, check_zone, parse_config
from traffic_tfm.errors import InputError, suggest
from traffic_tfm.ingest.proposal.draft import Draft, Given
from traffic_tfm.saving import full_path, writing
from traffic_tfm.task import MEASURES

FOOTER = """\
# [open_meteo]  # fetches weather history and forecasts for the segments' area from open-meteo.com

# [schedule]
# wait = "30s"  # how long after each step `traffic-tfm schedule` waits for late rows
"""


@dataclass(frozen=True)
class Proposal:
    path: Path
    text: str  # to print: the settings, and the first rows as they will be stored
    questions: list[str]

    def check(self) -> None:
        """Raises InputError if a question is open."""
        if self.questions:
            lines = "".join(f"\n  {line}" for line in self.questions)
            raise InputError(f"The files leave something open. Decide it under TO DECIDE in {self.path}:{lines}")


def initialise(folder: Path, given: Given) -> Proposal:
    """Writes traffic.toml, even with open questions. An earlier one is kept as a `.bak` file."""
    folder = full_path(folder)
    path = folder / CONFIG_NAME
    if (folder / "store").exists():
        raise InputError(f"{folder} is already a project with data. Edit its {CONFIG_NAME}, or choose another folder.")
    if given.measure and given.measure not in MEASURES:
        raise InputError(f"There is no measure {given.measure!r}. {suggest(given.measure, MEASURES)}")
    if given.stamps not in (None, "start", "end"):
        raise InputError("--stamps is start or end.")
    draft = Draft(folder, given, given.timezone and check_zone(given.timezone))
    draft.fill()
    blocks = [draft.top, *draft.sources, *draft.tasks]
    text = "\n\n".join(block.render() for block in blocks) + "\n"
    questions = [question for block in blocks for question in block.questions]
    if not questions:
        parse_config(text, "The options")
    with writing(path):
        folder.mkdir(parents=True, exist_ok=True)
        if path.exists():
            path.replace(path.with_suffix(f".{datetime.now():%Y%m%d-%H%M%S}.bak"))
        path.write_text(f"# The settings are described in docs/data.md.\n{text}\n{FOOTER}", "utf-8")
    return Proposal(path, "\n".join([f"Wrote {path}:\n", text, *draft.remarks]), questions)
