"""Keeps what serves in step with MLflow's `champion` alias, and moves the alias by hand."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from traffic_tfm.errors import InputError, NoModelError, TrafficError
from traffic_tfm.progress import say
from traffic_tfm.task import Task
from traffic_tfm.tracking.location import model_name
from traffic_tfm.workspace import BASELINE, Workspace, copy_name

WATCH_EVERY_S = 5.0
RETRY_AFTER_S = 60.0


def follow_registry(workspace: Workspace, task: Task) -> bool:
    """Takes up an alias that was moved in MLflow. While MLflow is down this is False, and the local copy serves."""
    version, _, run_id = (workspace.serving(task) or "").partition("-")
    if workspace.mlflow.champion_is(model_name(workspace.config.mlflow.experiment, task.name), version, run_id):
        return True
    try:
        # Without a champion for the task as it now is, using the task says so.
        with workspace.switching(task).acquire(timeout=0), suppress(NoModelError):
            _take_up_champion(workspace, task)
    except Timeout:
        pass  # whoever holds the lock is settling it
    except (TrafficError, OSError) as error:
        say(f"{error} What serves is unchanged.")
        return False
    return True


@contextmanager
def watching_registry(workspace: Workspace) -> Iterator[None]:
    """Follows the alias from a thread of its own, so that a slow MLflow holds nothing up."""
    stopped = threading.Event()

    def watch() -> None:
        pause = 0.0
        while not stopped.wait(pause):
            try:
                answered = min(follow_registry(workspace, task) for task in workspace.config.select_tasks())
            except Exception:  # the thread must outlive any one failure
                say(traceback.format_exc())
                answered = False
            pause = WATCH_EVERY_S if answered else RETRY_AFTER_S

    threading.Thread(target=watch, name="registry", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _take_up_champion(workspace: Workspace, task: Task) -> None:
    tracker = workspace.tracker
    champion, before = tracker.version(task.name, "champion"), workspace.serving(task)
    if (name := copy_name(champion.version, champion.run_id)) != before:
        workspace.model(task, name)
        if before and tracker.last_moved_to(task.name) != str(champion.version):  # by no command, on any machine
            note_predecessor(workspace, task, str(champion.version))
            tracker.tag_version(task.name, champion.version, "override", f"alias moved in MLflow, from {before}")
            tracker.note_move(task.name, str(champion.version))
        workspace.serve(task, name)
        say(f"Version {champion.version} is the champion of {task.name} in MLflow, and now serves.")


def note_predecessor(workspace: Workspace, task: Task, version: str) -> None:
    """Called before `version` starts to serve, so that `rollback` finds the way back."""
    before = (workspace.serving(task) or BASELINE).partition("-")[0]
    if before != version:
        workspace.tracker.tag_version(task.name, version, "replaced", before)


def promote(workspace: Workspace, task: Task, which: str, rolling_back: bool = False) -> str:
    """Moves the alias without a contest, and logs that as an override."""
    tracker, how = workspace.tracker, "rolled back" if rolling_back else "promoted"
    with workspace.switching(task):
        registered, before = tracker.version(task.name, which), workspace.serving(task)
        version, name = str(registered.version), copy_name(registered.version, registered.run_id)
        workspace.model(task, name)
        tracker.move_champion(task.name, version, "moved by hand")
        tracker.tag_version(task.name, version, "override", f"{how} by hand, from {before}")
        if not rolling_back:
            note_predecessor(workspace, task, version)
        workspace.serve(task, name)
    return version


def rollback(workspace: Workspace, task: Task) -> str:
    """Back to the champion that the present one replaced. Repeated, it goes further back."""
    follow_registry(workspace, task)
    champion = workspace.tracker.version(task.name, "champion")
    if not (before := champion.tags.get("replaced", "")).isdigit():
        raise InputError(
            f"Version {champion.version} is the first champion of {task.name}, so there is none to go back to. "
            "Choose a version with `traffic-tfm promote`."
        )
    return promote(workspace, task, before, rolling_back=True)
