"""The files of a store as plain files, on a disk or on S3."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import FileInfo, FileSelector, FileType, LocalFileSystem, PyFileSystem, SubTreeFileSystem, copy_files


class Folder:
    """Paths are relative to `uri`, with forward slashes. S3 is reached as Delta reaches it, with the same keys."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._is_local = not uri.startswith("s3://")
        if self._is_local:
            self._files = SubTreeFileSystem(uri, LocalFileSystem())
        else:
            self._files = PyFileSystem(DeltaStorageHandler(uri))

    def folders(self) -> list[str]:
        return sorted(entry.base_name for entry in self._entries("", False) if entry.type == FileType.Directory)

    def names(self, inside: str) -> list[str]:
        """The names of the files in a subfolder. A missing subfolder has none."""
        return sorted(entry.base_name for entry in self._entries(inside, False) if entry.is_file)

    def all_paths(self) -> list[str]:
        return sorted(entry.path for entry in self._entries("", True) if entry.is_file)

    def has(self, path: str) -> bool:
        return bool(self._files.get_file_info(path).is_file)

    def read(self, path: str) -> bytes:
        if self._is_local:
            return Path(self.uri, path).read_bytes()
        with self._files.open_input_file(path) as file:
            return bytes(file.read())

    def write(self, path: str, content: bytes) -> None:
        with self.creating(path) as file:
            file.write(content)

    @contextmanager
    def creating(self, path: str) -> Iterator[IO[bytes]]:
        """Yields a file to write. It is stored at `path` when the block ends, and not at all after an error."""
        if self._is_local:
            with _creating_on_disk(Path(self.uri, path)) as file:
                yield file
            return
        with TemporaryDirectory() as scratch:
            draft = Path(scratch, "draft")
            with draft.open("wb") as file:
                yield file
            # Delta's output stream refuses what `write` gives it, and stores nothing of what `upload` does.
            copy_files(str(draft), path, destination_filesystem=self._files)

    def copy_out(self, path: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(self.read(path))

    def move_out(self, path: str, target: Path) -> None:
        if self._is_local:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(self.uri, path), target)
        else:
            self.copy_out(path, target)
            self._files.delete_file(path)

    def _entries(self, inside: str, recursive: bool) -> list[FileInfo]:
        return list(self._files.get_file_info(FileSelector(inside, allow_not_found=True, recursive=recursive)))


@contextmanager
def _creating_on_disk(path: Path) -> Iterator[IO[bytes]]:
    """The file has reached the disk when the block ends, so a commit that lists it outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(f"{path}#{secrets.randbelow(10**9)}")  # named like Delta's own drafts, which `compact` clears away
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if sys.platform != "win32":  # Windows cannot open a folder, and its file system logs the new name
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
