"""Which model serves a task. Nothing else reads or changes that.

MLflow's `champion` alias decides. The file `serving` mirrors it, and names the local copy that forecasts use. Until a
model has won a contest, and while the champion's files are lost, the better baseline serves.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from traffic_tfm.config import Config
from traffic_tfm.errors import (
    DamagedModelError,
    InputError,
    NoModelError,
    NotFoundError,
    TrafficError,
    UnavailableError,
)
from traffic_tfm.progress import say
from traffic_tfm.saving import replacing
from traffic_tfm.task import Task
from traffic_tfm.tracking.copies import BASELINE, ModelCopies, copy_name, version_and_run
from traffic_tfm.tracking.location import CHAMPION, Location

if TYPE_CHECKING:
    from traffic_tfm.evaluation.validation import Verdict
    from traffic_tfm.forecasting.model import Model
    from traffic_tfm.tracking.tracker import Tracker

RETRY_CHAMPION_S = 60  # while a baseline stands in for one whose files are damaged


class Serving:
    def __init__(
        self, folder: Path, task: Task, config: Config, mlflow: Location, tracker: Callable[[], "Tracker"]
    ) -> None:
        """`tracker` is called only where MLflow is needed, since that takes seconds to import."""
        self.folder, self._task, self._config = folder, task, config
        self._mlflow, self._tracker = mlflow, tracker
        self.copies = ModelCopies(folder, task, config.unit(task.measure), lambda *run: tracker().download(*run))
        self._pointer, self._trained_settings = folder / "serving", folder / "settings.json"
        self._loading = threading.Lock()
        self._model: Model | None = None
        self._loaded_since_ns = -1
        self._stand_in_loaded_s = math.inf

    def switching(self) -> FileLock:
        """The lock for registering a version, and for the moment in which the alias and the file may disagree."""
        return FileLock(self.folder / ".lock")

    def name(self) -> str | None:
        """Of the copy that serves. None before any training."""
        return self._pointer.read_text().strip() if self._pointer.exists() else None

    def since_ns(self) -> int:
        """When what serves last changed. A baseline that is calibrated anew counts as a change."""
        return self._pointer.stat().st_mtime_ns if self._pointer.exists() else 0

    def card(self) -> dict[str, Any]:
        """The description of what serves, read without torch. It is empty where no model fits the task."""
        return self.copies.card(str(self.name()))

    def settings_changed(self) -> bool:
        """Since the last training on this machine, in a way that a model would notice."""
        return self._trained_settings.exists() and self._trained_settings.read_text() != self._config.model_inputs()

    def model(self) -> "Model":
        """The same object comes back until what serves has changed."""
        with self._loading:
            since_ns = self.since_ns()
            is_retry_due = time.monotonic() - self._stand_in_loaded_s > RETRY_CHAMPION_S
            if not self._model or since_ns != self._loaded_since_ns or is_retry_due:
                self._model = self._load()
                self._loaded_since_ns = since_ns
            return self._model

    def local(self, version: str) -> "Model":
        """The model of that version, without asking MLflow. Where there is no copy of it, the one that serves."""
        serving = self.model()
        copies = [copy.name for copy in self.copies.registered() if version_and_run(copy.name)[0] == version]
        if version == serving.version or (version.isdigit() and not copies):
            return serving
        return self.copies.load(copies[-1]) if copies else serving.as_baseline(version)

    def champion(self) -> "Model | None":
        """None while a baseline serves, and where the task has changed so that the old champion cannot forecast it."""
        try:
            model = self.model()
        except NoModelError:
            return None
        return model if model.network else None

    def earliest_ends(self) -> tuple[str, str] | None:
        """The ends of the champion's training and validation, which a challenger's must reach."""
        card = self.card()
        return (card["lineage"]["train_end"], card["lineage"]["validation_end"]) if card.get("network") else None

    def registered(self, which: str) -> "tuple[Model, str]":
        """`latest`, `champion`, a version or a run's name, with the id of the run that trained it.

        Where MLflow's data was deleted, the local copies still answer.
        """
        try:
            found = self._tracker().version(self._task.name, which)
            name = copy_name(found.version, found.run_id)
        except (NoModelError, NotFoundError):
            local = {version_and_run(copy.name)[0]: copy.name for copy in self.copies.registered()}
            if local:
                local |= {"latest": local[max(local, key=int)], CHAMPION: self.name() or BASELINE}
            name = local.get(which, BASELINE)
            if name == BASELINE:
                raise
        return self.copies.load(name), version_and_run(name)[1]

    def follow_registry(self) -> bool:
        """Takes up an alias that was moved in MLflow. While MLflow is down this is False, and the local copy serves."""
        if self._mlflow.champion_is(self._task.name, *version_and_run(self.name() or "")):
            return True
        try:
            # A task without a fitting champion reports that when it is used.
            with self.switching().acquire(timeout=0), suppress(NoModelError):
                self._take_up_champion()
        except Timeout:
            pass  # whoever holds the lock is settling it
        except (TrafficError, OSError) as error:
            say(f"{error} What serves is unchanged.")
            return False
        return True

    def challenge(
        self, model: "Model", run_id: str, contest: "Callable[[Model | None], Verdict]", baseline: "Callable[[], Model]"
    ) -> "Verdict":
        """A registered model serves if it wins `contest`, which is given the champion."""
        self.follow_registry()
        with self.switching():
            champion = self.champion()
            verdict = contest(champion)
            if verdict.promoted or not champion:
                baseline().save(self.folder / BASELINE)
            if verdict.promoted:
                line = [*self._tracker().champions(self._task.name), model.version]
                self._tracker().move_champion(self._task.name, line, verdict.reason)
                self._serve(copy_name(model.version, run_id))
            elif not champion:
                self._serve(BASELINE)
        with replacing(self._trained_settings) as part:
            part.write_text(self._config.model_inputs())
        return verdict

    def promote(self, which: str) -> str:
        """Moves the alias without a contest, and logs that as an override."""
        with self.switching():
            version = str(self._tracker().version(self._task.name, which).version)
            return self._override([*self._tracker().champions(self._task.name), version], "promoted")

    def rollback(self) -> str:
        """Goes back to the champion that the present one replaced. Repeated, it goes further back."""
        self.follow_registry()
        with self.switching():
            present = self._tracker().version(self._task.name, CHAMPION).version
            earlier = self._tracker().champions(self._task.name)[:-1]
            if not earlier:
                raise InputError(
                    f"Version {present} is the first champion of {self._task.name}, so there is none to go back to. "
                    "Choose a version with `traffic-tfm promote`."
                )
            return self._override(earlier, "rolled back")

    def _load(self) -> "Model":
        name = self.name() or BASELINE
        try:
            model = self.copies.load(name)
        except (DamagedModelError, UnavailableError) as error:
            if name == BASELINE or not self.copies.card(BASELINE):
                raise
            say(f"{error} A baseline serves meanwhile.")
            self._stand_in_loaded_s = time.monotonic()
            return self.copies.load(BASELINE)
        self._stand_in_loaded_s = math.inf
        return model

    def _take_up_champion(self) -> None:
        tracker, task = self._tracker(), self._task.name
        champion, before = tracker.version(task, CHAMPION), self.name()
        version, name = str(champion.version), copy_name(champion.version, champion.run_id)
        if name == before:
            return
        self.copies.load(name)
        line = tracker.noted_champions(task)
        if before and line[-1:] != [version]:  # no command moved it, on any machine
            tracker.tag_version(task, version, "override", f"alias moved in MLflow, from {before}")
            tracker.note_champions(task, [*line, version])
        self._serve(name)
        say(f"Version {version} is the champion of {task} in MLflow, and now serves.")

    def _override(self, line: list[str], how: str) -> str:
        tracker, task, version = self._tracker(), self._task.name, line[-1]
        name = copy_name(version, tracker.version(task, version).run_id)
        self.copies.load(name)  # fails before the alias moves, not after
        tracker.move_champion(task, line, "moved by hand")
        tracker.tag_version(task, version, "override", f"{how} by hand, from {self.name()}")
        self._serve(name)
        return version

    def _serve(self, name: str) -> None:
        self.copies.load(name)  # fails before the switch, not after
        with replacing(self._pointer) as part:
            part.write_text(name)
