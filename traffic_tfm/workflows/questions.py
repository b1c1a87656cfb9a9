"""Questions to one forecast: what if, why, and what came before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.errors import UnavailableError
from traffic_tfm.forecasting import explanation
from traffic_tfm.forecasting.predict import predict, to_frame
from traffic_tfm.forecasting.scenario import Scenario
from traffic_tfm.progress import say
from traffic_tfm.sequences.build import day_columns
from traffic_tfm.sequences.day_flags import DAY_FLAGS
from traffic_tfm.sequences.days import Calendar
from traffic_tfm.sequences.windows import BIN_WIDTHS, BINS, KNOWN, Windows
from traffic_tfm.sources.times import as_times
from traffic_tfm.store.runs import Run
from traffic_tfm.task import format_duration
from traffic_tfm.workflows.forecast import Outlook
from traffic_tfm.workspace import Workspace

NEIGHBOURS_SHOWN = 10
ATTENTION_NOTE = "Attention shows where the model looked. It is not a measure of cause."


@dataclass(frozen=True)
class WhatIf:
    run: Run  # its rows also have `unchanged_q50` and `difference`, which is empty where the model cannot tell
    notes: list[str]
    unseen_input: bool

    @property
    def rows(self) -> pd.DataFrame:
        return self.run.rows


def what_if(outlook: Outlook, scenario: Scenario, segment_ids: Sequence[str] | None) -> WhatIf:
    panel, model, config = outlook.windows.panel, outlook.model, outlook.history.config
    origin, windows = panel.step_at(outlook.origin), outlook.windows
    scenario.check(panel, origin, config.timezone)
    unchanged = outlook.forecast(segment_ids)  # this also settles the calibration, which a scenario must not change
    if scenario.holidays:
        days = outlook.recent.calendar.special_days
        added = pd.DataFrame({"date": scenario.holidays, "kind": "holiday"})
        windows = _with_calendar(
            outlook,
            replace(
                outlook.recent.calendar, special_days=pd.concat([days[~days["date"].isin(scenario.holidays)], added])
            ),
        )
    request = outlook.request(segment_ids)
    batches = predict(
        model,
        windows,
        request,
        config.trusted_segments,
        outlook.errors,
        lambda window, members: scenario.apply(window, panel, origin, members),
    )
    rows, doubts = to_frame(model, panel, batches), list(scenario.doubts(model))
    unseen = {name for name, _ in doubts if name}
    local = [works.segment_id for works in scenario.works if ("closures" if works.impact == 1 else "works") in unseen]
    unknown = rows["segment_id"].isin(local) | bool(unseen - {"works", "closures"})
    rows["unchanged_q50"] = unchanged.rows["q50"]
    rows["difference"] = (rows["q50"] - rows["unchanged_q50"]).round(3).mask(unknown)
    rows["degraded"] = rows["degraded"].mask(unknown, (rows["degraded"] + ",unseen_input").str.lstrip(","))
    return WhatIf(replace(unchanged, rows=rows), [note for _, note in doubts], bool(unseen))


def _with_calendar(outlook: Outlook, calendar: Calendar) -> Windows:
    columns = day_columns(outlook.recent.grid, outlook.history.config.timezone, calendar)
    return outlook.windows.with_days(**columns)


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
            self.effects.round(1).assign(degraded=self.degraded).to_string(),
        ]
        lines += [
            f"Training never showed {' or '.join(self.never_seen)}, so the model cannot tell that effect."
        ] * bool(self.never_seen)
        for name, weights in (("history", self.history_attention), ("segments", self.segment_attention)):
            lines += [
                f"Attention over {name}: " + ", ".join(f"{key} {weight:.0%}" for key, weight in weights.items())
            ] * bool(weights)
        return "\n".join([*lines, ATTENTION_NOTE])


def explain(outlook: Outlook, segment_id: str) -> Explanation:
    model, panel, request = outlook.model, outlook.windows.panel, outlook.request([segment_id])
    place, task = int(request.wanted[0].nonzero()), panel.task
    plain = _with_calendar(outlook, replace(outlook.recent.calendar, with_holidays=False))
    window, without_holidays = (windows.cut(request.origins, request.tiles) for windows in (outlook.windows, plain))
    effects = explanation.effects(model, window, without_holidays, place)
    times = pd.date_range(outlook.origin, periods=task.horizon, freq=outlook.history.step, name="time")
    history, segments, seen = {}, {}, model.lineage.seen if model.network else {}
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
    return Explanation(
        segment_id,
        task.name,
        model.unit or "unstated",
        model.version,
        outlook.origin,
        table,
        outlook.forecast([segment_id]).rows["degraded"].tolist(),
        never_seen,
        history,
        segments,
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


def context(outlook: Outlook, segment_id: str) -> pd.DataFrame:
    """By step, before the origin and after it: readings, the weekly profile, rain, works and holidays."""
    windows, request = outlook.windows, outlook.request([segment_id])
    panel, place = windows.panel, int(request.wanted[0].nonzero())
    horizon = panel.task.horizon
    back = max(min(2, 7 * panel.task.steps_per_day // horizon), min(36 // horizon, 12), 1)
    origins = request.origins + horizon * torch.arange(-back, 1)
    steps = (origins[:, None] + torch.arange(horizon)).flatten()
    known = windows.known(request.origins, steps[None], request.tiles)[0, :, place]
    columns = {
        "reading": panel.values[steps, panel.tiles[request.tiles[0], place]].where(steps < request.origins, torch.nan),
        "weekly_profile": windows.cut(origins, request.tiles.expand(len(origins)))
        .weekly_profile()[..., place]
        .flatten(),
        "rain_mm_per_h": known[:, 0].where(known[:, KNOWN.index("weather_available")] > 0, torch.nan),
        "works": known[:, KNOWN.index("works")],
    }
    numbers = {name: _rounded(values) for name, values in columns.items()}
    holiday = panel.day_flags[steps, DAY_FLAGS.index("holiday")].numpy()
    return pd.DataFrame({"time": as_times(panel.time_s(steps).numpy()), **numbers, "holiday": holiday})


def _rounded(values: Tensor) -> list[float]:
    return [round(value, 3) + 0.0 for value in values.tolist()]
