"""The plots of a run: forecast against actual, error by lead time, interval coverage."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from traffic_tfm.evaluation.evaluate import Scores, evaluate
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import format_duration

COLOURS = {"model": "#0072B2", "weekly_profile": "#E69F00", "persistence": "#999999"}
SHOWN_STEPS = 300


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
        own = rows[rows["segment_id"] == segment]
        time = own["time"].dt.tz_convert(zone).dt.tz_localize(None)
        axes.fill_between(time, own["q10"], own["q90"], color=COLOURS["model"], alpha=0.2, lw=0, label="80% interval")
        axes.plot(time, own["weekly_profile"], color=COLOURS["weekly_profile"], lw=0.8, label="weekly profile")
        axes.plot(time, own["q50"], color=COLOURS["model"], lw=1.2, label="forecast")
        axes.plot(time, own["actual"], ".", color="black", ms=3, label="actual")
        axes.set_title(f"Segment {segment}", loc="left", fontsize=10, parse_math=False)
        axes.set_ylabel(_label(model))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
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
