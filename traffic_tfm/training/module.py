"""The Lightning module: loss, optimisers and averaged weights around the plain network."""

import copy
import math
import random
from dataclasses import replace

import torch
from lightning import LightningModule
from torch import Tensor

from traffic_tfm.model.transformer import TrafficTransformer
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.panel.wild import without_those_above
from traffic_tfm.panel.windows import KNOWN, LAGS, RECENT_STEPS, SCALE_DAYS, Level, Window, Windows, is_of_events
from traffic_tfm.task import MEDIAN, QUANTILES
from traffic_tfm.training.budget import Budget
from traffic_tfm.training.data import CHECKS, Pairs
from traffic_tfm.training.optimizer import Muon

LOSS_WEIGHTS = (0.25, 0.25, 2.0, 0.25, 0.25)
WEIGHT_DECAY = 0.1
TAUGHT_SHARE = 0.5


def pinball_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """The weighted mean over observed targets; zero where there is none."""
    seen = targets.isfinite()
    error = targets.nan_to_num()[..., None] - quantiles
    pinball = error * (quantiles.new_tensor(QUANTILES) - (error < 0).float())
    loss = (pinball * quantiles.new_tensor(LOSS_WEIGHTS)).sum(-1)
    return (loss * seen).sum() / seen.sum().clamp_min(1)


def perturb(window: Window) -> Window:
    """Shows the model the conditions it meets live, and hides what would let it memorise a day or a road."""

    def chance(share: float, *shape: int) -> Tensor:
        return torch.rand(shape, device=window.mean.device) < share

    pairs, segments = window.mean.shape
    is_weather = torch.arange(len(KNOWN), device=window.mean.device) <= KNOWN.index("weather_available")
    shown = ~(chance(0.5, pairs, 1, 1, 1) & is_weather)
    own = {
        name: values if is_of_events(name) else values.masked_fill(chance(0.3, pairs, 1, 1), math.nan)
        for name, values in window.own.items()
    }
    late_steps = (24 ** torch.rand_like(window.mean[:, :1]) * chance(0.05, pairs, 1)).floor()
    dead_steps = RECENT_STEPS ** (1.2 * torch.rand_like(window.mean)) * chance(0.02, pairs, segments)
    age = torch.arange(RECENT_STEPS, 0, -1, device=window.mean.device)[:, None]
    # A road that is a day old has yesterday as its only lag, and that is of its kind on most days.
    is_new = chance(0.005, pairs, 1, segments)
    yesterday = window.lag("last_day")
    alike = yesterday.where(window.lag("last_alike_day") == yesterday, math.nan)
    missing = torch.full_like(yesterday, math.nan)
    lags_of_new_road = {"last_day": yesterday, "last_alike_day": alike, "alike_mean": alike, "alike_median": alike}
    few_lags = [lags_of_new_road.get(name, missing) for name in LAGS]
    return replace(
        window,
        usual=window.usual.masked_fill(is_new, math.nan),
        lags=torch.stack(few_lags, -1).where(is_new[..., None], window.lags),
        lag_range=window.lag_range.masked_fill(is_new, 0),
        reporting=(window.reporting / SCALE_DAYS).where(is_new[:, 0], window.reporting),
        recent=window.recent.masked_fill(age <= torch.maximum(late_steps, dead_steps)[:, None], math.nan),
        spread=window.spread * (0.2 * torch.randn_like(window.spread)).exp(),
        known=window.known * shown,
        known_past=window.known_past * shown,
        own=own,
        attributes=window.attributes.masked_fill(chance(0.5, pairs, segments, 1), math.nan),
    )


class ForecastModule(LightningModule):
    def __init__(
        self, model: TrafficTransformer, panel: Panel, spans: Spans, budget: Budget, learning_rate: float, seed: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model = model
        self.averaged = copy.deepcopy(model).requires_grad_(False)
        self._panel = panel
        self._spans = spans
        self._budget = budget
        self._learning_rate = learning_rate
        self._seed = seed
        self._level = Level(model.config.level_mean, model.config.level_spread)
        self._weights: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(self.averaged.parameters())

    def on_fit_start(self) -> None:
        self._windows = Windows(self._panel.to(self.device), self._level)

    def on_fit_end(self) -> None:
        del self._windows  # as large as the panel, and Lightning's cycles would keep it

    def on_train_epoch_start(self) -> None:
        # Each device hides other inputs, and a resumed run hides the same ones as one that went through.
        checks = int(self._budget.progress * CHECKS + 1e-9)
        torch.manual_seed(random.Random(f"{self._seed} {self.global_rank} {checks}").getrandbits(32))

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        layers = [*self.model.encoder.parameters(), *self.model.decoder.parameters()]
        matrices: list[Tensor] = [weight for weight in layers if weight.ndim == 2]
        rest = [weight for weight in self._weights if all(weight is not matrix for matrix in matrices)]
        adam = torch.optim.AdamW(rest, self._learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
        return [adam, Muon(matrices, self._learning_rate, WEIGHT_DECAY)]

    def training_step(self, batch: Pairs) -> None:
        window = perturb(self._windows.cut(*batch))
        targets = self._targets(batch, window, self._spans.train_end)
        # Hiding the teacher in some rows lets one set of weights decode in one pass or step by step.
        teacher = targets.where(torch.rand_like(window.mean)[:, None] < TAUGHT_SHARE, math.nan)
        loss = pinball_loss(self.model(window, teacher), targets)
        self.manual_backward(loss / self._level.spread)
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
        rate = self._learning_rate * self._budget.learning_rate_factor
        for optimizer in self.trainer.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._weights, min(1.0, 20 / self._budget.done))
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=1)

    def validation_step(self, batch: Pairs) -> None:
        window = self._windows.cut(*batch)
        targets = self._targets(batch, window, self._spans.stopping_end)
        quantiles = self.averaged(window).clamp_min(0)
        readings = int(targets.isfinite().sum())
        if readings:
            loss = pinball_loss(quantiles, targets)
            mae = (quantiles[..., MEDIAN] - targets).abs().nansum() / readings
            self.log_dict({"validation_loss": loss, "validation_mae": mae}, batch_size=readings)

    def _targets(self, batch: Pairs, window: Window, stop: int) -> Tensor:
        """Wild readings are left out, unless an event may explain them."""
        targets = self._windows.targets(*batch, stop=stop)
        ceiling = window.ceiling[:, None].expand_as(targets)
        for name in filter(is_of_events, window.own):
            ceiling = ceiling.masked_fill(window.own[name][:, -targets.shape[1] :] > 0, math.inf)
        return without_those_above(targets, ceiling)
