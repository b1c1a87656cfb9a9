"""Files that a feed may still be writing."""

import hashlib
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from traffic_tfm.ingest.formats import files
from traffic_tfm.saving import replacing

QUIET_S = 1.0
PATIENCE_S = 120.0  # for text that ends inside a line, as some programs leave the last one, or that never stops growing


def unfinished(paths: Iterable[Path]) -> set[Path]:
    """It waits a moment for files that were only just written, to see whether they grow."""
    recent, found = {}, set()
    for path in paths:
        with suppress(OSError):  # reading the file will name the cause
            if abs(time.time() - (stat := path.stat()).st_mtime) < PATIENCE_S:
                recent[path] = stat
    if recent:
        time.sleep(min(max(max(stat.st_mtime for stat in recent.values()) + QUIET_S - time.time(), 0), QUIET_S))
    for path, stat in recent.items():
        with suppress(OSError):
            if path.stat().st_mtime_ns != stat.st_mtime_ns or _ends_inside_a_line(path):
                found.add(path)
    return found


def whole_lines_of_logs(waiting: set[Path], folder: Path) -> dict[Path, Path]:
    """A text file that is still unfinished after a while is a log. Gives a copy of each, up to its last whole line."""
    places = {folder / hashlib.sha256(bytes(path)).hexdigest()[:16]: path for path in waiting if _is_text(path)}
    for finished in set(folder.glob("*")) - set(places):
        shutil.rmtree(finished, ignore_errors=True)
    copies = {}
    for place, path in places.items():
        if not (first_seen := place / ".since").exists():
            place.mkdir(parents=True, exist_ok=True)
            first_seen.touch()
        elif time.time() - first_seen.stat().st_mtime > PATIENCE_S:
            content, copies[path] = path.read_bytes(), place / path.name
            with replacing(copies[path]) as part:
                part.write_bytes(content[: content.rfind(b"\n") + 1])
    return copies


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in files.TEXT | files.JSON_LINES


def _ends_inside_a_line(path: Path) -> bool:
    if path.suffix.lower() not in files.TEXT:  # other formats cannot be read while they are cut off
        return False
    with path.open("rb") as content:
        content.seek(max(path.stat().st_size - 2, 0))
        return not content.read().rstrip(b"\0").endswith((b"\n", b"\r"))
