"""What a training span shows of the user's own inputs."""

import torch
from torch import Tensor

from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.panel.windows import input_of, is_of_events


def shown_values(panel: Panel, spans: Spans) -> dict[str, Tensor]:
    """By channel: its values in the training span. An input that never varied teaches nothing, and is left out."""
    shown = {name: channel.within(spans.start, spans.train_end)[:, 0] for name, channel in sorted(panel.own.items())}
    return {
        name: values
        for name, values in shown.items()
        if len(values) and (values.max() > 0 if is_of_events(name) else values.max() > values.min())
    }


def centres_and_scales(panel: Panel, spans: Spans) -> dict[str, list[float]]:
    """By channel. Events are scaled by the largest, and columns by their mean and spread."""
    return {
        name: [0.0, float(values.max())] if is_of_events(name) else [float(values.mean()), float(values.std())]
        for name, values in shown_values(panel, spans).items()
    }


def event_cells(panel: Panel, spans: Spans) -> list[tuple[Tensor, Tensor]]:
    """For each kind of event, the steps and the tiles that it reaches in the training span.

    The tile is -1 where the event reaches every one.
    """
    tile_of_series = torch.full((len(panel.segment_ids) + 1,), -1)  # the last is for series -1
    tile_of_series[panel.tiles[panel.core]] = panel.core.nonzero()[:, 0]
    cells: dict[str, list[Tensor]] = {}
    for name in filter(is_of_events, shown_values(panel, spans)):
        series, steps = panel.own[name].cells()
        is_inside = (steps > spans.start) & (steps < spans.train_end)
        cells.setdefault(input_of(name), []).append(torch.stack([steps, tile_of_series[series]])[:, is_inside])
    joined = [torch.cat(parts, 1) for parts in cells.values()]
    return [(steps, tiles) for steps, tiles in joined if len(steps)]
