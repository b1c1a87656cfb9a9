"""Training on several devices, in processes of its own: DDP reruns its script, which must not be the caller's."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from traffic_tfm.errors import InputError, StoppedError
from traffic_tfm.panel.panel import Panel
from traffic_tfm.training.fitted import Fitted, Lineage
from traffic_tfm.training.options import RANGES, FitOptions
from traffic_tfm.training.portable import Sequences, load_results, save_results, save_sequences

STOP_WITHIN_S = 20


def fit_on_devices(
    panel: Panel, lineage: Lineage, options: FitOptions, start: tuple[Fitted, Lineage] | None, checkpoints: Path
) -> Fitted:
    with TemporaryDirectory() as scratch:
        sequences, results, first = (Path(scratch, name) for name in ("sequences.pt", "results.pt", "start.pt"))
        save_sequences(sequences, [Sequences(panel, lineage.data_sequence)])
        if start:
            save_results(first, [start])
        given = {
            "out": results,
            "max-time": options.max_time_s and f"{options.max_time_s}s",
            "max-steps": options.max_steps,
            "train-end": lineage.train_end,
            "validation-end": lineage.validation_end,
            "size": options.size,
            "init-from": start and first,
            "checkpoints": checkpoints,
        }
        given |= {name.replace("_", "-"): getattr(options, name) for name in RANGES}
        arguments = [f"--{name}={value}" for name, value in given.items() if value is not None]
        status = _run([sys.executable, "-m", "traffic_tfm.training", str(sequences), "--quiet", *arguments], scratch)
        if status:
            raise (InputError if status == 2 else StoppedError)("Training on several devices ended early; see above.")
        return load_results(results)[0][0]


def _run(command: list[str], folder: str) -> int:
    """Returns the command's exit status. A request to stop is passed on to it, so that the run saves its state."""
    # With SLURM's variables, Lightning would leave it to SLURM to start the other processes.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    if sys.platform == "win32":
        # Windows has no signals to pass on. Ctrl+C reaches every process, and a repeat resumes from the last check.
        return subprocess.call(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL)

    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, process_group=0) as process:

        def kill_all() -> None:
            # macOS raises PermissionError for a group whose processes have all ended but are not yet collected.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

        # If a device hangs, the run is killed, and a repeat resumes from the last check.
        delayed_kill = threading.Timer(STOP_WITHIN_S, kill_all)

        def ask_to_stop(*_: object) -> None:
            process.terminate()
            if not delayed_kill.ident:
                delayed_kill.start()

        earlier_handlers = {}
        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            for request in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(request) != signal.SIG_IGN:  # as SIGHUP is under nohup
                    earlier_handlers[request] = signal.signal(request, ask_to_stop)
        try:
            return process.wait()
        finally:
            delayed_kill.cancel()
            kill_all()
            for request, handler in earlier_handlers.items():
                signal.signal(request, handler)
