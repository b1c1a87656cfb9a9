"""The commands that keep a project's data safe: backup and check."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .options import HERE, Command, Folder, open_project, quote_for_shell

app = typer.Typer()


@app.command(cls=Command)
def backup(
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder outside the project.")],
    project: Folder = HERE,
) -> None:
    """Copy the project to a folder that opens as a project. Safe while everything else runs."""
    print(open_project(project).backup(out))


@app.command(cls=Command)
def check(
    project: Folder = HERE,
    repair: Annotated[
        bool, Option("--repair", help="Move damaged files to damaged/, and read again what can be.")
    ] = False,
) -> None:
    """Find damaged and missing files, and say what they held. Exits with 1 while something is wrong."""
    checkup = open_project(project).check(repair=repair)
    print(checkup)
    if checkup.is_sound:
        return
    if not repair:
        print(f"Next: traffic-tfm check --repair -p {quote_for_shell(project)}")
    raise typer.Exit(1)
