"""Why a forecast is degraded: one bit for each of REASONS."""

from datetime import datetime

import torch
from torch import Tensor

from traffic_tfm.forecasting import occasions
from traffic_tfm.forecasting.model import Model
from traffic_tfm.health.faults import Fault
from traffic_tfm.health.judge import judge
from traffic_tfm.panel.windows import KNOWN, Window, Windows, is_of_events
from traffic_tfm.task import TEMPERATURE

REASONS = (
    *("stale_input", "no_history", "suspect_sensor", "level_change"),
    *("weather_missing", "input_missing", "baseline", "hindsight", "unseen_day", "closed"),
)
SUSPECT = 1 << REASONS.index("suspect_sensor")


def reasons_text(bits: int) -> str:
    return ",".join(reason for place, reason in enumerate(REASONS) if bits >> place & 1)


def faults_at(windows: Windows, origins: Tensor, tiles: Tensor, is_trusted: Tensor) -> Tensor:
    """B, N: the bits of Fault. `is_trusted` is by segment."""
    panel, members = windows.panel, windows.panel.tiles[tiles]
    faults = judge(
        panel.task,
        origins.numpy(),
        lambda steps: windows.readings(torch.from_numpy(steps), tiles).numpy(),
        panel.flag("occasion").numpy(),
        windows.former_level(origins, tiles).numpy(),
        is_trusted[members].numpy(),
    )
    return torch.from_numpy(faults)


def reasons(model: Model, window: Window, faults: Tensor, origins_s: Tensor) -> Tensor:
    """B, H, N. Only `unseen_day` and `closed` differ from step to step."""

    def has(fault: Fault) -> Tensor:
        return faults & fault.value > 0

    no_history = (window.reporting == 0) & has(Fault.SILENT)
    lacks_weather = window.known[..., KNOWN.index("weather_available")].amin(1) == 0
    is_trained_on = origins_s < int(datetime.fromisoformat(model.lineage.train_end).timestamp())
    by_segment = {
        "stale_input": has(Fault.SILENT | Fault.LATE) & ~no_history,
        "no_history": no_history,
        "suspect_sensor": has(Fault.STUCK | Fault.NEAR_ZERO),
        "level_change": has(Fault.JUMP),
        "weather_missing": lacks_weather & model.uses_future_weather,
        "input_missing": _lacks_a_column(model, window),
        "baseline": torch.full_like(no_history, model.network is None),
        "hindsight": (is_trained_on & (model.network is not None))[:, None].expand_as(no_history),
    }
    by_step = {
        "unseen_day": occasions.is_unseen(model, window),
        "closed": window.known[..., KNOWN.index("closed")] > 0,
    }
    return _bits(by_segment)[:, None] + _bits(by_step)


def _bits(masks: dict[str, Tensor]) -> Tensor:
    return torch.stack([mask.long() << REASONS.index(name) for name, mask in masks.items()]).sum(0)


def _lacks_a_column(model: Model, window: Window) -> Tensor:
    """B, N: one that the model was trained with has no value for some step ahead."""
    lacks = torch.zeros_like(window.mean, dtype=torch.bool)
    for name in model.own_channels:
        if not is_of_events(name) and (name != TEMPERATURE or model.uses_future_weather):
            lacks |= window.own[name][:, -model.shape[0] :].isnan().any(1) if name in window.own else True
    return lacks
