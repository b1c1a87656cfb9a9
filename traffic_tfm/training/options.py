"""What can be chosen for a training run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self, TypedDict

from traffic_tfm.errors import InputError, suggest
from traffic_tfm.model.config import ModelConfig

# The lowest and the highest value of each number.
RANGES = {
    "seed": (0, 2**32 - 1),
    "devices": (1, 64),
    "nodes": (1, 1024),
    "learning_rate": (1e-7, 1),
    "width": (2, 2048),
    "layers": (1, 24),
    "decoder_layers": (1, 24),
    "heads": (1, 64),
    "dropout": (0, 0.9),
}
FRACTIONS = ("learning_rate", "dropout")


class ModelSettings(TypedDict, total=False):
    """The keyword arguments that `Forecaster.fit` and `Project.train` share with [training] in traffic.toml."""

    size: str | None
    learning_rate: float | None
    width: int | None
    layers: int | None
    decoder_layers: int | None
    heads: int | None
    dropout: float | None


@dataclass(frozen=True)
class FitOptions:
    """`max_steps` makes the schedule follow steps, and `max_time_s` is then only a cap."""

    max_time_s: int | None = None
    max_steps: int | None = None
    seed: int = 0
    size: str | None = None  # it decides each of the next six that is left out
    learning_rate: float | None = None
    width: int | None = None
    layers: int | None = None  # of the encoder
    decoder_layers: int | None = None
    heads: int | None = None
    dropout: float | None = None
    devices: int = 1  # on each machine
    nodes: int = 1
    same_roads: bool = False  # as the model that it starts from, which then needs only a gentle refresh

    def __post_init__(self) -> None:
        for name, (lowest, highest) in RANGES.items():
            self._check_number(name, lowest, highest)
        if any(limit is not None and limit < 1 for limit in (self.max_time_s, self.max_steps)):
            raise InputError("--max-time and --max-steps must be above zero.")
        self._check_number("max_steps", 1, 10**9)

    def _check_number(self, name: str, lowest: float, highest: float) -> None:
        value: Any = getattr(self, name)
        if value is None and getattr(FitOptions, name) is None:
            return
        is_fraction = name in FRACTIONS
        if not (isinstance(value, Real if is_fraction else Integral) and lowest <= float(value) <= highest):
            kind = "a number" if is_fraction else "a whole number"
            raise InputError(f"`{name}` must be {kind} from {lowest} to {highest}, and is {value!r}.")
        object.__setattr__(self, name, float(value) if is_fraction else int(float(value)))  # JSON has no NumPy numbers

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Takes ModelSettings. A value of None changes nothing."""
        for name in settings.keys() - ModelSettings.__annotations__:
            raise InputError(f"There is no setting {name!r}. {suggest(name, ModelSettings.__annotations__)}")
        return replace(self, **{name: value for name, value in settings.items() if value is not None})

    @property
    def processes(self) -> int:
        return self.devices * self.nodes

    def applied_to(self, config: ModelConfig) -> ModelConfig:
        """The feed-forward layers grow with the width."""
        width = self.width or config.width
        return replace(
            config,
            width=width,
            feed_forward=config.feed_forward * width // config.width,
            encoder_layers=self.layers or config.encoder_layers,
            decoder_layers=self.decoder_layers or config.decoder_layers,
            heads=self.heads or config.heads,
            dropout=config.dropout if self.dropout is None else self.dropout,
        )

    def can_start_from(self, config: ModelConfig) -> bool:
        """Whether these options leave the shape of a trained network as it is."""
        try:
            return self.size in (None, config.size) and replace(self, dropout=None).applied_to(config) == config
        except InputError:  # the heads do not divide its width
            return False
