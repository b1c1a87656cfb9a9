"""Why one segment's forecast is what it is."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pandas as pd
from torch import Tensor

from traffic_tfm.errors import UnavailableError
from traffic_tfm.forecasting.health import reasons_text
from traffic_tfm.live.model import Outlook
from traffic_tfm.panel.windows import BIN_WIDTHS, BINS
from traffic_tfm.progress import say
from traffic_tfm.questions import effects as explanation
from traffic_tfm.task import format_duration
from traffic_tfm.workspace import Workspace

NEIGHBOURS_SHOWN = 10
ATTENTION_NOTE = "Attention shows where the model looked. It is not a measure of cause."


@dataclass(frozen=True)
class Explanation:
    segment_id: str
    task: str
    unit: str
    model_version: str
    origin: pd.Timestamp
    effects: pd.DataFrame  # by time: `forecast`, and how far each kind of input moved it
    degraded: list[str]  # by time, as in forecast rows
    never_seen: list[str]  # effects that read zero because training never showed the input
    history_attention: dict[str, float]
    segment_attention: dict[str, float]  # the largest; the segment itself is among them

    def as_dict(self) -> dict[str, Any]:
        about = {
            name: getattr(self, name)
            for name in ("segment_id", "task", "unit", "model_version", "degraded", "never_seen")
        }
        return about | {
            "origin": self.origin.isoformat(),
            "times": [time.isoformat() for time in self.effects.index],
            "forecast": self.effects["forecast"].tolist(),
            "effects": self.effects.drop(columns="forecast").to_dict("list"),
            "attention": {
                "note": ATTENTION_NOTE,
                "history": self.history_attention,
                "segments": self.segment_attention,
            },
        }

    def __str__(self) -> str:
        lines = [
            f"Segment {self.segment_id}, task {self.task} ({self.unit}): how far each input moved the forecast",
            (self.effects.round(1) + 0.0).assign(degraded=self.degraded).to_string(),
        ]
        if self.never_seen:
            lines.append(f"Training never showed {' or '.join(self.never_seen)}, so the model cannot tell that effect.")
        for name, weights in (("history", self.history_attention), ("segments", self.segment_attention)):
            if weights:
                lines.append(f"Attention over {name}: " + ", ".join(f"{k} {share:.0%}" for k, share in weights.items()))
        return "\n".join([*lines, ATTENTION_NOTE])


def explain(outlook: Outlook, segment_id: str) -> Explanation:
    model, panel, request = outlook.model, outlook.windows.panel, outlook.request([segment_id])
    place, task = int(request.wanted[0].nonzero()), panel.task
    plain = outlook.with_calendar(replace(outlook.recent.calendar, with_holidays=False))
    window, without_holidays = (windows.cut(request.origins, request.tiles) for windows in (outlook.windows, plain))
    effects = explanation.effects(model, window, without_holidays, place)
    times = pd.date_range(outlook.origin, periods=task.horizon, freq=outlook.history.step, name="time")
    history, segments, seen = {}, {}, model.seen
    if model.network:
        looked = explanation.attention(model.network, window, place)
        edges = [format_duration(BINS * sum(BIN_WIDTHS[n:]) * task.step_s) for n in range(len(BIN_WIDTHS))]
        names = [f"{near} to {far} ago" for far, near in pairwise(edges)] + [f"the last {edges[-1]}"]
        history = dict(zip(names, _rounded(looked.history), strict=True))
        weights, places = looked.segments.topk(min(NEIGHBOURS_SHOWN, int((looked.segments > 0).sum())))
        segments = dict(
            zip((panel.segment_ids[n] for n in panel.tiles[request.tiles[0], places]), _rounded(weights), strict=True)
        )
    inputs = {"weather": ("rain", "snow"), "holiday": ("holidays",), "works": ("works", "closures")}
    never_seen = [effect for effect, names in inputs.items() if not any(map(seen.get, names))]
    table = pd.DataFrame({name: _rounded(values) for name, values in effects.items()}, times)
    [batch] = outlook.predict(request)
    return Explanation(
        segment_id=segment_id,
        task=task.name,
        unit=model.unit_label,
        model_version=model.version,
        origin=outlook.origin,
        effects=table,
        degraded=[reasons_text(bits) for bits in batch.degraded[0].tolist()],
        never_seen=never_seen,
        history_attention=history,
        segment_attention=segments,
    )


def log_explanation(workspace: Workspace, found: Explanation) -> None:
    from traffic_tfm.evaluation.plots import bars

    parts: dict[str, dict[Any, float]] = {
        f"Mean effect ({found.unit})": found.effects.drop(columns="forecast").mean().to_dict(),
        "Attention over history (not cause)": found.history_attention,
        "Attention over segments (not cause)": found.segment_attention,
    }
    try:
        with workspace.tracker.run(f"explain {found.task}", task=found.task, model_version=found.model_version) as run:
            run.client.log_dict(run.id, found.as_dict(), "explanation.json")
            run.client.log_figure(run.id, bars(parts), "plots/explanation.png")
    except UnavailableError as error:
        say(f"{error} The explanation is not logged.")


def _rounded(values: Tensor) -> list[float]:
    return [round(value, 3) + 0.0 for value in values.tolist()]
