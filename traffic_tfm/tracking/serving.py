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
from traffic_tfm.workspace import Workspace, copy_name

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
                answered = False not in [follow_registry(workspace, task) for task in workspace.config.select_tasks()]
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
        line, version = tracker.noted_champions(task.name), str(champion.version)
        if before and line[-1:] != [version]:  # moved by no command, on any machine
            tracker.tag_version(task.name, version, "override", f"alias moved in MLflow, from {before}")
            tracker.note_champions(task.name, [*line, version])
        workspace.serve(task, name)
        say(f"Version {version} is the champion of {task.name} in MLflow, and now serves.")


def promote(workspace: Workspace, task: Task, which: str) -> str:
    """Moves the alias without a contest, and logs that as an override."""
    with workspace.switching(task):
        version = str(workspace.tracker.version(task.name, which).version)
        return _override(workspace, task, [*workspace.tracker.champions(task.name), version], "promoted")


def rollback(workspace: Workspace, task: Task) -> str:
    """Back to the champion that the present one replaced. Repeated, it goes further back."""
    follow_registry(workspace, task)
    with workspace.switching(task):
        present = workspace.tracker.version(task.name, "champion").version
        if not (earlier := workspace.tracker.champions(task.name)[:-1]):
            raise InputError(
                f"Version {present} is the first champion of {task.name}, so there is none to go back to. "
                "Choose a version with `traffic-tfm promote`."
            )
        return _override(workspace, task, earlier, "rolled back")


def _override(workspace: Workspace, task: Task, line: list[str], how: str) -> str:
    tracker, version = workspace.tracker, line[-1]
    name = copy_name(version, tracker.version(task.name, version).run_id)
    workspace.model(task, name)  # fails before the move, not after it
    tracker.move_champion(task.name, line, "moved by hand")
    tracker.tag_version(task.name, version, "override", f"{how} by hand, from {workspace.serving(task)}")
    workspace.serve(task, name)
    return version
