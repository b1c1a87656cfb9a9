"""Early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from traffic_tfm.training.budget import Budget
from traffic_tfm.training.fitted import Check

# Training stops after this many checks in a row that are clearly worse than the best. A mere plateau goes on,
# since the falling learning rate usually ends it.
PATIENCE = 3
CLEARLY_WORSE = 1.01

OnProgress = Callable[[float, Check | None], None]


@dataclass
class KeepBest(Callback):
    """Records the curve, keeps the best weights, and stops when the budget or the patience runs out."""

    budget: Budget
    on_progress: OnProgress
    curve: list[Check] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)

    def on_train_batch_end(self, *_: object) -> None:
        self.on_progress(self.budget.progress, None)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        check = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if "validation_loss" in check:  # an epoch has no steps if it is resumed at its end
            if check["validation_loss"] < self._best_loss():
                averaged = module.get_submodule("averaged").state_dict()
                self.weights = {name: weight.cpu().clone() for name, weight in averaged.items()}
            self.curve.append(check | {"step": self.budget.done, "seconds": self.budget.elapsed_s})
            self.on_progress(self.budget.progress, self.curve[-1])
        limit = CLEARLY_WORSE * self._best_loss()
        worse = [not check["validation_loss"] < limit for check in self.curve[-PATIENCE:]]  # NaN counts as worse
        trainer.should_stop = trainer.strategy.broadcast(self.budget.progress >= 1 or sum(worse) == PATIENCE)

    def _best_loss(self) -> float:
        return min([math.inf, *(check["validation_loss"] for check in self.curve)])
