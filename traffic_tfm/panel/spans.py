"""Train, validation and test spans, as steps of a panel."""

import math
from dataclasses import dataclass
from datetime import datetime

import torch

from traffic_tfm.errors import InputError
from traffic_tfm.panel.panel import Panel
from traffic_tfm.task import format_duration

TRAIN_SHARE, VALIDATION_SHARE = 0.75, 0.15
MIN_VALIDATION_STEPS = 6
RETRAINING_READINGS = 1000


@dataclass(frozen=True)
class Spans:
    """Ends are exclusive. Validation is cut at `stopping_end`: one part stops training, the other decides promotion."""

    start: int
    train_end: int
    stopping_end: int
    validation_end: int
    end: int

    def describe(self, panel: Panel) -> str:
        readings = panel.readings_per_step
        edges = (self.start, self.train_end, self.validation_end, self.end)
        return "\n".join(
            f"  {name:<10} {panel.time(a):%Y-%m-%d %H:%M} to {panel.time(b):%Y-%m-%d %H:%M} UTC, "
            f"{int(readings[a:b].sum()):,} readings"
            for name, a, b in zip(("train", "validation", "test"), edges, edges[1:], strict=False)
        )


def newest_ends(panel: Panel) -> tuple[datetime, datetime]:
    """The ends of training and validation for retraining.

    There is no test span and validation is short, so that the model learns from the latest days.
    """
    readings = panel.readings_per_step
    observed = readings.nonzero()[:, 0]
    readings_from_end = readings[observed].flip(0).cumsum(0)
    steps_for_a_decision = int((readings_from_end < RETRAINING_READINGS).sum())
    wanted = max(2 * panel.task.steps_per_day, 4 * panel.task.horizon, steps_for_a_decision)
    held_out = max(min(wanted, len(observed) // 4), 1)
    return panel.time(int(observed[-held_out])), panel.time(int(observed[-1]) + 1)


def cut_spans(
    panel: Panel,
    train_end: datetime | None = None,
    validation_end: datetime | None = None,
    earliest_ends: tuple[str, str] | None = None,
) -> Spans:
    """Ends that are not given are set by shares of the readings, so that outages do not empty a span.

    If neither is given, they are no earlier than `earliest_ends`, which are the champion's. A contest with the champion
    needs readings that it has not seen.
    """
    readings = panel.readings_per_step
    readings_before = torch.cat([readings.new_zeros(1), readings.cumsum(0)])
    observed = readings.nonzero()[:, 0]
    if not len(observed):
        raise InputError(
            f"No step of {format_duration(panel.task.step_s)} has all of its counts, so task {panel.task.name!r} has "
            "nothing to train on. Give the task the readings' own step, or check the project's `step`."
        )
    start, end = int(observed[0]), int(observed[-1]) + 1

    def step_at_share(first: int, stop: int, share: float) -> int:
        """The step by which `share` of the readings in [first, stop) have been made."""
        count = ((readings_before[stop] - readings_before[first]) * share).long()
        return int(torch.searchsorted(readings_before, readings_before[first] + count))

    def step_at(time: datetime) -> int:
        return min(max(panel.step_at(time), start), end)

    if train_end and validation_end and train_end >= validation_end:
        raise InputError("--train-end must be before --validation-end.")
    if validation_end:
        validation = step_at(validation_end)
    elif train_end:
        validation = step_at_share(step_at(train_end), end, VALIDATION_SHARE / (1 - TRAIN_SHARE))
    else:
        validation = step_at_share(start, end, TRAIN_SHARE + VALIDATION_SHARE)
    share = TRAIN_SHARE / (TRAIN_SHARE + VALIDATION_SHARE)
    train = step_at(train_end) if train_end else step_at_share(start, validation, share)
    if earliest_ends and not (train_end or validation_end):
        earliest_train, earliest_validation = (step_at(datetime.fromisoformat(time)) for time in earliest_ends)
        if readings[earliest_train:earliest_validation].count_nonzero() >= MIN_VALIDATION_STEPS:
            train, validation = max(train, earliest_train), max(validation, earliest_validation)

    task = panel.task
    needed = task.steps_per_day + task.horizon
    in_training = int(readings[:train].count_nonzero())
    in_validation = int(readings[train:validation].count_nonzero())
    if in_training < needed or in_validation < MIN_VALIDATION_STEPS:
        days = math.ceil(needed / TRAIN_SHARE / task.steps_per_day)
        raise InputError(
            f"Too little history for task {task.name!r}: the training span has {in_training} steps with readings "
            f"and validation {in_validation}. They need {needed} (a day and one horizon of "
            f"{format_duration(task.horizon_s)}) and {MIN_VALIDATION_STEPS}, which takes {days} days of readings; "
            f"five weeks or more work best. Readings run from {panel.time(start):%Y-%m-%d %H:%M} to "
            f"{panel.time(end):%Y-%m-%d %H:%M} UTC. Ingest more, shorten the horizon, or move --train-end "
            "and --validation-end."
        )
    stopping = min(max(step_at_share(train, validation, 0.5), train + 1), validation - 1)
    return Spans(start, train, stopping, validation, end)
