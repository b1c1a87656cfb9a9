"""The Transformer's shape."""

import math
from dataclasses import dataclass, field
from typing import Any

from traffic_tfm.errors import InputError, suggest

GROUP = 8  # segments that attend to each other in training
SIZES: dict[str, dict[str, Any]] = {
    "small": {"width": 64, "heads": 4, "feed_forward": 128, "encoder_layers": 2, "decoder_layers": 1},
    "base": {"width": 128, "heads": 4, "feed_forward": 256, "encoder_layers": 3, "decoder_layers": 2, "dropout": 0.1},
    # The base model of "Attention Is All You Need" (Vaswani et al., 2017).
    "paper": {
        "width": 512,
        "heads": 8,
        "feed_forward": 2048,
        "encoder_layers": 6,
        "decoder_layers": 6,
        "dropout": 0.1,
        "norm_first": False,
    },
}


@dataclass(frozen=True)
class ModelConfig:
    size: str
    horizon: int
    patch: int  # steps in one decoder token
    level_mean: float
    level_spread: float
    width: int
    heads: int
    feed_forward: int
    encoder_layers: int
    decoder_layers: int
    dropout: float = 0.0
    norm_first: bool = True
    own: dict[str, list[float]] = field(default_factory=dict)  # the centre and the scale of each own input's channel

    @classmethod
    def sized(cls, size: str, horizon: int, level_mean: float, level_spread: float) -> "ModelConfig":
        if size not in SIZES:
            raise InputError(f"There is no model size {size!r}. {suggest(size, SIZES)}")
        patch = min(max(math.ceil(horizon / 4), 3), 6)
        return cls(size, horizon, patch, level_mean, level_spread, **SIZES[size])

    def __post_init__(self) -> None:
        if self.width % 2 or self.width % self.heads:
            raise InputError(f"The width, {self.width}, must be even and a multiple of the {self.heads} heads.")

    @property
    def decoder_tokens(self) -> int:
        return math.ceil(self.horizon / self.patch)
