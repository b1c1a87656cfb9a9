"""Why one forecast is what it is: the model is rerun without each kind of input, and its attention is read out."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from traffic_tfm.forecasting.model import Model
from traffic_tfm.model.transformer import MultiHeadAttention, TrafficTransformer
from traffic_tfm.panel.windows import KNOWN, Window, first_finite
from traffic_tfm.task import MEDIAN


def effects(model: Model, window: Window, without_holidays: Window, place: int) -> dict[str, Tensor]:
    """Returns the `forecast` (H) at `place` in a window of one tile, and how much lower it is without each input.

    Inputs interact, so the effects need not add up to anything.
    """
    is_target = torch.arange(window.mean.shape[1]) == place
    as_usual = first_finite(window.usual, window.recent).where(window.recent.isfinite(), torch.nan)
    flat = window.mean[:, None]
    departure_only = (window.recent - as_usual + flat).clamp_min(0)  # how far readings are from usual, around the mean

    variants = {
        "forecast": window,
        "recent_traffic": replace(window, recent=as_usual.where(is_target, window.recent)),
        "weekly_pattern": replace(
            window,
            lags=flat[..., None].where(is_target[:, None], window.lags),
            lag_range=window.lag_range * ~is_target,
            usual=flat.where(is_target, window.usual),
            recent=departure_only.where(is_target, window.recent),
        ),
        "weather": window.without(*KNOWN[: KNOWN.index("weather_available")]),
        "holiday": without_holidays,
        "works": window.without("works", "closed"),
        "neighbours": replace(window, recent=window.recent.where(is_target, as_usual)),
    }
    variants |= {f"own {name}" if name in variants else name: window.without_own(name) for name in model.own_inputs}
    medians = {name: model(variant)[0, :, place, MEDIAN].clamp(0, model.ceiling) for name, variant in variants.items()}
    return {name: medians["forecast"] - median for name, median in medians.items()} | {"forecast": medians["forecast"]}


@dataclass(frozen=True)
class Attention:
    """Means over heads and layers. Each sums to one."""

    history: Tensor  # encoder token, oldest first: where the decoder looks
    segments: Tensor  # place: where the segment's newest token looks


def attention(network: TrafficTransformer, window: Window, place: int) -> Attention:
    over_history: list[Tensor] = []
    over_segments: list[Tensor] = []

    def record_weights(module: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        assert isinstance(module, MultiHeadAttention)
        weights = module.weights(arguments[0], arguments[1], options.get("bias")).mean(1)  # batch, queries, keys
        if "bias" in options:
            over_segments.append(weights[0, place])
        else:
            over_history.append(weights[place].mean(0))

    network = copy.deepcopy(network)  # other threads forecast with the original, and must not run the hooks
    watched = [layer.get_submodule("across_segments") for layer in network.encoder]
    watched += [layer.get_submodule("cross") for layer in network.decoder]
    for module in watched:
        module.register_forward_pre_hook(record_weights, with_kwargs=True)
    with torch.inference_mode():
        network(window)
    return Attention(torch.stack(over_history).mean(0), torch.stack(over_segments).mean(0))
