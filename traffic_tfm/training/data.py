"""The Lightning data module. It yields (origin, tile) pairs; their windows are cut on the device."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

import torch
from lightning import LightningDataModule
from torch import Tensor

from traffic_tfm.model.config import GROUP
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.training.budget import Budget
from traffic_tfm.training.options import FitOptions
from traffic_tfm.training.own_inputs import event_cells

CHECKS = 10
MAX_PASSES = 40  # over every training window; small sets are learnt by heart after that
MIN_STEPS = 300
EVENT_SHARE = 0.1  # of a batch; matches and strikes are too rare to be learnt from an even draw

Pairs = tuple[Tensor, Tensor]


def in_groups(panel: Panel) -> Panel:
    """The panel, tiled into groups of a few neighbours.

    Segments at one origin are much alike, so a batch of many origins with few segments each teaches more than
    whole tiles do. Attention learnt within a group carries over to a tile.
    """
    order = panel.tiles[panel.core]
    size = math.ceil(len(order) / math.ceil(len(order) / GROUP))
    groups = torch.nn.functional.pad(order, (0, -len(order) % size), value=-1).view(-1, size)
    return replace(panel, tiles=groups, core=groups >= 0)


class PairsModule(LightningDataModule):
    """An epoch is a tenth of the budget, so validation runs ten times however fast the machine is."""

    def __init__(self, panel: Panel, spans: Spans, rows_per_batch: int, options: FitOptions, budget: Budget) -> None:
        super().__init__()
        self.pairs_per_batch = max(1, round(rows_per_batch / panel.tiles.shape[1]))
        self.budget = budget
        self._options = options
        self._tile_count = len(panel.tiles)
        self._event_cells = event_cells(panel, spans)
        self._horizon = panel.task.horizon
        has_reading = panel.readings_per_step > 0
        self._train_origins = _origins(has_reading, spans.start + 1, spans.train_end)
        self._pair_count = len(self._train_origins) * self._tile_count
        if budget.by_clock:
            batches_per_pass = self._pair_count / self.pairs_per_batch / options.processes
            budget.steps = max(MIN_STEPS, round(MAX_PASSES * batches_per_pass))
        stopping = _origins(has_reading, spans.train_end, spans.stopping_end)
        pairs = len(stopping) * self._tile_count
        # Validation gets about a fiftieth of the time, supposing 20 steps a second.
        expected_steps = min(budget.steps, 20 * budget.seconds) if budget.by_clock else budget.steps
        wanted = int(min(max(expected_steps / 150, 6), 60)) * self.pairs_per_batch
        chosen = torch.randperm(pairs, generator=torch.Generator().manual_seed(0))[:wanted]
        batches = chosen.split(2 * self.pairs_per_batch)
        self._validation = [(stopping[batch // self._tile_count], batch % self._tile_count) for batch in batches]

    def train_dataloader(self) -> "_Epoch":
        return _Epoch(self)

    def val_dataloader(self) -> "_FixedBatches":
        return _FixedBatches(self._validation)

    def draw(self) -> Pairs:
        """Every device draws the same distinct pairs for a step, and takes its own share of them."""
        assert self.trainer
        wanted = self.pairs_per_batch * self.trainer.world_size
        generator = random.Random(f"{self._options.seed} {self.budget.done}")
        pick = generator.sample if wanted <= self._pair_count else generator.choices
        drawn = pick(range(self._pair_count), k=wanted)
        if self._event_cells:
            for place in range(math.ceil(EVENT_SHARE * wanted)):
                drawn[place] = self._pair_with_event(generator)
        pairs = torch.tensor(drawn[self.trainer.global_rank :: self.trainer.world_size])
        return self._train_origins[pairs // self._tile_count], pairs % self._tile_count

    def _pair_with_event(self, generator: random.Random) -> int:
        steps, tiles = generator.choice(self._event_cells)
        cell = generator.randrange(len(steps))
        origin = steps[cell] - generator.randrange(self._horizon)
        origin_place = min(int(torch.searchsorted(self._train_origins, origin)), len(self._train_origins) - 1)
        tile = int(tiles[cell]) if tiles[cell] >= 0 else generator.randrange(self._tile_count)
        return origin_place * self._tile_count + tile

    def longest_time(self, seconds: float) -> float:
        """Returns the largest `seconds` of all devices. Every device must call it."""
        assert self.trainer
        if self.trainer.world_size == 1:
            return seconds
        strategy = self.trainer.strategy
        on_device = torch.tensor(seconds, dtype=torch.float64, device=strategy.root_device)
        return float(strategy.reduce(on_device, reduce_op="max"))


class _Epoch:
    def __init__(self, data: PairsModule) -> None:
        self._data = data

    def __iter__(self) -> Iterator[Pairs]:
        budget = self._data.budget
        checks_done = math.floor(budget.progress * CHECKS + 1e-9)
        next_check = min(1.0, (checks_done + 1) / CHECKS)
        while budget.progress < next_check:
            budget.count_step(self._data.longest_time)
            yield self._data.draw()


class _FixedBatches:
    """Lightning would take a plain list for several loaders."""

    def __init__(self, batches: list[Pairs]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Pairs]:
        return iter(self._batches)


def _origins(has_reading: Tensor, start: int, stop: int) -> Tensor:
    return has_reading[start:stop].nonzero()[:, 0] + start
