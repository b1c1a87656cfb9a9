"""The `traffic-tfm` command. Results go to standard output, progress to standard error.

Imports sit inside the commands, so that `--help` pays for none of them.
"""

import atexit
import gc
import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from traffic_tfm.errors import StoppedError, TrafficError, UnavailableError
from traffic_tfm.task import MOSTLY

from . import corrections, models, questions, safekeeping
from .models import MaxTime, TaskName
from .options import HERE, Command, Folder, ForecastFile, OneTask, open_project, quote_for_shell

if TYPE_CHECKING:
    from traffic_tfm import Project

app = typer.Typer(
    help="Traffic forecasts from your own files. Start with `demo`, or with `init` and then `run`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Paths = Annotated[list[str] | None, Option(metavar="PATH", help="A file, folder or quoted glob; may repeat.")]
Host = Annotated[str, Option(help="Any address but loopback needs TRAFFIC_TFM_API_KEY.")]
Port = Annotated[int, Option(min=1, max=65535)]


@app.command(cls=Command)
def demo(
    folder: Annotated[Path, Argument(metavar="DIR")] = Path("demo"),
    serve: Annotated[bool, Option(help="Start the map and the API afterwards.")] = True,
    port: Port = 8000,
) -> None:
    """Generate a small city, then ingest, train, forecast and serve."""
    from . import servers
    from .demo import run_demo

    project = run_demo(folder)
    _print_status(project)
    if serve:
        servers.serve_api(project, "127.0.0.1", port)


@app.command(cls=Command)
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    observations: Annotated[
        list[str], Option(metavar="PATH", help="Readings: a file, folder or quoted glob; may repeat.")
    ],
    segments: Paths = None,
    links: Paths = None,
    weather: Paths = None,
    events: Paths = None,
    inputs: Paths = None,
    calendars: Paths = None,
    measure: Annotated[str | None, Option(metavar="M", help="volume, speed, occupancy or travel_time.")] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="By default, from the segments' position.")] = None,
    country: Annotated[str | None, Option(metavar="CC[-SUB]", help="For holidays, such as DK or DE-BE.")] = None,
    step: Annotated[str | None, Option(metavar="5min", help="Of the forecast; by default the readings'.")] = None,
    horizon: Annotated[str | None, Option(metavar="1h", help="By default 1h, or 1d at hourly steps.")] = None,
    stamps: Annotated[str | None, Option(metavar="start|end", help="Which end of its interval a time marks.")] = None,
) -> None:
    """Inspect the files, write a commented traffic.toml, and show what was understood."""
    from traffic_tfm import Project

    Project.init(
        folder,
        observations,
        segments=segments or [],
        links=links or [],
        weather=weather or [],
        events=events or [],
        inputs=inputs or [],
        calendars=calendars or [],
        measure=measure,
        timezone=timezone,
        country=country,
        step=step,
        horizon=horizon,
        stamps=stamps,
        verbose=True,
    )
    print(f"\nNext: traffic-tfm run -p {quote_for_shell(folder)}")


@app.command(cls=Command)
def ingest(
    project: Folder = HERE,
    reread: Annotated[bool, Option("--reread", help="Read the unchanged files again too.")] = False,
    confirm: Annotated[bool, Option("--confirm", help="Store what was refused with a request to confirm it.")] = False,
) -> None:
    """Read new and changed files into the store, and report on their quality. Safe to repeat."""
    print(open_project(project).ingest(reread=reread, confirm=confirm))


@app.command(cls=Command)
def forecast(
    project: Folder = HERE,
    task: TaskName = None,
    origin: Annotated[
        str | None, Option(metavar="T", help="A time, or `now`; by default after the last reading.")
    ] = None,
    out: ForecastFile = None,
) -> None:
    """Forecast every segment and store the run."""
    from .summaries import describe_forecast

    opened = open_project(project)
    print(describe_forecast(opened, opened.forecast(task, origin=origin, out=out), out))


@app.command(cls=Command)
def run(project: Folder = HERE, max_time: MaxTime = None, out: ForecastFile = None) -> None:
    """Ingest, train where no model exists, and forecast."""
    from .summaries import describe_forecast

    opened = open_project(project)
    print(describe_forecast(opened, opened.run(max_time=max_time, out=out), out))


@app.command(cls=Command)
def export(
    kind: Annotated[
        str, Argument(help="observations, segments, links, weather, events, inputs, calendars, rejected or sequences.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help=".csv or .parquet; for segments also .geojson or .gpkg.")],
    project: Folder = HERE,
    task: TaskName = None,
) -> None:
    """Write what the store holds in the tidy layout, or the sequences to train on elsewhere."""
    open_project(project).export(kind, out, task)
    print(f"Wrote {out}")


@app.command(cls=Command)
def monitor(project: Folder = HERE, task: TaskName = None) -> None:
    """Score stored forecasts against the readings that have come since, and log that to MLflow."""
    opened = open_project(project)
    opened.monitor(task)
    for selected in opened.config.select_tasks(task):
        print(opened.accuracy(selected.name), flush=True)
    opened.report()


@app.command(cls=Command)
def weather(project: Folder = HERE) -> None:
    """Fetch Open-Meteo's weather, if the settings have [open_meteo]."""
    print(f"{open_project(project).refresh_weather():,} rows of weather are new or changed.")


@app.command(cls=Command)
def compact(project: Folder = HERE) -> None:
    """Merge the store's small files, and remove expired runs. Safe while everything else runs."""
    print(f"Merged {open_project(project).compact():,} small files.")


@app.command(cls=Command)
def status(
    project: Folder = HERE,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 on a stale forecast, a failing job or a mostly dead feed.")
    ] = False,
) -> None:
    """Show each task's readings, model, newest forecast and live error, and the jobs' health."""
    opened = open_project(project)
    _print_status(opened)
    if check:
        tasks = opened.status()
        is_mostly_dead = tasks["bad_sensor_share"].astype(float) > MOSTLY
        if tasks["stale"].ne(False).any() or is_mostly_dead.any() or opened.jobs()["failures"].any():
            raise typer.Exit(1)


@app.command(cls=Command)
def sensors(
    project: Folder = HERE,
    task: OneTask = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Every sensor, as .csv or .parquet.")] = None,
) -> None:
    """List the sensors that are silent, stuck, near zero or at a new level, and since when."""
    print(open_project(project).sensors(task, out=out))
    if out:
        print(f"Wrote {out}")


def _print_status(project: "Project") -> None:
    from .summaries import describe_status

    print(describe_status(project), flush=True)


@app.command(cls=Command)
def serve(project: Folder = HERE, host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Start the map and the HTTP API."""
    from . import servers

    servers.serve_api(open_project(project), host, port)


@app.command(cls=Command)
def schedule(project: Folder = HERE) -> None:
    """Ingest, forecast, score, retrain and compact by the clock, until stopped."""
    from .scheduler import run_schedule

    run_schedule(open_project(project))


@app.command(cls=Command)
def mlflow(project: Folder = HERE, port: Port = 5000) -> None:
    """Open MLflow's pages for this project."""
    from . import servers

    servers.serve_mlflow(open_project(project), port)


app.add_typer(corrections.app)
app.add_typer(models.app)
app.add_typer(questions.app)
app.add_typer(safekeeping.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, redirected output has a code page that lacks most of the world's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # a last collection of torch's and MLflow's objects takes up to a second
    try:
        # Patterns are saved in traffic.toml as they are typed, so that files which come later match them too.
        app(prog_name="traffic-tfm", windows_expand_args=False)
    except (TrafficError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, UnavailableError | StoppedError | OSError) else 2)
