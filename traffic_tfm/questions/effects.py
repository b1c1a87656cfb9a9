"""Why one forecast is what it is: the model is rerun without each kind of input, and its attention is read out."""

import copy
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor, nn

from traffic_tfm.forecasting.model import Model
from traffic_tfm.model.transformer import MultiHeadAttention, TrafficTransformer
from traffic_tfm.panel.windows import KNOWN, Window, first_finite
from traffic_tfm.task import MEDIAN


def effects(model: Model, window: Window, without_holidays: Window, place: int) -> dict[str, Tensor]:
    """H each: the `forecast`, and by how much it would be lower without each input. The window has one tile.

    Inputs interact, so the effects need not add up to anything.
    """
    own = torch.arange(window.mean.shape[1]) == place
    as_usual = first_finite(window.usual, window.recent).where(window.recent.isfinite(), torch.nan)
    flat = window.mean[:, None]

    variants = {
        "forecast": window,
        "recent_traffic": replace(window, recent=as_usual.where(own, window.recent)),
        "weekly_pattern": replace(
            window,
            lags=flat[..., None].where(own[:, None], window.lags),
            lag_range=window.lag_range * ~own,
            usual=flat.where(own, window.usual),
            recent=(window.recent - as_usual + flat).clamp_min(0).where(own, window.recent),  # its departure stays
        ),
        "weather": window.without(*KNOWN[: KNOWN.index("weather_available")]),
        "holiday": without_holidays,
        "works": window.without("works", "closed"),
        "neighbours": replace(window, recent=window.recent.where(own, as_usual)),
    }
    together = Window(*(torch.cat([getattr(v, field.name) for v in variants.values()]) for field in fields(Window)))
    medians = model(together)[:, :, place, MEDIAN]
    return dict(zip(variants, [medians[0], *(medians[0] - medians[1:])], strict=True))


@dataclass(frozen=True)
class Attention:
    """Means over heads and layers. Each sums to one."""

    history: Tensor  # encoder token, oldest first: where the decoder looks
    segments: Tensor  # place: where the segment's newest token looks


def attention(network: TrafficTransformer, window: Window, place: int) -> Attention:
    over_history: list[Tensor] = []
    over_segments: list[Tensor] = []

    def note(module: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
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
        module.register_forward_pre_hook(note, with_kwargs=True)
    with torch.inference_mode():
        network(window)
    return Attention(torch.stack(over_history).mean(0), torch.stack(over_segments).mean(0))
