"""The files that carry sequences to a training machine and weights back. They hold tensors and plain values only."""

import pickle
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch

from traffic_tfm.errors import InputError
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.panel.known_ahead import Advance
from traffic_tfm.panel.panel import Panel
from traffic_tfm.task import Task
from traffic_tfm.training.fitted import Fitted, Lineage

SEQUENCES, RESULTS = "traffic-tfm sequences 1", "traffic-tfm results 1"


def save_sequences(path: Path, panels: list[tuple[Panel, int]]) -> None:
    """Each panel comes with the store's sequence."""
    torch.save({"format": SEQUENCES, "items": [(_fields(panel), sequence) for panel, sequence in panels]}, path)


def load_sequences(path: Path) -> list[tuple[Panel, int]]:
    parts = {"task": Task, "weather": Advance, "works": Advance}
    return [
        (Panel(**panel | {name: kind(**panel[name]) for name, kind in parts.items()}), sequence)
        for panel, sequence in _load(path, SEQUENCES, "traffic-tfm export sequences")
    ]


def save_results(path: Path, results: list[tuple[Fitted, Lineage]]) -> None:
    torch.save({"format": RESULTS, "items": [(asdict(fitted), asdict(lineage)) for fitted, lineage in results]}, path)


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
    return (
        {f.name: _fields(getattr(value, f.name)) for f in fields(value)}
        if isinstance(value, Panel | Advance | Task)
        else value
    )


def _load(path: Path, expected: str, made_by: str) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Make it with `{made_by}`.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError):
        content = None
    if not isinstance(content, dict) or content.get("format") != expected:
        raise InputError(f"{path} was not written by `{made_by}`, or is damaged.")
    return content["items"]
