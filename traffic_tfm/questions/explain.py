"""Why one segment's forecast is what it is."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.display import Parts, Result, in_local_time
from traffic_tfm.errors import UnavailableError
from traffic_tfm.forecasting.degraded import reasons_text
from traffic_tfm.live.model import LiveOutlook
from traffic_tfm.panel.windows import BIN_WIDTHS, BINS, input_of
from traffic_tfm.progress import say
from traffic_tfm.questions.effects import attention, effects
from traffic_tfm.task import format_duration
from traffic_tfm.workspace import Workspace

NEIGHBOURS_SHOWN = 10
OPTIONAL_INPUTS = {"weather": ("rain", "snow"), "holiday": ("holidays",), "works": ("works", "closures")}
OUTDATED_NOTE = "Inputs have changed since the stored forecast, so this explains the one that would be made now."
ATTENTION_NOTE = "Attention shows where the model looked. It is not a measure of cause."


@dataclass(frozen=True, repr=False)
class Explanation(Result):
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
    zone: str
    is_outdated: bool = False  # the stored forecast differs, and could not be made again

    def is_of(self, medians: "pd.Series[float]") -> bool:
        return bool(np.allclose(self.effects["forecast"], medians, rtol=1e-4, atol=2e-3))

    def as_dict(self) -> dict[str, Any]:
        names = ("segment_id", "task", "unit", "model_version", "degraded", "never_seen", "is_outdated")
        return {name: getattr(self, name) for name in names} | {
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

    def parts(self) -> Parts:
        table = (self.effects.round(1) + 0.0).assign(degraded=self.degraded).reset_index()  # the sum turns -0 into 0
        lines: list[str | pd.DataFrame] = [
            f"Segment {self.segment_id}, task {self.task} ({self.unit}): how far each input moved the forecast",
            in_local_time(table, self.zone),
        ]
        if self.is_outdated:
            lines.append(OUTDATED_NOTE)
        if self.never_seen:
            lines.append(f"Training never showed {' or '.join(self.never_seen)}, so the model cannot tell that effect.")
        for name, weights in (("history", self.history_attention), ("segments", self.segment_attention)):
            if weights:
                shares = ", ".join(f"{part} {share:.0%}" for part, share in weights.items())
                lines.append(f"Attention over {name}: {shares}")
        return [*lines, ATTENTION_NOTE]


def explain(outlook: LiveOutlook, segment_id: str) -> Explanation:
    model = outlook.model
    panel = outlook.windows.panel
    request = outlook.request([segment_id])
    place = int(request.wanted[0].nonzero())
    [batch] = outlook.predict(request)
    no_holidays = outlook.with_calendar(replace(outlook.recent.context.calendar, with_occasions=False))
    moved = effects(model, batch.window, no_holidays.windows.cut(request.origins, request.tiles), place)
    times = pd.date_range(outlook.origin, periods=panel.task.horizon, freq=outlook.history.step, name="time")
    over_history, over_segments = {}, {}
    if model.network:
        weights = attention(model.network, batch.window, place)
        over_history = dict(zip(_token_names(panel.task.step_s), _rounded(weights.history), strict=True))
        largest, places = weights.segments.topk(min(NEIGHBOURS_SHOWN, int((weights.segments > 0).sum())))
        ids = [panel.segment_ids[segment] for segment in panel.tiles[request.tiles[0], places]]
        over_segments = dict(zip(ids, _rounded(largest), strict=True))
    seen = model.seen | ({"holidays": 1} if model.network and (batch.window.ratio != 1).any() else {})
    never_seen = [effect for effect, names in OPTIONAL_INPUTS.items() if not any(map(seen.get, names))]
    untrained = {input_of(channel) for channel in panel.own} - {*model.own_inputs, *moved}
    moved |= dict.fromkeys(sorted(untrained), torch.zeros(panel.task.horizon))
    never_seen += sorted(untrained)
    return Explanation(
        segment_id=segment_id,
        task=panel.task.name,
        unit=model.unit_label,
        model_version=model.version,
        origin=outlook.origin,
        effects=pd.DataFrame({name: _rounded(values) for name, values in moved.items()}, times),
        degraded=[reasons_text(bits) for bits in batch.degraded[0].tolist()],
        never_seen=never_seen,
        history_attention=over_history,
        segment_attention=over_segments,
        zone=outlook.history.config.timezone,
    )


def _token_names(step_s: int) -> list[str]:
    """The span of history that each of the encoder's tokens covers, oldest first."""
    reaches = [format_duration(BINS * sum(BIN_WIDTHS[token:]) * step_s) for token in range(len(BIN_WIDTHS))]
    return [f"{near} to {far} ago" for far, near in pairwise(reaches)] + [f"the last {reaches[-1]}"]


def log_explanation(workspace: Workspace, explanation: Explanation) -> None:
    from traffic_tfm.evaluation.plots import bars

    parts: dict[str, dict[Any, float]] = {
        f"Mean effect ({explanation.unit})": explanation.effects.drop(columns="forecast").mean().to_dict(),
        "Attention over history (not cause)": explanation.history_attention,
        "Attention over segments (not cause)": explanation.segment_attention,
    }
    tags = {"task": explanation.task, "model_version": explanation.model_version}
    try:
        with workspace.tracker.run(f"explain {explanation.task}", tags) as run:
            run.client.log_dict(run.id, explanation.as_dict(), "explanation.json")
            run.client.log_figure(run.id, bars(parts), "plots/explanation.png")
    except UnavailableError as error:
        say(f"{error} The explanation is not logged.")


def _rounded(values: Tensor) -> list[float]:
    return [round(value, 3) + 0.0 for value in values.tolist()]  # adding zero turns -0 into 0
