"""One training run, from a panel to weights."""

import logging
import math
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from lightning import Trainer

from traffic_tfm.errors import InputError, StoppedError
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.inputs import input_names
from traffic_tfm.model.migration import migrated
from traffic_tfm.model.transformer import TrafficTransformer
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.panel.windows import Level
from traffic_tfm.training.budget import Budget
from traffic_tfm.training.checkpoint import Checkpoint
from traffic_tfm.training.data import PairsModule, in_groups
from traffic_tfm.training.fitted import Fitted
from traffic_tfm.training.keep_best import KeepBest, OnProgress
from traffic_tfm.training.module import ForecastModule
from traffic_tfm.training.options import FitOptions
from traffic_tfm.training.own_inputs import centres_and_scales
from traffic_tfm.training.stop import StopOnSigterm

DEFAULT_SECONDS, TUNING_SECONDS = 210, 25
LEARNING_RATES = {"small": 6e-3, "base": 2e-3, "paper": 3e-4}
REFRESH_RATE_SHARE = 0.2
CPU_ROWS, GPU_ROWS = 512, 5400  # in a batch, on each device


def fit(
    panel: Panel,
    spans: Spans,
    options: FitOptions,
    on_progress: OnProgress = lambda *_: None,
    start: Fitted | None = None,
    checkpoint: Path | None = None,
) -> Fitted:
    """Trains on a GPU where there is one, and returns the weights that did best on the stopping span.

    It begins with the weights of `start`. It keeps its state in `checkpoint`, and resumes from there.
    On several devices, Lightning runs the calling script once for each.
    """
    gpu = torch.cuda.is_available()
    if gpu and options.devices > torch.cuda.device_count():
        raise InputError(f"--devices is {options.devices}, but this machine has {torch.cuda.device_count()} GPUs.")
    torch.manual_seed(options.seed)
    network = _network(panel, spans, options, "base" if gpu else "small", start)
    if options.max_steps:
        budget = Budget(options.max_steps, options.max_time_s or math.inf, by_clock=False)
    else:
        budget = Budget(seconds=options.max_time_s or (TUNING_SECONDS if start else DEFAULT_SECONDS))
    rate = options.learning_rate or LEARNING_RATES[network.config.size]
    if options.same_roads:
        rate *= REFRESH_RATE_SHARE
    panel = in_groups(panel)
    # A long horizon has more targets in a row, and needs its time for steps.
    rows = (GPU_ROWS if gpu else CPU_ROWS) // min(max(network.config.decoder_tokens // 4, 1), 4)
    data = PairsModule(panel, spans, rows, options, budget)
    module = ForecastModule(network, panel, spans, budget, rate, options.seed)
    best = KeepBest(budget, on_progress)
    saving = [Checkpoint(checkpoint, best)] if checkpoint else []
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        trainer = Trainer(
            accelerator="cuda" if gpu else "cpu",
            devices=options.devices,
            num_nodes=options.nodes,
            strategy="ddp" if options.processes > 1 else "auto",
            precision="bf16-mixed" if gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "32-true",
            max_epochs=-1,
            callbacks=[best, *saving, StopOnSigterm()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        try:
            trainer.fit(module, datamodule=data)
        except SystemExit:  # after Ctrl+C or SIGTERM
            raise StoppedError(f"Training was stopped at {budget.progress:.0%}.") from None
    if not best.weights:
        raise InputError("Training gave no finite validation loss. Check the readings for absurd values.")
    settings = {
        "seed": options.seed,
        "max_time_s": budget.seconds,
        "max_steps": budget.steps,
        "learning_rate": rate,
        "rows_per_batch": data.pairs_per_batch * panel.tiles.shape[1],
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "device": torch.cuda.get_device_name() if gpu else "cpu",
        "devices": options.processes,
    }
    return Fitted(network.config, best.weights, best.curve, settings)


def _network(
    panel: Panel, spans: Spans, options: FitOptions, default_size: str, start: Fitted | None
) -> TrafficTransformer:
    level = Level.of(panel.values[spans.start : spans.train_end])
    horizon = panel.task.horizon
    own = centres_and_scales(panel, spans)
    if not start:
        config = ModelConfig.sized(options.size or default_size, horizon, level.mean, level.spread)
        return TrafficTransformer(options.applied_to(replace(config, own=own)))
    if not options.can_start_from(start.config):
        raise InputError(
            f"The model to start from has the size {start.config.size}, with width {start.config.width}, "
            f"{start.config.encoder_layers} layers, {start.config.decoder_layers} decoder layers and "
            f"{start.config.heads} heads. Leave out --size and any other shape, also under [training]."
        )
    own = {name: start.config.own.get(name, scaling) for name, scaling in own.items()}  # as its weights expect
    config = replace(start.config, horizon=horizon, level_mean=level.mean, level_spread=level.spread, own=own)
    network = TrafficTransformer(options.applied_to(config))
    network.load_state_dict(migrated(start.weights, input_names(start.config.own), config))
    return network
