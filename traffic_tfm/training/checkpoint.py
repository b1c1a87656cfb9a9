"""Lets an interrupted run go on. Lightning's own checkpoints count optimiser steps and epochs; ours count a budget."""

from dataclasses import dataclass
from pathlib import Path

import torch
from lightning import Callback, LightningModule, Trainer

from traffic_tfm.training.keep_best import KeepBest


@dataclass
class Checkpoint(Callback):
    """Saves at each validation check, and when the run is stopped."""

    path: Path
    best: KeepBest
    _steps_done: int | None = None  # Lightning fetches a batch ahead, so the budget may count one step more

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.path.exists():
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            module.load_state_dict(state["module"])
            for optimizer, optimizer_state in zip(trainer.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(optimizer_state)
            self.best.curve, self.best.weights = state["curve"], state["best"]
            self.best.budget.done, self.best.budget.elapsed_s = state["done"], state["elapsed_s"]
        self._steps_done = self.best.budget.done

    def on_train_batch_end(self, *_: object) -> None:
        self._steps_done = (self._steps_done or 0) + 1

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero and self._steps_done is not None:
            state = {
                "module": module.state_dict(),
                "optimizers": [optimizer.state_dict() for optimizer in trainer.optimizers],
                "curve": self.best.curve,
                "best": self.best.weights,
                "done": self._steps_done,
                "elapsed_s": self.best.budget.elapsed_s,
            }
            self.path.parent.mkdir(parents=True, exist_ok=True)
            part = self.path.with_suffix(".part")
            torch.save(state, part)
            part.replace(self.path)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SystemExit | KeyboardInterrupt):
            self.on_train_epoch_end(trainer, module)
