"""Recognises the files that a feed may still be writing."""

import hashlib
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import files
from traffic_tfm.saving import replacing

QUIET_S = 1.0
PATIENCE_S = 120.0  # some programs never end the last line, and a log never stops growing


def still_being_written(paths: Iterable[Path], project: Path, findings: Findings) -> set[Path]:
    """Returns, and notes, the files that grow or end inside a line. It may sleep for a second to see them grow."""
    recent = {}
    for path in paths:
        with suppress(OSError):  # reading the file will name the cause
            stat = path.stat()
            if abs(time.time() - stat.st_mtime) < PATIENCE_S and not path.is_relative_to(project / "cache"):
                recent[path] = stat
    if recent:
        age_s = time.time() - max(stat.st_mtime for stat in recent.values())
        time.sleep(min(max(QUIET_S - age_s, 0), QUIET_S))
    waiting = set()
    for path, stat in recent.items():
        with suppress(OSError):
            if path.stat().st_mtime_ns != stat.st_mtime_ns or _ends_inside_a_line(path):
                waiting.add(path)
                findings.note(f"{path} is growing or ends inside a line, so it waits for up to two minutes.")
    return waiting


def whole_lines_of_logs(waiting: set[Path], cache: Path) -> dict[Path, Path]:
    """Copies each log up to its last whole line, and returns the copies by original.

    A log is a text file that has been waiting for longer than PATIENCE_S.
    """
    texts = [path for path in waiting if path.suffix.lower() in files.TEXT | files.JSON_LINES]
    folders = {path: cache / hashlib.sha256(bytes(path)).hexdigest()[:16] for path in texts}
    for finished in set(cache.glob("*")) - set(folders.values()):
        shutil.rmtree(finished, ignore_errors=True)
    copies = {}
    for path, folder in folders.items():
        first_seen = folder / ".since"
        if not first_seen.exists():
            folder.mkdir(parents=True, exist_ok=True)
            first_seen.touch()
        elif time.time() - first_seen.stat().st_mtime > PATIENCE_S:
            content = path.read_bytes()
            copies[path] = folder / path.name
            with replacing(copies[path]) as part:
                part.write_bytes(content[: content.rfind(b"\n") + 1])
    return copies


def _ends_inside_a_line(path: Path) -> bool:
    if path.suffix.lower() not in files.TEXT:  # other formats cannot be read while they are cut off
        return False
    with path.open("rb") as content:
        content.seek(max(path.stat().st_size - 2, 0))
        return not content.read().rstrip(b"\0").endswith((b"\n", b"\r"))
