"""The saved state of a training run, from which the same request goes on after an interruption."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from traffic_tfm.errors import InputError, StoppedError
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.saving import replacing
from traffic_tfm.task import DAY_S

RESUME_WITHIN_S = 7 * DAY_S


@dataclass(frozen=True)
class Checkpoints:
    """The state of one training request. It is kept until the model is registered."""

    folder: Path

    def spans_to_resume(self, panel: Panel) -> tuple[datetime, datetime] | None:
        """The interrupted run's ends of training and validation, if it is recent and its readings are unchanged."""
        note = self.folder / "run.json"
        if any(time.time() - state.stat().st_mtime < RESUME_WITHIN_S for state in self.folder.glob("*.ckpt")):
            digest, *ends = json.loads(note.read_text())
            train_end, validation_end = map(datetime.fromisoformat, ends)
            if panel.digest(panel.step_at(train_end)) == digest:
                return train_end, validation_end
        return None

    def begin(self, panel: Panel, spans: Spans) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        ends = [panel.time(step).isoformat() for step in (spans.train_end, spans.validation_end)]
        with replacing(self.folder / "run.json") as part:
            part.write_text(json.dumps([panel.digest(spans.train_end), *ends]))


@contextmanager
def checkpoints(folder: Path) -> Iterator[Checkpoints]:
    try:
        with FileLock(folder.with_suffix(".lock"), blocking=False):
            yield Checkpoints(folder)
            shutil.rmtree(folder)
    except Timeout:
        raise InputError(
            "The same training is already running. Wait for it, or give this one another --seed."
        ) from None
    except StoppedError as error:
        raise StoppedError(f"{error} Repeat the command to resume.") from None
