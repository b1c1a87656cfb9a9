"""Commands and servers as processes of their own, for timing."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import httpx

COMMAND = str(Path(sys.executable).with_name("traffic-tfm"))

T = TypeVar("T")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float | None = None
    said: tuple[tuple[float, str], ...] = ()  # the lines of standard error, with when they came

    def __str__(self) -> str:
        time = f"{self.seconds:.1f} s" if self.seconds >= 1 else f"{1000 * self.seconds:.0f} ms"
        return f"{time}, {self.peak_gb:.1f} GB" if self.peak_gb and self.peak_gb >= 0.05 else time


def measure(command: list[str], folder: Path) -> Cost:
    """The whole process, start-up included. GNU time starts it, so that its peak memory does not include ours."""
    began, timed = time.perf_counter(), ["/usr/bin/time", "--format=%M", *command]
    with subprocess.Popen(timed, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        *said, (seconds, peak_kb) = [(time.perf_counter() - began, line) for line in process.stderr]
    if process.returncode:
        sys.exit(f"{command} failed:\n" + "".join(line for _, line in said))
    return Cost(seconds, int(peak_kb) * 1024 / 1e9, tuple(said))


def memory_gb(kind: str, pid: int | str = "self") -> float:
    """`kind` is VmRSS for now, or VmHWM for the peak."""
    return int(re.findall(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e9


def apart(work: Callable[..., T], *arguments: object) -> T:
    """In a fresh process, which starts with nothing loaded and leaves no memory in use."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@contextmanager
def listening(command: list[str | Path], **variables: str) -> Iterator[tuple[str, int]]:
    """Starts a server on a free port, and yields its address and process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, "--port", str(port)], env=os.environ | variables) as server:
        try:
            while server.poll() is None:
                time.sleep(0.1)
                with suppress(httpx.ConnectError):
                    httpx.get(f"{address}/healthz", timeout=60)
                    break
            yield address, server.pid
        finally:
            server.terminate()
