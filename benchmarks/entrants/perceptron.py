"""A plain MLP with the product's inputs, output head, loss and optimisers: what is left without attention."""

import time

import torch
from torch import Tensor, nn

from benchmarks.data_sets import DataSet, Rows
from benchmarks.entrants.inputs import by_window, config_of, samples
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.features import Features, make_features
from traffic_tfm.model.transformer import QuantileHead
from traffic_tfm.panel.windows import Window
from traffic_tfm.training.budget import Budget
from traffic_tfm.training.module import WEIGHT_DECAY, perturb, pinball_loss
from traffic_tfm.training.optimizer import Muon

WIDTH, BLOCKS, RATE = 256, 2, 3e-3


class Network(nn.Module):
    def __init__(self, config: ModelConfig, example: Window) -> None:
        super().__init__()
        self.config = config
        self.embed = nn.Linear(_flat(make_features(example, config)).shape[-1], WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(BLOCKS)
        )
        self.out = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, config.decoder_tokens * config.width))
        self.head = QuantileHead(config)

    def forward(self, window: Window) -> Tensor:
        features = make_features(window, self.config)
        x = self.embed(_flat(features))
        for block in self.blocks:
            x = x + block(x)
        tokens = self.out(x).unflatten(-1, (-1, self.config.width)).permute(2, 0, 1, 3)
        scaled = self.head(tokens, features.usual, features.anchors, features.lateness)
        steps = scaled.permute(1, 0, 3, 2, 4).flatten(1, 2)[:, : self.config.horizon]
        return steps * window.spread[:, None, :, None] + window.mean[:, None, :, None]


def _flat(features: Features) -> Tensor:
    calendar = features.calendar.expand(-1, -1, features.static.shape[1], -1)
    return torch.cat([*features.past, features.static, *features.ahead, *calendar], -1)


class Perceptron:
    def train(self, data: DataSet, seconds: int) -> float:
        torch.manual_seed(0)
        began, spans, budget = time.perf_counter(), data.spans, Budget(10**9, seconds)
        drawn = samples(data, spans.start + 1, spans.train_end, pairs=64)
        check_window, check_targets = next(samples(data, spans.train_end, spans.stopping_end, pairs=2000))
        network = Network(config_of(data), next(drawn)[0])
        matrices = [weight for weight in network.blocks.parameters() if weight.ndim == 2]
        rest = [weight for weight in network.parameters() if all(weight is not matrix for matrix in matrices)]
        optimizers = [
            torch.optim.AdamW(rest, RATE, weight_decay=WEIGHT_DECAY, fused=True),
            Muon(list(matrices), RATE, WEIGHT_DECAY),
        ]
        checks: list[tuple[float, float, dict[str, Tensor]]] = []
        while budget.progress < 1:
            budget.count_step()
            window, targets = next(drawn)
            (pinball_loss(network(perturb(window)), targets) / data.level.spread).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = RATE * budget.learning_rate_factor
                optimizer.step()
                optimizer.zero_grad()
            if 10 * budget.progress >= len(checks) + 1:
                with torch.no_grad():
                    loss = float(pinball_loss(network(check_window), check_targets))
                checks.append(
                    (loss, time.perf_counter() - began, {k: v.clone() for k, v in network.state_dict().items()})
                )
        _, final_s, weights = min(checks)
        network.load_state_dict(weights)
        self.network = network.requires_grad_(False)
        return final_s

    def forecast(self, data: DataSet, rows: Rows) -> Tensor:
        return by_window(data, rows, self.network)
