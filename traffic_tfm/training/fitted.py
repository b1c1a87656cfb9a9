"""What a training run gives, importable without Lightning."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from traffic_tfm.errors import InputError
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.panel.day_flags import LIKE_SATURDAY, LIKE_SUNDAY, WORKING
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.panel.windows import input_of, is_of_events, rain_mm_per_h
from traffic_tfm.task import Task
from traffic_tfm.training.options import FitOptions
from traffic_tfm.training.own_inputs import shown_values

Check = dict[str, float]  # one point of the training curve


@dataclass(frozen=True)
class Fitted:
    config: ModelConfig
    weights: dict[str, Tensor]  # on the CPU
    curve: list[Check]
    settings: dict[str, Any]


@dataclass(frozen=True)
class Lineage:
    """What a model was trained on. Times are ISO 8601, and ends are exclusive."""

    task: Task
    data_sequence: int
    data_digest: str
    weather_ahead: str
    start: str
    train_end: str
    stopping_end: str
    validation_end: str
    segments: list[str]  # their ids, to tell whether two models share roads
    seen: dict[str, float]  # the most of each optional input that training showed
    own: dict[str, list[float]] = field(default_factory=dict)  # the least and the most of each own input
    unseen_kinds: list[int] = field(default_factory=list)  # of day
    likes_seen: float = 0.0  # the days of training that were forecast from their like

    @classmethod
    def of(cls, panel: Panel, spans: Spans, data_sequence: int) -> "Lineage":
        return cls(
            task=panel.task,
            data_sequence=data_sequence,
            data_digest=panel.digest(spans.validation_end),
            weather_ahead=panel.weather_ahead,
            start=panel.time(spans.start).isoformat(),
            train_end=panel.time(spans.train_end).isoformat(),
            stopping_end=panel.time(spans.stopping_end).isoformat(),
            validation_end=panel.time(spans.validation_end).isoformat(),
            segments=panel.segment_ids,
            seen=_seen(panel, spans),
            own=_own(panel, spans),
            unseen_kinds=_unseen_kinds(panel, spans),
            likes_seen=int(panel.flag("has_like")[spans.start : spans.train_end].sum()) / panel.task.steps_per_day,
        )

    @classmethod
    def parse(cls, content: dict[str, Any]) -> "Lineage":
        fields: dict[str, Any] = content | {"task": Task(**content["task"])}
        return cls(**fields)


def _seen(panel: Panel, spans: Spans) -> dict[str, float]:
    start, stop = spans.start, spans.train_end
    rates = panel.weather.within(start, stop) if panel.weather_ahead != "none" else panel.weather.values[:0]
    impacts = panel.works.within(start, stop, in_advance=True)[:, 0]
    holidays_with_readings = panel.flag("holiday")[start:stop] & (panel.readings_per_step[start:stop] > 0)
    shown = {
        "rain": rain_mm_per_h(rates),
        "snow": rates[:, 1],
        "works": impacts[impacts < 1],
        "closures": impacts.floor(),
        "holidays": holidays_with_readings,
    }
    return {name: round(float(values.max()), 3) if len(values) else 0.0 for name, values in shown.items()}


def _own(panel: Panel, spans: Spans) -> dict[str, list[float]]:
    return {
        input_of(name): [round(float(values.min()), 3), round(float(values.max()), 3)]
        for name, values in shown_values(panel, spans).items()
        if not is_of_events(name) or name.endswith(":during")
    }


def _unseen_kinds(panel: Panel, spans: Spans) -> list[int]:
    """A kind counts as seen if half a day of it has readings."""
    span = slice(spans.start, spans.train_end)
    kinds = panel.day_kind[span][panel.readings_per_step[span] > 0]
    enough = min(panel.task.steps_per_day, len(kinds)) / 2
    return [kind for kind in (WORKING, LIKE_SATURDAY, LIKE_SUNDAY) if (kinds == kind).sum() < enough]


def starting_from(earlier: Lineage, new: Lineage, options: FitOptions) -> tuple[Lineage, FitOptions]:
    """Returns the lineage and options of a run that starts from the weights of `earlier`.

    Weights that have seen these roads after the new training span are refused, as they would flatter every score.
    """
    same_roads = not set(earlier.segments).isdisjoint(new.segments)
    if same_roads and (earlier.train_end > new.train_end or earlier.stopping_end > new.stopping_end):
        raise InputError(
            f"The model to start from was trained on these segments up to {earlier.train_end}, and stopped on "
            f"readings up to {earlier.stopping_end}. "
            "Set --train-end and --validation-end no earlier than its own, or start from an older model."
        )
    seen = {name: max(most, earlier.seen[name]) for name, most in new.seen.items()}
    unseen_kinds = [kind for kind in new.unseen_kinds if kind in earlier.unseen_kinds]
    return replace(new, seen=seen, unseen_kinds=unseen_kinds), replace(options, same_roads=same_roads)


def describe_check(share_done: float, check: Check) -> str:
    return (
        f"  {share_done:4.0%} step {check['step']:,.0f}, {check['seconds']:.0f} s, "
        f"validation MAE {check['validation_mae']:.3f}"
    )
