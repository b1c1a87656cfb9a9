"""How far wild readings move forecasts: a model is trained and run on a data set as it is, and with some made wild."""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.data_sets import DataSet
from benchmarks.markdown import markdown
from benchmarks.short_training import SEEDS, trained
from traffic_tfm.evaluation.evaluate import score
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request, predict
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import MEDIAN

ROWS = 60_000
WILD_SHARE = 1 / 2000


def made_wild(panel: Panel) -> tuple[Panel, Panel]:
    """Returns the panel with wild readings, and the panel without the readings that they replace.

    Half of the wild ones are a code, 9999 or 249, and half a multiple of the segment's highest reading.
    """
    chance = torch.rand(panel.values.shape, generator=torch.Generator().manual_seed(0))
    is_wild = (chance < WILD_SHARE) & panel.values.isfinite()
    code, multiple = (9999, 8) if panel.task.measure == "volume" else (249, 2)
    wild = (multiple * panel.values.nan_to_num().amax(0)).where(chance < WILD_SHARE / 2, code)
    return (
        replace(panel, values=wild.where(is_wild, panel.values)),
        replace(panel, values=panel.values.masked_fill(is_wild, math.nan)),
    )


def scored(model: Model, shown: Panel, truth: Panel, start: int, stop: int) -> tuple[float, float, Tensor]:
    """Returns the MAE on the readings of `truth`, the same at the onset of jams, and the forecasts."""
    request = Request.everything(shown, torch.arange(start, stop), ROWS)
    batches = list(predict(model, Windows(shown, model.level), request))
    scores = score(batches, Windows(truth, model.level), stop)
    onset = scores.by_slice["mae"].get(("jam_onset", "model"), math.nan)
    return scores.mae(), onset, torch.cat([batch.quantiles[..., MEDIAN] for batch in batches])


def study(data: DataSet, seed: int, start: int, stop: int) -> dict[str, str]:
    wild, others = made_wild(data.panel)
    model = trained(data, seed)
    mae, onset, forecasts = scored(model, data.panel, others, start, stop)
    wild_mae, _, _ = scored(trained(data, seed, "wild", wild), wild, others, start, stop)
    *_, steered = scored(model, wild, others, start, stop)
    has_moved = (steered - forecasts).abs() > (forecasts / 2).clamp_min(1)
    return {
        "": f"{data.name}, seed {seed}",
        "MAE": f"{mae:#.4g}",
        "With wild readings": f"{wild_mae:#.4g} ({wild_mae / mae - 1:+.1%})",
        "Forecasts moved by half": f"{int(has_moved.sum()):,} of {has_moved.numel():,}",
        "MAE at jam onset": f"{onset:#.4g}" if math.isfinite(onset) else "",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="folders of tidy data sets")
    sets = [DataSet(folder) for folder in parser.parse_args().sets]
    rows = [study(data, seed, data.spans.validation_end, data.spans.end) for data in sets for seed in SEEDS]
    print(markdown(rows))


if __name__ == "__main__":
    main()
