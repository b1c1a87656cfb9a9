"""The files that a block of settings stands for."""

from fnmatch import fnmatch
from pathlib import Path

from traffic_tfm.config import Config, ObservationSource, Source
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.polling import saved_reply
from traffic_tfm.ingest.readings.layouts import fits


def source_files(
    root: Path, config: Config, source: Source, suffixes: set[str] = files.TABLES, may_be_empty: bool = False
) -> list[Path]:
    """A folder or glob leaves out a file that another source names, unless it holds this source's readings too."""
    others = {path for other in config.sources for path in other.paths} - set(source.paths)
    found = files.find_files(root, source.paths, suffixes, may_be_empty)
    found = [
        path for path in found if not any(path.name == name or fnmatch(path.name, name) for name in source.exclude)
    ]
    own = set(files.without_others(found, root, others, root))
    if isinstance(source, ObservationSource):
        own |= {
            path
            for path in files.without_others(found, root, set(), root)
            if path not in own and fits(path, source, config.step)
        }
    return [path for path in found if path in own] + saved_reply(root, source)
