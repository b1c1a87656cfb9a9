"""From a history to fitted weights: the part of training that `Forecaster` and `Project` share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pandas as pd

from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.progress import bar, say
from traffic_tfm.training.fitted import Check, Fitted, describe_check
from traffic_tfm.training.options import FitOptions

H = TypeVar("H", bound=History)


def without_later_segments(history: H, panel: Panel, spans: Spans) -> tuple[H, Panel]:
    """Leaves out the segments that first appear in the test span, and says what is trained on."""
    known = history.known_before(pd.Timestamp(panel.time(spans.validation_end)))
    say(f"Training {history.task.name} on {len(known.segment_ids):,} segments\n{spans.describe(panel)}")
    return known, panel if known is history else load_panel(known)


def fit_with_progress(
    panel: Panel,
    spans: Spans,
    options: FitOptions,
    start: Fitted | None = None,
    checkpoint: Path | None = None,
    on_check: Callable[[Check], None] = lambda _: None,
) -> Fitted:
    from traffic_tfm.training.fit import fit  # Lightning is slow to import, and only training needs it

    done_at_last_check = 1.0

    def on_progress(done: float, check: Check | None) -> None:
        nonlocal done_at_last_check
        show_progress(done)
        if check:
            say(describe_check(done, check))
            on_check(check)
            done_at_last_check = done

    with bar("Training") as show_progress:
        fitted = fit(panel, spans, options, on_progress, start, checkpoint)
    if done_at_last_check < 1:
        say("  Stopped early: the last checks were clearly worse than the best, whose weights are kept.")
    return fitted
