"""Lists the files that a block of settings stands for."""

from fnmatch import fnmatch
from pathlib import Path

from traffic_tfm.config import Config, ObservationSource, Source
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.polling import saved_reply
from traffic_tfm.ingest.readings.layouts import fits


def source_files(
    root: Path, config: Config, source: Source, suffixes: set[str] = files.TABLES, may_be_empty: bool = False
) -> list[Path]:
    """Returns the source's files, and then the last reply of its URL.

    A folder or glob leaves out a file that another source names, unless it holds this source's readings too.
    """
    paths = files.find_files(root, source.paths, suffixes, may_be_empty)
    paths = [
        path for path in paths if not any(path.name == name or fnmatch(path.name, name) for name in source.exclude)
    ]
    other_patterns = {pattern for other in config.sources for pattern in other.paths} - set(source.paths)
    kept = set(files.without_others(paths, root, other_patterns, root))
    if isinstance(source, ObservationSource):
        named_by_others = set(files.without_others(paths, root, set(), root)) - kept
        kept |= {path for path in named_by_others if fits(path, source, config.step)}
    return [path for path in paths if path in kept] + saved_reply(root, source)
