"""Trains on exported sequences, where only torch and Lightning are installed. It also runs under torchrun or SLURM."""

import argparse
import hashlib
import sys
from datetime import datetime
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from traffic_tfm.errors import InputError, StoppedError, TrafficError
from traffic_tfm.model.config import SIZES
from traffic_tfm.model.inputs import input_names
from traffic_tfm.panel.spans import cut_spans
from traffic_tfm.task import parse_duration
from traffic_tfm.training.fit import fit
from traffic_tfm.training.fitted import Check, Lineage, describe_check, starting_from
from traffic_tfm.training.options import FRACTIONS, RANGES, FitOptions
from traffic_tfm.training.portable import load_sequences, load_start, save_results


def moment(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    if not time.tzinfo:
        raise InputError(f"{text!r} needs a UTC offset, such as 2025-03-31T00:00+02:00.")
    return time


@rank_zero_only
def say(message: str) -> None:
    print(message, file=sys.stderr)


def show(progress: float, check: Check | None) -> None:
    if check:
        say(describe_check(progress, check))


def train(given: argparse.Namespace) -> None:
    given.out.parent.mkdir(parents=True, exist_ok=True)
    options = FitOptions(
        given.max_time, given.max_steps, size=given.size, **{name: getattr(given, name) for name in RANGES}
    )
    results = []
    for panel, sequence, earliest_ends in load_sequences(given.sequences):
        spans = cut_spans(panel, given.train_end, given.validation_end, earliest_ends)
        lineage = Lineage.of(panel, spans, sequence)
        start, task_options = None, options
        if given.init_from:
            start, earlier = load_start(given.init_from, panel.task)
            lineage, task_options = starting_from(earlier, lineage, options)
        if not given.quiet:
            say(f"Task {panel.task.name}\n{spans.describe(panel)}")
        checkpoint = None
        if given.checkpoints:  # only the same request on the same readings may resume
            readings = panel.digest(spans.train_end)
            request = panel.task, task_options, start and start.curve, lineage.stopping_end, readings, input_names()
            checkpoint = given.checkpoints / f"{hashlib.sha256(repr(request).encode()).hexdigest()[:32]}.ckpt"
        results.append((fit(panel, spans, task_options, show, start, checkpoint), lineage))
        rank_zero_only(save_results)(given.out, results)
    if not given.quiet:
        say(f"Wrote {given.out}. Bring it back with `traffic-tfm register {given.out.name}`.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m traffic_tfm.training", description=__doc__)
    parser.add_argument("sequences", type=Path, help="from `traffic-tfm export sequences`")
    parser.add_argument("--out", type=Path, required=True, help="the file for `traffic-tfm register`")
    parser.add_argument("--max-time", type=parse_duration, help="for each task, such as 5min")
    parser.add_argument("--max-steps", type=int, help="with a seed, reproduces a run")
    parser.add_argument("--train-end", type=moment, help="exclusive, with a UTC offset")
    parser.add_argument("--validation-end", type=moment, help="exclusive, with a UTC offset")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", choices=SIZES, help="by default small on a CPU and base on a GPU")
    for name in ("learning_rate", "width", "layers", "decoder_layers", "heads", "dropout"):
        kind = float if name in FRACTIONS else int
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help="by default, --size decides")
    parser.add_argument("--devices", type=int, default=1, help="GPUs on each machine, or processes without one")
    parser.add_argument("--nodes", type=int, default=1, help="machines")
    parser.add_argument("--init-from", type=Path, help="an earlier --out file, to start from its weights")
    parser.add_argument("--checkpoints", type=Path, help="a folder that all machines share; a repeat resumes")
    parser.add_argument("--quiet", action="store_true", help="print the validation checks only")
    try:
        train(parser.parse_args())
    except TrafficError as error:
        parser.exit(1 if isinstance(error, StoppedError) else 2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
