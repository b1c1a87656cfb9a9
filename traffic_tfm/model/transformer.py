"""The encoder-decoder, top down.

Axes: L encoder tokens, D decoder tokens, B (origin, tile) pairs, N segments of a tile, W width,
P steps in a decoder token, H steps ahead, Q quantiles. Tokens come first: L, B, N, W.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from traffic_tfm.model import inputs
from traffic_tfm.model.config import GROUP, ModelConfig
from traffic_tfm.model.features import LIMIT, Features, by_token, make_features, scale
from traffic_tfm.panel.day_flags import DAY_FLAGS
from traffic_tfm.panel.windows import BIN_WIDTHS, KNOWN, Window
from traffic_tfm.task import MEDIAN, QUANTILES

ENCODER_TOKENS = len(BIN_WIDTHS)


class TrafficTransformer(nn.Module):
    """Takes and returns physical units. It holds nothing per segment, so new roads need no retraining.

    Its quantiles may lie below zero, so that they still get a gradient there and can be calibrated.
    """

    position: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        width, patch = config.width, config.patch
        self.embed_past = nn.ModuleList(
            nn.Linear(inputs.width("past", config.own), width) for _ in range(ENCODER_TOKENS)
        )
        self.embed_static = nn.Linear(inputs.width("static"), width)
        self.embed_calendar = nn.Linear(inputs.width("clock") + patch * len(DAY_FLAGS), width)
        self.embed_ahead = nn.Linear(patch * inputs.width("ahead", config.own), width)
        self.embed_previous = nn.Linear(patch + 1, width, bias=False)
        self.embed_newest = nn.Linear(width, width)
        encoding = positional_encoding(ENCODER_TOKENS + config.decoder_tokens, width)
        self.register_buffer("position", 0.3 * encoding[:, None, None], persistent=False)
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.head = QuantileHead(config)
        self._silence_optional_inputs()

    def forward(self, window: Window, teacher: Tensor | None = None) -> Tensor:
        """B, H, N, Q in one masked pass.

        `teacher` (B, H, N; NaN hides a value) is shifted right, so a token sees only the steps before its own.
        """
        features = make_features(window, self.config)
        memory, queries = self.encode(features)
        if teacher is None:
            previous = torch.full_like(features.usual, math.nan)
        else:
            previous = by_token(scale(teacher, window)[..., None], self.config.patch)[..., 0].roll(1, 0)
        previous[0] = features.last[..., None]
        decoded = self.decode(queries + self._feedback_embedding(previous), memory)
        return self._in_units(self.head(decoded, features.usual, features.anchors, features.lateness), window)

    def step_by_step(self, window: Window) -> Tensor:
        """B, H, N, Q, feeding each token's median to the next, with a key-value cache."""
        features = make_features(window, self.config)
        memory, queries = self.encode(features)
        caches = [LayerCache(decoded=[], memory=[]) for _ in self.decoder]
        previous = features.last[None, ..., None].expand(-1, -1, -1, self.config.patch)
        tokens = []
        floor = (-window.mean / window.spread)[..., None]
        for query, usual, anchors in zip(queries, features.usual, features.anchors, strict=True):
            decoded = self.decode(query + self._feedback_embedding(previous), memory, caches)
            tokens.append(self.head(decoded, usual[None], anchors[None], features.lateness))
            previous = tokens[-1][..., MEDIAN].maximum(floor).clamp(-LIMIT, LIMIT)
        return self._in_units(torch.cat(tokens), window)

    def encode(self, features: Features) -> tuple[Tensor, Tensor]:
        """The encoder's memory (L, B, N, W), and the decoder's inputs that are known in advance (D, B, N, W)."""
        calendar = self.embed_calendar(features.calendar)
        x = torch.stack([embed(past) for embed, past in zip(self.embed_past, features.past, strict=True)])
        x = x + (self.position[:ENCODER_TOKENS] + calendar[0]) + self.embed_static(features.static)
        bias = segment_bias(features.present)
        for layer in self.encoder:
            x = layer(x, bias)
        memory = self.encoder_norm(x)
        queries = self.embed_ahead(features.ahead) + (self.position[ENCODER_TOKENS:] + calendar)
        return memory, queries + self.embed_newest(memory[-1])

    def decode(self, y: Tensor, memory: Tensor, caches: "list[LayerCache] | None" = None) -> Tensor:
        """D, B, N, W. With `caches`, `y` is the one token after those already decoded."""
        for depth, layer in enumerate(self.decoder):
            y = layer(y, memory, caches[depth] if caches else None)
        return self.decoder_norm(y)

    @torch.no_grad()
    def _silence_optional_inputs(self) -> None:
        """Their weights start at zero, so an input that training never showed has no effect when it appears."""
        for embed in self.embed_past:
            embed.get_parameter("weight")[:, inputs.width("past") - len(KNOWN) - len(DAY_FLAGS) :] = 0
        by_step = self.embed_ahead.weight.view(self.config.width, self.config.patch, -1)
        by_step[..., inputs.width("ahead") - len(KNOWN) :] = 0
        self.embed_calendar.weight[:, inputs.width("clock") :] = 0
        self.embed_static.weight[:, len(inputs.RATIO_STEPS) :] = 0

    def _feedback_embedding(self, previous: Tensor) -> Tensor:
        shown = previous.isfinite().float().mean(-1, keepdim=True)
        return self.embed_previous(torch.cat([previous.nan_to_num(), shown], -1))

    def _in_units(self, scaled: Tensor, window: Window) -> Tensor:
        steps = scaled.permute(1, 0, 3, 2, 4).flatten(1, 2)[:, : self.config.horizon]  # B, H, N, Q
        return steps * window.spread[:, None, :, None] + window.mean[:, None, :, None]


class EncoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.over_time, self.across_segments = MultiHeadAttention(config), MultiHeadAttention(config)
        self.feed_forward = FeedForward(config)
        self.around_time, self.around_segments, self.around_feed_forward = (Residual(config) for _ in range(3))

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = self.around_time(x, lambda h: self.over_time(h, h))
        # Only the newest token looks at the other segments of its tile.
        older, newest = x.split([ENCODER_TOKENS - 1, 1])
        newest = self.around_segments(newest[0].transpose(0, 1), lambda h: self.across_segments(h, h, bias=bias))
        return self.around_feed_forward(torch.cat([older, newest.transpose(0, 1)[None]]), self.feed_forward)


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.masked, self.cross = MultiHeadAttention(config), MultiHeadAttention(config)
        self.feed_forward = FeedForward(config)
        self.around_masked, self.around_cross, self.around_feed_forward = (Residual(config) for _ in range(3))

    def forward(self, y: Tensor, memory: Tensor, cache: "LayerCache | None") -> Tensor:
        decoded_cache, memory_cache = (cache.decoded, cache.memory) if cache else (None, None)
        source = None if memory_cache else memory  # only the first token projects the memory
        y = self.around_masked(y, lambda h: self.masked(h, h, causal=cache is None, cache=decoded_cache))
        y = self.around_cross(y, lambda h: self.cross(h, source, cache=memory_cache))
        return self.around_feed_forward(y, self.feed_forward)


class Residual(nn.Module):
    """A residual connection with layer norm: before the sublayer, or after the sum as in the paper."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(config.width), nn.Dropout(config.dropout)
        self.norm_first = config.norm_first

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        if self.norm_first:
            return x + self.dropout(sublayer(self.norm(x)))
        return self.norm(x + self.dropout(sublayer(x)))


KeyValues = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class LayerCache:
    decoded: KeyValues  # of the tokens decoded so far
    memory: KeyValues  # of the encoder's output


class MultiHeadAttention(nn.Module):
    """Attends along the first axis; every other axis but the last is batch."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        width = config.width
        self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))

    def forward(
        self,
        x: Tensor,
        source: Tensor | None,
        causal: bool = False,
        bias: Tensor | None = None,
        cache: KeyValues | None = None,
    ) -> Tensor:
        """`source` is added to `cache`, and may be None once the cache holds all of it."""
        pairs = [] if cache is None else cache
        if source is not None:
            pairs.append((self._by_head(self.key(source)), self._by_head(self.value(source))))
        keys, values = zip(*pairs, strict=True)
        k, v = pairs[0] if len(pairs) == 1 else (torch.cat(keys), torch.cat(values))
        return self.out(attend(self._by_head(self.query(x)), k, v, causal, bias).reshape(x.shape))

    def weights(self, x: Tensor, source: Tensor, bias: Tensor | None) -> Tensor:
        """Batch, heads, queries, keys: how `forward` would spread its attention."""
        q, k = (self._by_head(h).permute(1, 2, 0, 3) for h in (self.query(x), self.key(source)))
        return (q @ k.mT / math.sqrt(q.shape[-1]) + (0 if bias is None else bias)).softmax(-1)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), -1, self.heads, x.shape[-1] // self.heads)


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool, bias: Tensor | None) -> Tensor:
    """Scaled dot-product attention on (tokens, batch, heads, head width). `bias` is added to the scores."""
    if bias is None and len(q) * len(k) <= 25:
        # For a handful of tokens, plain products are twice as fast as the fused kernel.
        scores = (q[:, None] * k).sum(-1) / math.sqrt(q.shape[-1])  # queries, keys, batch, heads
        if causal:
            scores = scores + scores.new_full((len(q), len(k)), -math.inf).triu(1)[..., None, None]
        return (scores.softmax(1)[..., None] * v).sum(1)
    qs, ks, vs = (h.permute(1, 2, 0, 3).split(32_768) for h in (q, k, v))  # CUDA's batch limit is 65,535
    out = [F.scaled_dot_product_attention(q, k, v, bias, is_causal=causal) for q, k, v in zip(qs, ks, vs, strict=True)]
    return torch.cat(out).permute(2, 0, 1, 3)


def segment_bias(present: Tensor) -> Tensor:
    """B, 1, N, N: a segment attends to itself and to those that report.

    The others together weigh the same, whether they are a training group's few or a tile's many.
    """
    count = present.shape[1]
    bias = torch.where(present, -math.log(max(count / GROUP, 1)), -math.inf)[:, None, None].repeat(1, 1, count, 1)
    bias.diagonal(dim1=2, dim2=3).zero_()
    return bias


class FeedForward(nn.Sequential):
    def __init__(self, config: ModelConfig) -> None:
        wide = config.feed_forward
        super().__init__(nn.Linear(config.width, wide), nn.ReLU(), nn.Linear(wide, config.width))


class QuantileHead(nn.Module):
    """The median is the usual value plus a learned mix of anchors. Positive gaps keep the quantiles ordered."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.mix = nn.Linear(config.width, config.patch * inputs.width("anchors", config.own))
        self.shape = nn.Linear(config.width, config.patch * len(QUANTILES))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, y: Tensor, usual: Tensor, anchors: Tensor, lateness: Tensor) -> Tensor:
        with torch.autocast(y.device.type, enabled=False):
            mix = self.mix(y.float()).view(anchors.shape)
            below, shift, above = self.shape(y.float()).view(*usual.shape, -1).tensor_split([MEDIAN, MEDIAN + 1], -1)
        median = usual[..., None] + shift + (mix * anchors).sum(-1, keepdim=True)
        # Intervals start out wider where the readings are late; training sets how much.
        bias = 0.3 * lateness[..., None, None] - 2
        lower = median - F.softplus(below + bias).cumsum(-1).flip(-1)
        return torch.cat([lower, median, median + F.softplus(above + bias).cumsum(-1)], -1)


def positional_encoding(tokens: int, width: int) -> Tensor:
    """tokens, W: sines and cosines of the position at geometrically spaced wavelengths."""
    angle = torch.arange(tokens)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1)
