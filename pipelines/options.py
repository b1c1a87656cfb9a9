"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from traffic_tfm import Project

Folder = Annotated[Path, Option("-p", "--project", metavar="DIR", help="The project folder.")]
OneTask = Annotated[str | None, Option(metavar="NAME", help="By default the first.")]
ForecastFile = Annotated[Path | None, Option(metavar="FILE", help=".csv, .parquet, .geojson or .gpkg")]
Origin = Annotated[str | None, Option(metavar="T", help="By default after the last reading.")]
HERE = Path()


def open_project(folder: Path) -> "Project":
    from traffic_tfm import Project

    return Project(folder)
