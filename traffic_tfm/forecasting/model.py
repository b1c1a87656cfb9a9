"""A forecaster that is ready to use, and its files: JSON and safetensors, never a pickle."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from traffic_tfm.errors import InputError
from traffic_tfm.forecasting.forecasters import BASELINES
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.transformer import TrafficTransformer
from traffic_tfm.sequences.windows import Level, Window
from traffic_tfm.task import QUANTILES
from traffic_tfm.training.fitted import Lineage

FORMAT = 1


@dataclass(frozen=True)
class Model:
    """A Forecaster: the Transformer or a baseline, with its calibration."""

    version: str  # the registry's, or the baseline's name
    lineage: Lineage
    level: Level
    unit: str | None
    network: TrafficTransformer | None
    factors: Tensor | None = None  # from the validation span; without them, nothing is calibrated

    def __call__(self, window: Window) -> Tensor:
        """Before calibration."""
        with torch.inference_mode():
            quantiles: Tensor = (self.network or BASELINES[self.version])(window)
        return quantiles

    @property
    def shape(self) -> tuple[int, int]:
        return self.lineage.task.horizon, len(QUANTILES)

    @property
    def ceiling(self) -> float:
        return (1 if self.unit == "fraction" else 100) if self.lineage.task.measure == "occupancy" else math.inf

    @property
    def uses_future_weather(self) -> bool:
        return self.lineage.weather_ahead != "none"

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        card = {
            "format": FORMAT,
            "version": self.version,
            "lineage": asdict(self.lineage),
            "level": asdict(self.level),
            "unit": self.unit,
            "network": asdict(self.network.config) if self.network else None,
            "factors": None if self.factors is None else self.factors.tolist(),
        }
        if self.network:
            save_file(self.network.state_dict(), folder / "weights.safetensors")
        (folder / "model.part").write_text(json.dumps(card, indent=1))
        (folder / "model.part").replace(folder / "model.json")

    @classmethod
    def load(cls, folder: Path) -> "Model":
        try:
            card = json.loads((folder / "model.json").read_text())
            network = card["network"] and load_network(
                ModelConfig(**card["network"]), load_file(folder / "weights.safetensors")
            )
            factors = card["factors"] and torch.tensor(card["factors"])
            lineage, level = Lineage.parse(card["lineage"]), Level(**card["level"])
            return cls(card["version"], lineage, level, card["unit"], network, factors)
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"The model in {folder} is damaged ({error}). Delete that folder; it is fetched again from MLflow."
            ) from None


def load_network(config: ModelConfig, weights: dict[str, Tensor]) -> TrafficTransformer:
    network = TrafficTransformer(config)
    network.load_state_dict(weights)
    return network.eval()
