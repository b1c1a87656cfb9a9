"""The commands that question a forecast: what-if, explain, alerts and route."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from traffic_tfm.errors import InputError

from .options import HERE, Command, Folder, ForecastFile, OneTask, Origin, open_project

app = typer.Typer()
Ids = Annotated[list[str] | None, Option(metavar="ID", help="May repeat.")]
Place = Annotated[str | None, Option(metavar="LON,LAT")]


@app.command(cls=Command)
def what_if(
    project: Folder = HERE,
    task: OneTask = None,
    rain: Annotated[float | None, Option(metavar="MM_PER_H")] = None,
    snow: Annotated[float | None, Option(metavar="CM_PER_H")] = None,
    holiday: Annotated[list[str] | None, Option(metavar="YYYY-MM-DD", help="May repeat.")] = None,
    works: Ids = None,
    impact: Annotated[float, Option(help="The share of the road that --works take.")] = 0.5,
    close: Ids = None,
    event: Annotated[list[str] | None, Option(metavar="KIND[=SIZE]", help="Such as match=50000. May repeat.")] = None,
    at: Annotated[str | None, Option(metavar="ID|LON,LAT", help="Of the events; by default the whole network.")] = None,
    reach: Annotated[float | None, Option(metavar="METRES", help="Of the events, from --at.")] = None,
    own_input: Annotated[
        list[str] | None, Option("--input", metavar="NAME=VALUE", help="An own column, or temperature. May repeat.")
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="T", help="Of all but holidays; by default all along.")
    ] = None,
    end: Annotated[str | None, Option("--to", metavar="T")] = None,
    segment: Annotated[list[str] | None, Option(metavar="ID", help="To forecast; by default all. May repeat.")] = None,
    origin: Origin = None,
    out: ForecastFile = None,
) -> None:
    """Forecast with other weather, a holiday, works, an event or an input, beside the unchanged forecast."""
    if not event and (at or reach):
        raise InputError("--at and --reach belong to an event. Add --event, such as --event match=50000.")
    impacts = dict.fromkeys(works or [], impact) | dict.fromkeys(close or [], 1.0)
    answer = open_project(project).what_if(
        task,
        rain=rain,
        snow=snow,
        holidays=holiday or [],
        works=impacts,
        events=[_event(text, at, reach) for text in event or []],
        inputs=dict(map(_name_and_number, own_input or [])),
        start=start,
        end=end,
        segment_ids=segment,
        origin=origin,
        out=out,
    )
    print(answer)
    if out:
        print(f"Wrote {out}")


@app.command(cls=Command)
def explain(
    segment_id: Annotated[str, Argument(metavar="SEGMENT")],
    project: Folder = HERE,
    task: OneTask = None,
    origin: Origin = None,
) -> None:
    """Show how far each input moved one segment's forecast, and the attention weights. MLflow keeps a copy."""
    print(open_project(project).explain(segment_id, task, origin=origin))


@app.command(cls=Command)
def alerts(
    project: Folder = HERE,
    task: OneTask = None,
    probability: Annotated[float, Option(help="The least that raises an alert.")] = 0.5,
) -> None:
    """List segments likely to be congested or far from usual, and readings outside their interval."""
    print(open_project(project).alerts(task, probability=probability))


@app.command(cls=Command)
def route(
    project: Folder = HERE,
    task: Annotated[str | None, Option(metavar="NAME", help="By default the first of speed or travel time.")] = None,
    start: Place = None,
    end: Place = None,
    segment: Annotated[
        list[str] | None, Option(metavar="ID", help="In place of the points; repeat in driving order.")
    ] = None,
    avoid: Ids = None,
    departure: Annotated[str | None, Option(metavar="T", help="By default now.")] = None,
) -> None:
    """Find the fastest route between two points, or the travel time along segments, from the newest run."""
    trip = open_project(project).route(
        _point(start), _point(end), segment_ids=segment or [], avoid=avoid or [], departure=departure, task=task
    )
    print(trip)


def _event(text: str, at: str | None, reach_m: float | None) -> dict[str, object]:
    kind, size = _name_and_number(text) if "=" in text else (text, None)
    place: dict[str, object] = {"segment_id": at}
    if at and re.fullmatch(r"-?[\d.]+, ?-?[\d.]+", at):
        place = dict(zip(("longitude", "latitude"), _point(at) or (), strict=True))
    return {"kind": kind, "size": size, "reach_m": reach_m} | place


def _name_and_number(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name, float(number)
    except ValueError:
        raise InputError(f"{text!r} is not a name with a number. Write it like toll=2.5.") from None


def _point(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        longitude, latitude = map(float, text.split(","))
    except ValueError:
        raise InputError(f"{text!r} is not a point. Write longitude,latitude, such as 10.2,56.15.") from None
    return longitude, latitude
