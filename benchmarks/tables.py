"""Prints what `benchmarks.compare` has saved, as Markdown."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.data_sets import DataSet, Rows
from benchmarks.entrants import ENTRANTS, PRODUCT
from benchmarks.markdown import markdown
from traffic_tfm.task import DAY_S, QUANTILES

RESAMPLES = 2000


def errors(data: DataSet, rows: Rows, forecasts: Tensor) -> Tensor:
    """Of the median."""
    return (data.actual(rows) - forecasts[..., forecasts.shape[-1] // 2]).double()


def _gap(data: DataSet, rows: Rows, own: Tensor, product: Tensor) -> str:
    """How much larger the MAE is than the product's, with a 95% interval from resampling whole days."""
    days = (data.panel.time_s(rows.origins) // DAY_S).numpy()
    sums = pd.DataFrame({n: errors(data, rows, f).abs().nansum(1).numpy() for n, f in enumerate((own, product))})
    by_day = sums.groupby(days).sum().to_numpy()
    drawn = by_day[np.random.default_rng(0).integers(len(by_day), size=(RESAMPLES, len(by_day)))].sum(1)
    low, high = np.quantile(drawn[:, 0] / drawn[:, 1] - 1, [0.025, 0.975])
    return f"{by_day[:, 0].sum() / by_day[:, 1].sum() - 1:+.1%} ({low:+.1%} to {high:+.1%})"


def comparison(data: DataSet) -> Iterator[dict[str, str]]:
    files = {name: data.results / f"{name}.scores" for name in ENTRANTS}
    saved = {name: torch.load(path) for name, path in files.items() if path.exists()}
    for name, result in reversed(saved.items()):
        part, rows = ("span", data.span()) if "span" in result else ("probe", data.probe())
        error, actual = errors(data, rows, result[part]), data.actual(rows)
        row = {
            "": name if part == "span" else f"{name} (all on the probe)",
            "Probe MAE": f"{errors(data, data.probe(), result['probe']).abs().nanmean():#.4g}",
        }
        row["MAE"] = f"{error.abs().nanmean():#.4g}" if part == "span" else ""
        row["Above ours"] = (
            _gap(data, rows, result[part], saved[PRODUCT][part]) if name != PRODUCT and PRODUCT in saved else ""
        )
        row["RMSE"] = f"{error.square().nanmean().sqrt():#.4g}"
        if result[part].shape[-1] == len(QUANTILES):
            misses = (actual[..., None] - result[part])[actual.isfinite()].double()
            inside = [((misses[:, low] >= 0) & (misses[:, -1 - low] <= 0)).double().mean() for low in (1, 0)]
            row["Pinball"] = f"{(misses * (torch.tensor(QUANTILES) - (misses < 0).double())).mean():#.4g}"
            row["In 80% / 90%"] = " / ".join(f"{100 * share:.1f}" for share in inside)
        row["Training, s"] = f"{result['train_s']:.0f}"
        if (speed := data.results / f"{name}.speed").exists():
            rounded = float(f"{torch.load(speed)['per_s']:.2g}")
            row["Forecasts / s"] = f"{rounded:,g}"
        yield row | {"Peak GB": f"{result['peak_mb'] / 1024:.1f}"}


def whole_span(data: DataSet) -> Iterator[dict[str, str]]:
    if (path := data.results / "whole span.json").exists():
        report = json.loads(path.read_text())
        row = {"": data.name, "Origins": f"{report['origins']:,}", "MAE": f"{report['mae']:#.4g}"}
        yield row | {
            part["slice"].replace("_", " "): f"{100 * part['coverage_80']:.1f} / {100 * part['coverage_90']:.1f}"
            for part in report["slices"]
            if part["forecaster"] == "model"
            and part["slice"] in ("all", "rush_hours", "night", "holidays", "jam_onset")
        }


def print_tables(sets: list[DataSet]) -> None:
    for data in sets:
        print(f"**{data.name}**\n\n{markdown(list(comparison(data)))}")
    print(markdown([row for data in sets for row in whole_span(data)]))
