"""Writing files so that a failure leaves the old one whole, and says why."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from traffic_tfm.errors import InputError, UnavailableError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A full disk is the machine's failure, and any other refusal the user's."""
    try:
        yield
    except OSError as error:
        kind = UnavailableError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else InputError
        raise kind(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` only once it is whole."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            yield Path(scratch, path.name)
            Path(scratch, path.name).replace(path)


def full_path(path: Path) -> Path:
    """Absolute, and with links followed."""
    return path.expanduser().resolve()
