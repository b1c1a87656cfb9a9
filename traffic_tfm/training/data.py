"""The Lightning data module. It yields (origin, tile) pairs; their windows are cut on the device."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count

import torch
from lightning import LightningDataModule
from torch import Tensor

from traffic_tfm.sequences.panel import Panel
from traffic_tfm.sequences.spans import Spans
from traffic_tfm.training.budget import Budget
from traffic_tfm.training.fitted import FitOptions

CHECKS = 10
GROUP = 8
MAX_PASSES = 40  # over every training window; small sets are learnt by heart after that
MIN_STEPS = 300
GOLDEN = (math.sqrt(5) - 1) / 2

Pairs = tuple[Tensor, Tensor]


def in_groups(panel: Panel) -> Panel:
    """The panel, tiled into groups of a few neighbours.

    Segments at one origin are much alike, so a batch of many origins with few segments each teaches more than
    whole tiles do. Attention learnt within a group carries over to a tile.
    """
    waiting, by_area = set(range(len(panel.segment_ids))), iter(panel.tiles[panel.core].tolist())
    size = math.ceil(len(waiting) / math.ceil(len(waiting) / GROUP))
    neighbours, order = panel.neighbours.tolist(), list[int]()
    while waiting:  # each group grows outwards from its first segment
        group = order[len(order) // size * size :]
        rings = (neighbours[member][rank] for rank in range(len(neighbours[0])) for member in group)
        order.append(next(segment for segment in chain(rings, by_area) if segment in waiting))
        waiting.remove(order[-1])
    groups = torch.tensor(order + [-1] * (-len(order) % size)).view(-1, size)
    return replace(panel, tiles=groups, core=groups >= 0)


class PairsModule(LightningDataModule):
    """An epoch is a tenth of the budget, so validation runs ten times however fast the machine is."""

    def __init__(self, panel: Panel, spans: Spans, rows_per_batch: int, options: FitOptions, budget: Budget) -> None:
        super().__init__()
        self.pairs_per_batch = max(1, round(rows_per_batch / panel.tiles.shape[1]))
        self.budget = budget
        self._options = options
        self._tiles = len(panel.tiles)
        has_reading = panel.readings_per_step() > 0
        self._train_origins = _origins(has_reading, spans.start + 1, spans.train_end)
        self._pairs = len(self._train_origins) * self._tiles
        self._stride = next(n for n in count(round(GOLDEN * self._pairs)) if math.gcd(n, self._pairs) == 1)
        if budget.by_clock:
            batches_per_pass = self._pairs / self.pairs_per_batch / options.processes
            budget.steps = max(MIN_STEPS, round(MAX_PASSES * batches_per_pass))
        stopping = _origins(has_reading, spans.train_end, spans.stopping_end)
        pairs = len(stopping) * self._tiles
        # Validation gets about a fiftieth of the time, supposing 20 steps a second.
        expected_steps = min(budget.steps, 20 * budget.seconds) if budget.by_clock else budget.steps
        wanted = int(min(max(expected_steps / 150, 6), 60)) * self.pairs_per_batch
        chosen = torch.randperm(pairs, generator=torch.Generator().manual_seed(0))[:wanted]
        batches = chosen.split(2 * self.pairs_per_batch)
        self._validation = [(stopping[batch // self._tiles], batch % self._tiles) for batch in batches]

    def train_dataloader(self) -> "_Epoch":
        return _Epoch(self)

    def val_dataloader(self) -> "_Fixed":
        return _Fixed(self._validation)

    def draw(self) -> Pairs:
        """A pass strides through all pairs, so each batch is spread evenly over them. Devices take turns."""
        assert self.trainer
        batch = (self.budget.done - 1) * self.trainer.world_size + self.trainer.global_rank
        passes, first = divmod(batch * self.pairs_per_batch, self._pairs)
        offset = random.Random(f"{self._options.seed} {passes}").randrange(self._pairs)
        pairs = (offset + self._stride * (first + torch.arange(self.pairs_per_batch))) % self._pairs
        return self._train_origins[pairs // self._tiles], pairs % self._tiles

    def agree(self, seconds: float) -> float:
        assert self.trainer
        strategy = self.trainer.strategy
        if self.trainer.world_size == 1:
            return seconds
        return float(
            strategy.reduce(torch.tensor(seconds, dtype=torch.float64, device=strategy.root_device), reduce_op="max")
        )


class _Epoch:
    def __init__(self, data: PairsModule) -> None:
        self._data = data

    def __iter__(self) -> Iterator[Pairs]:
        budget = self._data.budget
        until = min(1.0, (math.floor(budget.progress * CHECKS + 1e-9) + 1) / CHECKS)
        while budget.progress < until:
            budget.count_step(self._data.agree)
            yield self._data.draw()


class _Fixed:
    """Lightning would take a plain list for several loaders."""

    def __init__(self, batches: list[Pairs]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Pairs]:
        return iter(self._batches)


def _origins(has_reading: Tensor, start: int, stop: int) -> Tensor:
    return has_reading[start:stop].nonzero()[:, 0] + start
