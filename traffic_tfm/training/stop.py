"""Ends a run on SIGTERM, at the same step on every device."""

import signal
import threading

from lightning import Callback, LightningModule, Trainer


class StopOnSigterm(Callback):
    """Lightning's own handler broadcasts from inside the signal, which can hang or crash the other devices.

    Lightning restores the caller's handler when the run ends.
    """

    _asked = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_asked", True))

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        self._stop_if_asked(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._stop_if_asked(trainer)

    def _stop_if_asked(self, trainer: Trainer) -> None:
        if trainer.strategy.reduce_boolean_decision(self._asked, all=False):
            raise SystemExit
