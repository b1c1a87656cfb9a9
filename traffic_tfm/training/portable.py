"""The files that carry sequences to a training machine and weights back. They hold tensors and plain values only."""

import pickle
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import torch

from traffic_tfm.errors import InputError
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.inputs import input_names
from traffic_tfm.model.migration import by_name, checked_inputs, columns_of, migrated
from traffic_tfm.panel.day_flags import DAY_FLAGS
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
    items, names = _load(path, SEQUENCES, "traffic-tfm export sequences")
    for panel, *others in items:
        if "ratios" not in panel:
            panel |= _missing_in_0_1_0(
                panel, [name.removeprefix("past.day.") for name in columns_of(names, "past.day")]
            )
        panel["task"] = Task(**panel["task"])
        panel["weather"], panel["works"] = KnownAhead(**panel["weather"]), KnownAhead(**panel["works"])
        panel["own"] = {name: KnownAhead(**channel) for name, channel in panel["own"].items()}
        tasks.append(Sequences(Panel(**panel), *others))
    return tasks


def _missing_in_0_1_0(panel: dict[str, Any], flag_names: list[str]) -> dict[str, Any]:
    """Its sequences mark the occasions, but do not name them. So none has a like."""
    flags = panel["day_flags"]
    is_occasion = by_name(flags, 1, flag_names, ["holiday", "bridge_day", "year_end", "special_day"]).any(1, True)
    return {
        "day_flags": by_name(torch.cat([flags, is_occasion], 1), 1, [*flag_names, "occasion"], list(DAY_FLAGS)),
        "ratio_row": torch.zeros_like(panel["weekday"]),
        "ratios": torch.ones(1, len(panel["segment_ids"])),
        "former_row": torch.zeros_like(panel["weekday"]),
        "former_levels": torch.zeros(1, len(panel["segment_ids"])),
        "own": {},
    }


def save_results(path: Path, results: list[tuple[Fitted, Lineage]]) -> None:
    items = [
        (asdict(fitted) | {"inputs": input_names(fitted.config.own)}, asdict(lineage)) for fitted, lineage in results
    ]
    _save(path, RESULTS, items)


def load_results(path: Path) -> list[tuple[Fitted, Lineage]]:
    results = []
    items, names = _load(path, RESULTS, "python -m traffic_tfm.training")
    for fitted, lineage in items:
        config = ModelConfig(**fitted["config"])
        weights = migrated(fitted["weights"], fitted.get("inputs", names), config)
        results.append((Fitted(config, weights, fitted["curve"], fitted["settings"]), Lineage.parse(lineage)))
    return results


def load_start(path: Path, task: Task) -> tuple[Fitted, Lineage]:
    """The file's result for `task`, or else its first."""
    return max(load_results(path), key=lambda result: result[1].task == task)


def _fields(value: Any) -> Any:
    """As `asdict`, without copying the tensors."""
    if isinstance(value, Panel | KnownAhead | Task):
        return {field.name: _fields(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {name: _fields(part) for name, part in value.items()}
    return value


def _save(path: Path, kind: str, items: list[Any]) -> None:
    torch.save({"format": kind, "inputs": input_names(), "items": items}, path)


def _load(path: Path, expected: str, made_by: str) -> tuple[Any, list[str]]:
    """Returns the items, and the names of the inputs that the release which wrote them had."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Make it with `{made_by}`.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError):
        content = None
    if not isinstance(content, dict) or content.get("format") != expected:
        raise InputError(f"{path} was not written by `{made_by}`, or is damaged.")
    return content["items"], checked_inputs(content.get("inputs"), path)
