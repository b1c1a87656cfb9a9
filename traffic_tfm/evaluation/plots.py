"""Plots: one forecast, and for a run the forecast against actual, error by lead time and interval coverage."""

import io
from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from traffic_tfm.display import local_time
from traffic_tfm.evaluation.evaluate import Scores, evaluate
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.outlook import Outlook
from traffic_tfm.forecasting.predict import Request
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import format_duration

COLOURS = {"model": "#0072B2", "weekly_profile": "#E69F00", "persistence": "#999999"}
SHOWN_STEPS = 300


class NotebookFigure(Figure):
    """It shows itself in Jupyter, without pyplot's global state."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()


def forecast_figure(outlook: Outlook, segment_id: str) -> Figure:
    """One segment's forecast and its intervals, among the readings before it and any that followed."""
    history, task, zone = outlook.history, outlook.history.task, outlook.history.config.timezone
    rows = outlook.rows([segment_id], with_usual=True)
    steps_before = max(3 * task.horizon, 48)
    grid = history.grid(outlook.origin - steps_before * history.step, outlook.origin + task.horizon * history.step)
    readings = history.values(grid, pd.Index([segment_id]))[:, 0]
    figure = NotebookFigure((10, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(
        rows["time"], rows["q05"], rows["q95"], color=COLOURS["model"], alpha=0.1, lw=0, label="90% interval"
    )
    _draw_forecast(axes, rows, outlook.model, zone)
    axes.plot(grid.times(), readings, ".-", color="black", ms=3, lw=0.6, label="readings")
    axes.axvline(rows["time"].iloc[0], color="grey", ls=":")
    flags = rows["degraded"].str.split(",").explode().drop_duplicates()
    title = [f"Segment {segment_id}, from {local_time(outlook.origin, zone)}", *filter(None, flags)]
    axes.set_title("; ".join(title), loc="left", parse_math=False)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw_forecast(axes: Axes, rows: pd.DataFrame, model: Model, zone: str) -> None:
    axes.fill_between(
        rows["time"], rows["q10"], rows["q90"], color=COLOURS["model"], alpha=0.2, lw=0, label="80% interval"
    )
    axes.plot(rows["time"], rows["weekly_profile"], color=COLOURS["weekly_profile"], lw=0.8, label="weekly profile")
    axes.plot(rows["time"], rows["q50"], color=COLOURS["model"], lw=1.2, label="forecast")
    axes.set_ylabel(_label(model))
    ticks = AutoDateLocator(tz=ZoneInfo(zone))
    axes.xaxis.set_major_locator(ticks)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks, tz=ZoneInfo(zone)))


def draw(model: Model, windows: Windows, scores: Scores, start: int, stop: int, zone: str) -> dict[str, Figure]:
    return {
        "forecast_against_actual": _against_actual(model, windows, start, stop, zone),
        "error_by_lead_time": _error_by_lead(model, scores),
        "interval_coverage": _coverage(model, scores),
    }


def bars(parts: Mapping[str, Mapping[Any, float]]) -> Figure:
    figure = Figure((4.5 * len(parts), 4), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(parts)), parts.items(), strict=True):
        axes.barh(range(len(values)), list(values.values()), color=COLOURS["model"])
        axes.set_yticks(range(len(values)), list(values), parse_math=False)
        axes.set_title(title)
        axes.invert_yaxis()
    return figure


def _label(model: Model) -> str:
    return model.lineage.task.measure + (f" ({model.unit})" if model.unit else "")


def _against_actual(model: Model, windows: Windows, start: int, stop: int, zone: str) -> Figure:
    """Back-to-back forecasts for a high, a middling and a low segment, chosen by level and not by error."""
    panel, horizon = windows.panel, windows.panel.task.horizon
    start = min(max(start, stop - max(SHOWN_STEPS, horizon)), stop - 1, windows.steps - horizon)
    values = panel.values[start:stop]
    read = values.isfinite().sum(0)
    well_read = (read >= 0.8 * read.max()).nonzero()[:, 0]
    by_level = well_read[values[:, well_read].nanmean(0).argsort()]
    ids = list(dict.fromkeys(panel.segment_ids[by_level[int(share * len(by_level))]] for share in (0.95, 0.5, 0.2)))
    origins, parts = torch.arange(start, min(stop, windows.steps - horizon + 1), horizon), list[pd.DataFrame]()
    evaluate(
        model,
        windows,
        Request.of(panel, origins.repeat_interleave(len(ids)), ids * len(origins)),
        stop,
        on_rows=parts.append,
    )
    rows = pd.concat(parts).sort_values("time")
    rows = rows[rows["time"] < panel.time(stop)]
    figure = Figure((10, 1 + 2.2 * len(ids)), layout="constrained")
    for axes, segment in zip(figure.subplots(len(ids), sharex=True, squeeze=False)[:, 0], ids, strict=True):
        segment_rows = rows[rows["segment_id"] == segment]
        _draw_forecast(axes, segment_rows, model, zone)
        axes.plot(segment_rows["time"], segment_rows["actual"], ".", color="black", ms=3, label="actual")
        axes.set_title(f"Segment {segment}", loc="left", fontsize=10, parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"A new forecast every {format_duration(panel.task.horizon_s)}, in local time")
    return figure


def _error_by_lead(model: Model, scores: Scores) -> Figure:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, errors in scores.by_lead["mae"].unstack("forecaster").items():
        axes.plot(errors, ".-", color=COLOURS[str(name)], label=str(name).replace("_", " "))
    axes.set(xlabel=_lead_label(model), ylabel=f"MAE of {_label(model)}", ylim=(0, None), title="Error by lead time")
    axes.legend(frameon=False)
    return figure


def _coverage(model: Model, scores: Scores) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    by_lead, by_slice = figure.subplots(1, 2, sharey=True)
    leads, slices = scores.by_lead.loc["model"], scores.by_slice.xs("model", level="forecaster")
    for nominal, colour in ((80, "#0072B2"), (90, "#009E73")):
        by_lead.plot(100 * leads[f"coverage_{nominal}"], ".-", color=colour, label=f"{nominal}% interval")
        by_slice.plot(slices.index.str.replace("_", "\n"), 100 * slices[f"coverage_{nominal}"], "o", color=colour)
        for axes in (by_lead, by_slice):
            axes.axhline(nominal, color=colour, ls=":")
    by_lead.set(xlabel=_lead_label(model), ylabel="readings inside (%)", ylim=(min(60, by_lead.get_ylim()[0]), 100))
    by_lead.legend(frameon=False)
    figure.suptitle("Interval coverage")
    return figure


def _lead_label(model: Model) -> str:
    return f"steps of {format_duration(model.lineage.task.step_s)} ahead"
