"""The options that several commands have, and how a command reports a mistake."""

import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from traffic_tfm.errors import TrafficError

if TYPE_CHECKING:
    from traffic_tfm import Project

Folder = Annotated[Path, Option("-p", "--project", metavar="DIR", help="The project folder.")]
OneTask = Annotated[str | None, Option(metavar="NAME", help="By default the first.")]
ForecastFile = Annotated[Path | None, Option(metavar="FILE", help=".csv, .parquet, .geojson or .gpkg")]
Origin = Annotated[str | None, Option(metavar="T", help="By default after the last reading.")]
HERE = Path()

# `init` takes its folder as an argument. Every other command takes it after -p.
SUGGESTED_COMMAND = re.compile(r"`(traffic-tfm (?!init)[^`]+)`")


def quote_for_shell(argument: str | Path) -> str:
    """Returns `argument` as it has to be typed in a command on this system."""
    text = str(argument)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:/-]+", text):
        return text
    # cmd.exe knows only double quotes, and a backslash right before the closing one would escape it.
    return f'"{text}\\"' if text.endswith("\\") else f'"{text}"'


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses a stray argument, with the most likely remedy."""
        ctx.allow_extra_args = True
        if stray := super().parse_args(ctx, args):
            remedy = "Name the project with -p." if "project" in ctx.params else "Put a pattern with * in quotes."
            ctx.fail(f"{stray[0]!r} belongs to no option. {remedy}")
        return []

    def invoke(self, ctx: Any) -> Any:
        """Adds the project's folder to each command that an error suggests, so that it can be pasted."""
        try:
            return super().invoke(ctx)
        except TrafficError as error:
            folder = Path(ctx.params.get("project", HERE))
            if folder == HERE:
                raise
            option = f"-p {quote_for_shell(folder)}"
            message = SUGGESTED_COMMAND.sub(lambda command: f"`{command[1]} {option}`", str(error))
            raise type(error)(message) from None

    def get_short_help_str(self, limit: int = 45) -> str:
        """Keeps the whole first sentence in the list of commands, where Typer would cut it short."""
        return super().get_short_help_str(200)


def open_project(folder: Path) -> "Project":
    from traffic_tfm import Project

    return Project(folder)
