"""Writing files so that a failure leaves the old one whole, and says why."""

import errno
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from traffic_tfm.errors import InputError, UnavailableError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
WAIT_FOR_READERS_S = 2


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a full or read-only disk as the machine's failure, and any other refusal as the user's to correct."""
    try:
        yield
    except OSError as error:
        kind = UnavailableError if error.errno in NO_ROOM + READ_ONLY else InputError
        raise kind(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` when the block ends without an error.

    The file must be closed by then. It has its final name from the start, in a hidden folder beside `path`,
    because some writers take a format or a layer's name from it.
    """
    # On Windows, a file from a TemporaryDirectory stays readable by its owner alone, even after it is moved out.
    scratch = path.parent / f".{secrets.token_hex(6)}"
    with writing(path):
        scratch.mkdir(parents=True)
        try:
            yield scratch / path.name
            _move_over(scratch / path.name, path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _move_over(new: Path, old: Path) -> None:
    """Windows refuses to replace a file that is open, so a reader or a virus scanner gets a moment to finish."""
    deadline = time.monotonic() + WAIT_FOR_READERS_S
    while True:
        try:
            new.replace(old)
            return
        except PermissionError:
            if sys.platform != "win32":
                raise
            if time.monotonic() > deadline:
                raise InputError(f"Cannot write {old}. It is read-only, or open in another program.") from None
        time.sleep(0.05)


def full_path(folder: Path) -> Path:
    r"""Returns the absolute path of a project folder, with links followed.

    MLflow refuses a Windows network path such as \\server\share\roads. A folder on a mapped drive therefore keeps
    its drive letter, and a folder that is named by its network path is an InputError.
    """
    folder = folder.expanduser()
    for candidate in (folder.resolve(), Path(os.path.abspath(folder))):
        if not candidate.drive.startswith("\\\\"):
            return candidate
    raise InputError(
        f"MLflow cannot keep its files at the network path {candidate}. "
        f'Give the share a drive letter, as in `net use T: "{candidate.drive}"`, and open the project from that drive.'
    )
