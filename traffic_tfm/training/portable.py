"""The files that carry sequences to a training machine and weights back. They hold tensors and plain values only."""

import pickle
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import torch

from traffic_tfm.errors import InputError
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.inputs import check_inputs, input_names
from traffic_tfm.panel.known_ahead import KnownAhead
from traffic_tfm.panel.panel import Panel
from traffic_tfm.task import Task
from traffic_tfm.training.fitted import Fitted, Lineage

SEQUENCES, RESULTS = "traffic-tfm sequences 1", "traffic-tfm results 1"


class Sequences(NamedTuple):
    panel: Panel
    data_sequence: int  # the store's newest commit
    earliest_ends: tuple[str, str] | None = None  # for `cut_spans`


def save_sequences(path: Path, tasks: list[Sequences]) -> None:
    _save(path, SEQUENCES, [(_fields(panel), *others) for panel, *others in tasks])


def load_sequences(path: Path) -> list[Sequences]:
    tasks = []
    for panel, *others in _load(path, SEQUENCES, "traffic-tfm export sequences"):
        panel["task"] = Task(**panel["task"])
        panel["weather"], panel["works"] = KnownAhead(**panel["weather"]), KnownAhead(**panel["works"])
        tasks.append(Sequences(Panel(**panel), *others))
    return tasks


def save_results(path: Path, results: list[tuple[Fitted, Lineage]]) -> None:
    _save(path, RESULTS, [(asdict(fitted), asdict(lineage)) for fitted, lineage in results])


def load_results(path: Path) -> list[tuple[Fitted, Lineage]]:
    return [
        (Fitted(**fitted | {"config": ModelConfig(**fitted["config"])}), Lineage.parse(lineage))
        for fitted, lineage in _load(path, RESULTS, "python -m traffic_tfm.training")
    ]


def load_start(path: Path, task: Task) -> tuple[Fitted, Lineage]:
    """The file's result for `task`, or else its first."""
    return max(load_results(path), key=lambda result: result[1].task == task)


def _fields(value: Any) -> Any:
    """As `asdict`, without copying the tensors."""
    if isinstance(value, Panel | KnownAhead | Task):
        return {field.name: _fields(getattr(value, field.name)) for field in fields(value)}
    return value


def _save(path: Path, kind: str, items: list[Any]) -> None:
    torch.save({"format": kind, "inputs": input_names(), "items": items}, path)


def _load(path: Path, expected: str, made_by: str) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Make it with `{made_by}`.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError):
        content = None
    if not isinstance(content, dict) or content.get("format") != expected:
        raise InputError(f"{path} was not written by `{made_by}`, or is damaged.")
    check_inputs(content.get("inputs"), path)
    return content["items"]
