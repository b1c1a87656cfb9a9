"""What the commands share."""

import re
import shlex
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


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.allow_extra_args = True
        if extra := super().parse_args(ctx, args):
            remedy = "Name the project with -p." if "project" in ctx.params else "Put a pattern with * in quotes."
            ctx.fail(f"{extra[0]!r} belongs to no option. {remedy}")
        return []

    def invoke(self, ctx: Any) -> Any:
        """Commands that an error suggests name the project, so that they can be pasted."""
        try:
            return super().invoke(ctx)
        except TrafficError as error:
            if (folder := str(ctx.params.get("project", HERE))) == str(HERE):
                raise
            suggested = r"(`traffic-tfm (?!init)[^`]+)`"
            raise type(error)(
                re.sub(suggested, lambda found: f"{found[1]} -p {shlex.quote(folder)}`", str(error))
            ) from None

    def get_short_help_str(self, limit: int = 45) -> str:
        """The first sentence, whole."""
        return super().get_short_help_str(200)


def open_project(folder: Path) -> "Project":
    from traffic_tfm import Project

    return Project(folder)
