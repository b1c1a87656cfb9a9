"""What each optional input gained in a backtest: the model is rerun without it, on the steps where it applies."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Batch
from traffic_tfm.panel.panel import WEATHER_RATES
from traffic_tfm.panel.windows import KNOWN, Window, Windows, input_of
from traffic_tfm.task import MEDIAN, RAIN_MM_PER_H

MOST_RERUN = 40_000  # forecasts, for each input


class Gains:
    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._rerun: dict[str, int] = defaultdict(int)
        self._sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(3, dtype=torch.float64))

    def add(self, batch: Batch, share_done: float) -> None:
        """An input that applies often is rerun on an even sample of the batches."""
        model, window = batch.model, batch.window
        for name, applies_by_step, left_out in _variants(model, window):
            sums, applies = self._sums[name], batch.rows(applies_by_step)
            if applies.any() and self._rerun[name] <= MOST_RERUN * share_done:
                self._rerun[name] += len(applies)
                actual = self._windows.targets(batch.request.origins, batch.request.tiles, self._windows.steps)
                without = batch.rows(model(left_out())[..., MEDIAN]).clamp(0, model.ceiling)
                errors = [
                    (median - batch.rows(actual))[applies].abs() for median in (batch.quantiles[..., MEDIAN], without)
                ]
                sums += torch.stack([term.double().nansum() for term in (errors[0].isfinite(), *errors)])

    def table(self) -> pd.DataFrame:
        """By input: the readings `scored`, the `mae` with it and `without` it, and the share of error it took away."""
        sums = pd.DataFrame([sums.tolist() for sums in self._sums.values()], columns=["scored", "mae", "without"])
        table = sums[["mae", "without"]].div(sums["scored"], axis=0).astype(float)
        table.insert(0, "scored", sums["scored"].astype(int))
        return table.assign(gain=1 - table["mae"] / table["without"]).set_axis(pd.Index(list(self._sums), name="input"))


def _variants(model: Model, window: Window) -> Iterator[tuple[str, Tensor, Callable[[], Window]]]:
    """For each input that training showed: its name, where it applies (B, H, N), and how to do without it."""
    if model.seen.get("rain") or model.seen.get("snow"):
        yield "weather", window.known[..., 0] >= RAIN_MM_PER_H, partial(window.without, *WEATHER_RATES)
    if model.seen.get("works") or model.seen.get("closures"):
        yield "works", window.known[..., KNOWN.index("works")] > 0, partial(window.without, "works", "closed")
    for name in model.own_inputs:
        applies = torch.zeros_like(window.lag_range, dtype=torch.bool)
        for channel, values in window.own.items():
            if input_of(channel) == name:
                applies |= values[:, -applies.shape[1] :].isfinite()
        yield f"own {name}" if name in ("weather", "works") else name, applies, partial(window.without_own, name)


def describe(gains: pd.DataFrame) -> list[str]:
    return [
        f"{name}: MAE {row['mae']:.3f} with it and {row['without']:.3f} without, a gain of {row['gain']:.1%} "
        f"on {row['scored']:,.0f} readings where it applied."
        if row["scored"]
        else f"{name}: these forecasts had none of it, so its gain is unknown."
        for name, row in gains.iterrows()
    ]
