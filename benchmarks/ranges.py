"""Error and coverage on the test spans after a short training: by slice, by week, and across a New Year."""

import argparse
from pathlib import Path

import pandas as pd
import torch

from benchmarks.data_sets import SPAN_STRIDE, DataSet
from benchmarks.markdown import markdown
from benchmarks.short_training import SEEDS, trained
from traffic_tfm.evaluation.validation import calibrated
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request, predict, to_frame
from traffic_tfm.panel.spans import cut_spans
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import QUANTILE_NAMES, QUANTILES, RAIN_MM_PER_H

ENOUGH_DAYS = 3  # to judge a slice, or a week


def scored_rows(data: DataSet, model: Model, request: Request) -> pd.DataFrame:
    """Forecast rows that have a reading, with their `local` time, `error`, `pinball` and whether they lay `inside`."""
    windows = Windows(data.panel, model.level)
    frames = []
    for batch in predict(model, windows, request):
        origins, tiles = batch.request.origins, batch.request.tiles
        steps = origins[:, None] + torch.arange(data.panel.task.horizon)
        rain = windows.known(torch.full_like(origins, windows.steps), steps, tiles)[..., 0]
        flags = {name: data.panel.flag(name)[steps][..., None].expand_as(rain) for name in ("holiday", "occasion")}
        columns = {"actual": windows.targets(origins, tiles, windows.steps), "rain": rain, **flags}
        frame = to_frame(model, data.panel, [batch], {name: batch.rows(values) for name, values in columns.items()})
        frames.append(frame.drop(columns=["measure", "unit", "task", "model_version"]).dropna(subset="actual"))
    rows = pd.concat(frames, ignore_index=True)
    misses = [rows["actual"] - rows[name] for name in QUANTILE_NAMES]
    losses = [miss * (level - (miss < 0)) for level, miss in zip(QUANTILES, misses, strict=True)]
    return rows.assign(
        local=rows["time"].dt.tz_convert(data.about["timezone"]).dt.tz_localize(None),
        error=(rows["actual"] - rows["q50"]).abs(),
        pinball=sum(losses) / len(losses),
        inside=rows["actual"].between(rows["q10"], rows["q90"]),
    )


def coverage(rows: pd.DataFrame, slices: pd.Series | int = 0) -> str:
    """The lowest and the highest percentage inside the 80% range, among the slices with enough days."""
    groups = rows.assign(day=rows["local"].dt.floor("D"), part=slices).groupby("part")
    shares = 100 * groups["inside"].mean()[groups["day"].nunique() >= ENOUGH_DAYS]
    return " to ".join(dict.fromkeys(f"{share:.1f}" for share in (shares.min(), shares.max()))) if len(shares) else ""


def slices_of(rows: pd.DataFrame) -> dict[str, str]:
    sizes = pd.qcut(rows.groupby("segment_id")["actual"].mean(), 4, labels=False)
    return {
        "All": coverage(rows),
        "Hours": coverage(rows, rows["local"].dt.hour),
        "Sizes": coverage(rows, rows["segment_id"].map(sizes)),
        "Rain": coverage(rows[rows["rain"] >= RAIN_MM_PER_H]),
        "Holidays": coverage(rows[rows["holiday"] > 0]),
        "Occasions": coverage(rows[rows["occasion"] > 0]),
        "Weeks": coverage(rows, rows["local"].dt.to_period("W")),
    }


def on_test_span(data: DataSet, seed: int) -> dict[str, str]:
    model = trained(data, seed)
    model = calibrated(model, Windows(data.panel, model.level))
    rows = scored_rows(data, model, Request.everything(data.panel, data.span().origins.unique()))
    draws = data.probe()
    ids = [data.panel.segment_ids[segment] for segment in draws.segments]
    probe = scored_rows(data, model, Request.of(data.panel, draws.origins, ids))
    year_end = rows["error"][(rows["local"].dt.month == 12) & (rows["local"].dt.day >= 23)]
    errors = {
        "Probe MAE": probe["error"].mean(),
        "MAE": rows["error"].mean(),
        "23 to 31 December": year_end.mean(),
        "Pinball": rows["pinball"].mean(),
    }
    cells = {name: f"{value:#.5g}" if pd.notna(value) else "" for name, value in errors.items()}
    return {"": f"{data.name}, seed {seed}"} | cells | slices_of(rows)


def across_a_first_new_year(data: DataSet, seed: int) -> dict[str, str]:
    """Training ends in mid-September of the set's first year, and validation with October."""
    year, zone = data.panel.time(data.spans.start + data.panel.task.steps_per_day).year, data.about["timezone"]
    ends = [pd.Timestamp(day, tz=zone) for day in (f"{year}-09-15", f"{year}-11-01", f"{year + 1}-02-01")]
    model = trained(data, seed, "autumn", spans=cut_spans(data.panel, *ends[:2]))
    model = calibrated(model, Windows(data.panel, model.level))
    origins = torch.arange(data.panel.step_at(ends[1]), data.panel.step_at(ends[2]), SPAN_STRIDE)
    rows = scored_rows(data, model, Request.everything(data.panel, origins))
    widths = (rows["q90"] - rows["q10"]).set_axis(rows["local"]).sort_index()
    in_january = widths[f"{year + 1}-01-13" : f"{year + 1}-01-19"].mean() / widths[f"{year}-11"].mean()
    return {"": f"{data.name}, seed {seed}", "Mid-January's width": f"{in_january:.0%}"} | slices_of(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="folders of tidy data sets")
    parser.add_argument("--new-year", action="store_true", help="train to the first autumn, and score that winter")
    given = parser.parse_args()
    study = across_a_first_new_year if given.new_year else on_test_span
    print(markdown([study(data, seed) for data in map(DataSet, given.sets) for seed in SEEDS]))


if __name__ == "__main__":
    main()
