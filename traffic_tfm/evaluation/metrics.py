"""Scores as running sums, so that they do not depend on how rows are batched."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.forecasting.predict import InvalidForecastError
from traffic_tfm.task import MEDIAN, QUANTILES

# A reading is scored once for each origin that forecasts it.
SUMS = ["scored", "absolute", "squared", "actual", "pinball", "inside_80", "inside_90"]
METRICS = ["scored", "mae", "rmse", "wape", "pinball", "coverage_80", "coverage_90"]


class Scorer:
    def __init__(self) -> None:
        self._sums: dict[tuple[str, str], Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))

    def add(self, forecasts: dict[str, Tensor], actual: Tensor, slices: dict[str, Tensor]) -> None:
        """Each forecast is quantiles (R, H, Q) or points (R, H). `actual` and each slice's mask are (R, H)."""
        seen = actual.isfinite()
        actual = actual.nan_to_num()
        masks = torch.stack([mask & seen for mask in slices.values()]).permute(2, 0, 1).double()  # H, slice, R
        for name, forecast in forecasts.items():
            if not forecast.isfinite().all():
                raise InvalidForecastError(f"The forecast of {name} is not finite, so it cannot be scored.")
            sums = masks @ terms(forecast, actual).transpose(0, 1).double()  # H, slice, SUMS
            for place, slice_name in enumerate(slices):
                self._sums[slice_name, name] = self._sums[slice_name, name] + sums[:, place]

    def by_slice(self) -> pd.DataFrame:
        """METRICS by slice and forecaster. Slices without a reading are left out."""
        return _metrics({key: sums.sum(0) for key, sums in self._sums.items()}, ["slice", "forecaster"])

    def by_lead(self) -> pd.DataFrame:
        """METRICS over all rows, by forecaster and lead: 1 is the step that starts at the origin."""
        leads = {
            (name, lead): row
            for (part, name), sums in self._sums.items()
            if part == "all"
            for lead, row in enumerate(sums, 1)
        }
        return _metrics(leads, ["forecaster", "lead"])


def terms(forecast: Tensor, actual: Tensor) -> Tensor:
    """What each reading adds to the SUMS, along a new last axis. A point forecast has only the first four."""
    has_quantiles = forecast.ndim > actual.ndim
    error = actual - (forecast[..., MEDIAN] if has_quantiles else forecast)
    columns = [torch.ones_like(error), error.abs(), error.square(), actual]
    if has_quantiles:
        errors = actual[..., None] - forecast
        pinball = (errors * (errors.new_tensor(QUANTILES) - (errors < 0).float())).mean(-1)
        inside_80 = (errors[..., 1] >= 0) & (errors[..., 3] <= 0)
        inside_90 = (errors[..., 0] >= 0) & (errors[..., 4] <= 0)
        columns += [pinball, inside_80.float(), inside_90.float()]
    return torch.stack(columns, -1)


def _metrics(sums: Mapping[tuple[str, Any], Tensor], names: list[str]) -> pd.DataFrame:
    rows = [dict(zip([*names, *SUMS], [*key, *values.tolist()], strict=False)) for key, values in sums.items()]
    total = pd.DataFrame(rows, columns=[*names, *SUMS]).set_index(names).astype(float).query("scored > 0")
    mean = total.div(total["scored"], axis=0)
    # Errors are summed before they are divided, so a true zero cannot blow up the percentage.
    wape = 100 * total["absolute"] / total["actual"].where(total["actual"] > 0)
    columns = [
        total["scored"].astype(int),
        mean["absolute"],
        mean["squared"] ** 0.5,
        wape,
        mean["pinball"],
        mean["inside_80"],
        mean["inside_90"],
    ]
    return pd.concat(columns, axis=1, keys=METRICS)
