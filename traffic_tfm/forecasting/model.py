"""A model that is ready to use, and its files: JSON and safetensors, never a pickle."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from traffic_tfm.errors import DamagedModelError, InputError
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.forecasting.calibration import Calibration, conditions
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.inputs import input_names
from traffic_tfm.model.migration import checked_inputs, migrated
from traffic_tfm.model.transformer import TrafficTransformer
from traffic_tfm.panel.windows import Level, Window
from traffic_tfm.saving import replacing
from traffic_tfm.task import QUANTILES, UNSTATED
from traffic_tfm.training.fitted import Lineage

FORMAT = 2


@dataclass(frozen=True)
class Model:
    """The Transformer or a baseline, with its calibration."""

    version: str  # the registry's, or the baseline's name
    lineage: Lineage
    level: Level
    unit: str | None
    network: TrafficTransformer | None
    calibration: Calibration | None = None  # from the validation span; without it, nothing is calibrated
    skill: float = 0.0  # the share by which it beat the weekly profile there

    def __call__(self, window: Window) -> Tensor:
        """Returns the quantiles (B, H, N, Q) before calibration. They may lie below zero."""
        with torch.inference_mode():
            quantiles: Tensor = (self.network or BASELINES[self.version])(window)
        return quantiles

    @property
    def shape(self) -> tuple[int, int]:
        return self.lineage.task.horizon, len(QUANTILES)

    @property
    def ceiling(self) -> float:
        if self.lineage.task.measure != "occupancy":
            return math.inf
        return 1 if self.unit == "fraction" else 100

    @property
    def uses_future_weather(self) -> bool:
        return self.lineage.weather_ahead != "none"

    @property
    def unit_label(self) -> str:
        return self.unit or UNSTATED

    @property
    def seen(self) -> dict[str, float]:
        """The most of each optional input that training showed. A baseline uses none."""
        return self.lineage.seen if self.network else {}

    @property
    def own_channels(self) -> list[str]:
        return list(self.network.config.own) if self.network else []

    @property
    def own_inputs(self) -> dict[str, list[float]]:
        """The user's columns and kinds of event that it was trained with, and the least and the most of each."""
        return self.lineage.own if self.network else {}

    def conditions(self, window: Window) -> Tensor:
        return conditions(window, self.level, self.lineage.task.measure)

    def as_baseline(self, name: str) -> "Model":
        """The baseline of that name for the same task and spans, not yet calibrated."""
        return Model(name, self.lineage, self.level, self.unit, network=None)

    def save(self, folder: Path) -> None:
        weights = save(self.network.state_dict()) if self.network else b""
        card = {
            "format": FORMAT,
            "version": self.version,
            "lineage": asdict(self.lineage),
            "level": asdict(self.level),
            "unit": self.unit,
            "skill": self.skill,
            "network": asdict(self.network.config) if self.network else None,
            "inputs": input_names(self.network.config.own) if self.network else None,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "factors": self.calibration and self.calibration.by_lead.tolist(),
            "widening": self.calibration and self.calibration.widening.tolist(),
        }
        if weights:
            with replacing(folder / "weights.safetensors") as part:
                part.write_bytes(weights)
        with replacing(folder / "model.json") as part:
            part.write_bytes(json.dumps(card, indent=1).encode())

    @classmethod
    def load(cls, folder: Path) -> "Model":
        try:
            card = json.loads((folder / "model.json").read_text())
            if card["format"] > FORMAT:
                raise InputError(
                    f"{folder} has format {card['format']}, and this release reads {FORMAT}. Upgrade traffic-tfm."
                )
            weights = (folder / "weights.safetensors").read_bytes() if card["network"] else b""
            if hashlib.sha256(weights).hexdigest() != card["weights_sha256"]:
                raise ValueError("its weights have changed")
            network = None
            if card["network"]:
                names, config = checked_inputs(card.get("inputs"), folder), ModelConfig(**card["network"])
                network = load_network(config, migrated(load(weights), names, config))
            calibration = Calibration.of(card["factors"], card.get("widening")) if card["factors"] else None
            lineage = Lineage.parse(card["lineage"])
            level = Level(**card["level"])
            return cls(card["version"], lineage, level, card["unit"], network, calibration, card["skill"])
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise DamagedModelError(
                f"The model in {folder} is damaged ({error}). Train again, or promote another version."
            ) from None


def load_network(config: ModelConfig, weights: dict[str, Tensor]) -> TrafficTransformer:
    network = TrafficTransformer(config)
    network.load_state_dict(weights)
    return network.eval()
