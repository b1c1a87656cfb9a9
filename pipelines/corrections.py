"""The commands that show where readings came from, and take wrong ones out: sources and exclude."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from traffic_tfm.errors import InputError

from .options import HERE, Command, Folder, open_project

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()


@app.command(cls=Command)
def sources(
    project: Folder = HERE,
    limit: Annotated[int, Option(min=1, metavar="N", help="Show the last so many, and all that are set aside.")] = 100,
) -> None:
    """List the files and requests that were read."""
    opened = open_project(project)
    rows = opened.sources()
    shown = rows[(rows.index >= len(rows) - limit) | (rows["state"] == "set aside")]
    if rows.empty:
        print("Nothing has been read. Run `traffic-tfm ingest`.")
        return
    print(_as_table(shown.drop(columns=["kind", "reason"]), opened.config.timezone))
    for source in shown.dropna(subset="reason").to_dict("records"):
        print(f"{source['source']} is {source['state']}: {source['reason']}")
    if len(shown) < len(rows):
        print(f"These are {len(shown):,} of {len(rows):,}. Add --limit {len(rows)} for all.")


@app.command(cls=Command)
def exclude(
    project: Folder = HERE,
    segment: Annotated[list[str] | None, Option(metavar="ID", help="By default all. May repeat.")] = None,
    start: Annotated[str | None, Option("--from", metavar="T", help="By default from the beginning.")] = None,
    end: Annotated[
        str | None, Option("--to", metavar="T", help="The first moment that is kept. By default there is no end.")
    ] = None,
    source: Annotated[str | None, Option(metavar="NAME", help="A file or request, as `sources` lists it.")] = None,
    reason: Annotated[str, Option(metavar="TEXT", help="Why; it is required.")] = "",
    list_all: Annotated[bool, Option("--list", help="Show the exclusions.")] = False,
    undo: Annotated[int | None, Option(metavar="N", help="Put back what an exclusion took out.")] = None,
) -> None:
    """Take readings out of training, forecasts, scores and exports. Nothing is deleted."""
    opened = open_project(project)
    if list_all:
        if segment or start or end or source or undo is not None:
            raise InputError("--list takes no other option.")
        rows = opened.exclusions()
        print(_as_table(rows, opened.config.timezone) if len(rows) else "There are no exclusions.")
        return
    result = opened.exclude(segment or (), start=start, end=end, source=source, reason=reason, undo=undo)
    print(result)
    if undo is None:
        print(f"To put them back, use --undo {result.number}.")
    if any(opened.live.model_card(task) for task in opened.config.select_tasks()):
        print("The next forecast follows this. A model keeps what it has learnt until it is trained again.")


def _as_table(rows: "pd.DataFrame", zone: str) -> str:
    from traffic_tfm.display import in_local_time

    return in_local_time(rows, zone).fillna("").to_string(index=False)
