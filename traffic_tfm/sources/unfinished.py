"""Which files a feed may still be writing."""

import time
from collections.abc import Iterable
from pathlib import Path

from traffic_tfm.sources import files

QUIET_S = 1.0
CUT_OFF_QUIET_S = 120.0  # for text that ends inside a line; some programs never end the last one


def unfinished(paths: Iterable[Path]) -> set[Path]:
    """It waits a moment for files that were only just written, to see whether they grow."""
    recent = {path: stat for path in paths if abs(time.time() - (stat := path.stat()).st_mtime) < CUT_OFF_QUIET_S}
    if recent:
        time.sleep(min(max(max(stat.st_mtime for stat in recent.values()) + QUIET_S - time.time(), 0), QUIET_S))
    return {
        path
        for path, stat in recent.items()
        if path.stat().st_mtime_ns != stat.st_mtime_ns or _ends_inside_a_line(path)
    }


def _ends_inside_a_line(path: Path) -> bool:
    if path.suffix.lower() not in files.TEXT:  # other formats cannot be read while they are cut off
        return False
    with path.open("rb") as content:
        content.seek(max(path.stat().st_size - 2, 0))
        return not content.read().rstrip(b"\0").endswith((b"\n", b"\r"))
