"""The commands that train, score and choose models."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from traffic_tfm.errors import InputError

from .options import HERE, Command, Folder, OneTask, open_project

app = typer.Typer()

TaskName = Annotated[str | None, Option(metavar="NAME", help="One task; by default all.")]
MaxTime = Annotated[
    str | None, Option(metavar="5min", help="Time for fitting each task; 210s by default, 25s to fine-tune.")
]
RunName = Annotated[str | None, Option(metavar="TEXT", help="For the MLflow run. It then stands for the model too.")]
Tags = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="For the MLflow run; may repeat.")]
Shape = Annotated[int | None, Option(metavar="N", help="By default, --size decides.")]
Rate = Annotated[float | None, Option(metavar="X", help="By default, --size decides.")]
Start = Annotated[str | None, Option("--from", metavar="T", help="By default the start of the test span.")]
End = Annotated[str | None, Option("--to", metavar="T", help="Exclusive.")]
Every = Annotated[str | None, Option(metavar="5min", help="By default every step.")]
Origins = Annotated[Path | None, Option(metavar="FILE", help="A CSV with `origin` and optionally `segment_id`.")]


@app.command(cls=Command)
def train(
    project: Folder = HERE,
    task: TaskName = None,
    max_time: MaxTime = None,
    max_steps: Annotated[int | None, Option(metavar="N", help="With a seed, reproduces a run.")] = None,
    train_end: Annotated[str | None, Option(metavar="T", help="Exclusive; by default after 75% of readings.")] = None,
    validation_end: Annotated[str | None, Option(metavar="T", help="Exclusive; by default after 90%.")] = None,
    seed: int = 0,
    size: Annotated[str | None, Option(metavar="S", help="small (default on a CPU), base (on a GPU) or paper.")] = None,
    learning_rate: Rate = None,
    width: Shape = None,
    layers: Shape = None,
    decoder_layers: Shape = None,
    heads: Shape = None,
    dropout: Rate = None,
    devices: Annotated[int, Option(metavar="N", help="GPUs, or processes where there is no GPU.")] = 1,
    init_from: Annotated[str | None, Option(metavar="MODEL", help="Start from a model, or another project's.")] = None,
    name: RunName = None,
    tag: Tags = None,
) -> None:
    """Train and register a model. It serves if it beats the baselines and the champion."""
    opened = open_project(project)
    for selected in opened.config.select_tasks(task):
        [trained] = opened.train(
            selected.name,
            max_time=max_time,
            max_steps=max_steps,
            train_end=train_end,
            validation_end=validation_end,
            seed=seed,
            size=size,
            learning_rate=learning_rate,
            width=width,
            layers=layers,
            decoder_layers=decoder_layers,
            heads=heads,
            dropout=dropout,
            devices=devices,
            init_from=init_from,
            name=name,
            tags=_parse_tags(tag),
        )
        print(trained, flush=True)


@app.command(cls=Command)
def register(
    results: Annotated[Path, Argument(metavar="FILE")], project: Folder = HERE, name: RunName = None, tag: Tags = None
) -> None:
    """Register models that were trained elsewhere on exported sequences."""
    print(*open_project(project).register(results, name=name, tags=_parse_tags(tag)), sep="\n")


@app.command(cls=Command)
def backtest(
    project: Folder = HERE,
    task: TaskName = None,
    model: Annotated[str, Option(metavar="M", help="latest, champion, a version or a run's name.")] = "latest",
    start: Start = None,
    end: End = None,
    every: Every = None,
    origins: Origins = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Every row with its reading: .csv or .parquet.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a list with one object for each task.")] = False,
) -> None:
    """Score a model on past readings, beside persistence and the weekly profile."""
    results = open_project(project).backtest(
        task, model=model, start=start, end=end, every=every, origins=origins, out=out
    )
    print(json.dumps([result.as_dict() for result in results], indent=1) if as_json else "\n".join(map(str, results)))


@app.command(cls=Command)
def compare(
    models: Annotated[list[str], Argument(metavar="MODEL MODEL...", help="As --model, or a baseline's name.")],
    project: Folder = HERE,
    task: OneTask = None,
    start: Start = None,
    end: End = None,
    every: Every = None,
    origins: Origins = None,
    as_json: Annotated[bool, Option("--json")] = False,
) -> None:
    """Score models on the same origins, and say whether each differs from the first by more than chance."""
    result = open_project(project).compare(models, task=task, start=start, end=end, every=every, origins=origins)
    print(json.dumps(result.as_dict(), indent=1) if as_json else result)


@app.command(cls=Command)
def promote(
    version: str,
    project: Folder = HERE,
    task: OneTask = None,
) -> None:
    """Make a version the champion without a contest. MLflow records the override."""
    opened = open_project(project)
    print(f"Version {opened.promote(version, task)} is the champion of {opened.config.task(task).name}.")


@app.command(cls=Command)
def rollback(project: Folder = HERE, task: OneTask = None) -> None:
    """Go back to the champion before the present one."""
    opened = open_project(project)
    print(f"Version {opened.rollback(task)} is the champion of {opened.config.task(task).name} again.")


@app.command(cls=Command)
def retrain(
    project: Folder = HERE,
    task: TaskName = None,
    force: Annotated[bool, Option("--force", help="Even where the model is recent and doing well.")] = False,
) -> None:
    """Train on the newest readings where the model is missing, old, or has lost its skill."""
    print("\n".join(map(str, open_project(project).retrain(task, force=force))) or "No model needs retraining.")


def _parse_tags(pairs: list[str] | None) -> dict[str, str]:
    tags = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} is not a tag. Write KEY=VALUE, such as --tag study=widths.")
        tags[key] = value
    return tags
