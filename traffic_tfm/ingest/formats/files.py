"""Finds source files, and opens them whether or not they are compressed."""

import glob
import gzip
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from traffic_tfm.config import OWN_FOLDERS
from traffic_tfm.errors import InputError, NeedsSettingError

TEXT = {".csv", ".tsv", ".txt", ".tab", ".dat"}
EXCEL = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
PARQUET = {".parquet", ".pq", ".geoparquet"}
JSON_LINES = {".jsonl", ".ndjson"}
VECTOR = {".geojson", ".gpkg", ".shp", ".fgb", ".kml", ".gml", ".gdb"}
TABLES = TEXT | EXCEL | PARQUET | JSON_LINES | {".json"}
NOT_DELIMITED = (TABLES - TEXT) | VECTOR | {".ics"}
UNFINISHED = {".part", ".partial", ".tmp", ".filepart", ".crdownload"}  # and `~$`, for Excel's lock files

HEAD_BYTES = 1_000_000

# Tables compress 5 to 40 times.
MAX_EXPANSION = 200
FREE_BYTES = 50_000_000  # up to this size, any expansion is allowed


def suffix(name: str) -> str:
    """Returns the ending that tells the format: `.csv` for `A.CSV.gz`."""
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def find_files(
    root: Path, patterns: Iterable[str], suffixes: set[str] = TABLES, may_be_empty: bool = False
) -> list[Path]:
    """Expands files, folders and globs, relative to `root`. They come in the order given, and by name within each."""
    paths: list[Path] = []
    for pattern in patterns:
        path = root / Path(pattern).expanduser()
        if path.is_dir() and suffix(path.name) != ".gdb":
            inside = [
                file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts)
            ]
            matches = [file for file in inside if suffix(file.name) in suffixes | {".zip"} and file.is_file()]
        elif path.exists():
            matches = [path]
        else:
            names = glob.glob(str(Path(pattern).expanduser()), root_dir=root, recursive=True)
            matches = [root / name for name in names if (root / name).is_file()]
        matches = sorted(file for file in matches if not file.name.startswith("~$") and file.suffix not in UNFINISHED)
        if not matches and not may_be_empty:
            raise InputError(f"No file to read at {path}. Check the path.")
        paths += matches
    return list(dict.fromkeys(paths))


def without_others(paths: list[Path], root: Path, others: set[str], project: Path) -> list[Path]:
    """Leaves out the files that the project itself writes, and those that `others` name directly, from `root`."""
    named = {(root / Path(path).expanduser()).resolve() for path in others}
    project_folders = [project.resolve() / name for name in OWN_FOLDERS]

    def is_kept(real_path: Path) -> bool:
        return real_path not in named and not any(map(real_path.is_relative_to, project_folders))

    return [path for path in paths if is_kept(path.resolve())]


@dataclass(frozen=True)
class Member:
    """A file, or one file inside a zip archive."""

    label: str
    name: str
    open: Callable[[], Any]  # a context manager of a binary stream

    def head(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read(HEAD_BYTES))


def members(path: Path) -> list[Member]:
    if suffix(path.name) != ".zip":
        return [Member(str(path), path.name, partial(_open_file, path))]
    with reading(path), zipfile.ZipFile(path) as archive:
        check_archive(archive, str(path))
        names = [n for n in sorted(archive.namelist()) if suffix(n) in TABLES and not n.startswith("__MACOSX")]
    return [Member(f"{path}/{name}", PurePosixPath(name).name, partial(_open_zipped, path, name)) for name in names]


def check_archive(archive: zipfile.ZipFile, label: str) -> None:
    files = archive.infolist()
    _check_expansion(sum(f.file_size for f in files), sum(f.compress_size for f in files), label)


@contextmanager
def reading(label: object) -> Iterator[None]:
    """Turns whatever a format's library raises on a damaged file into a message that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise _wrong_encoding(str(label), error) from None
    except Exception as error:
        reason = str(error).strip().rstrip(".") or type(error).__name__
        raise InputError(
            f"{label} cannot be read: {reason}. Check that it is whole and of the type that its name says."
        ) from None


def _wrong_encoding(label: str, error: UnicodeDecodeError) -> InputError:
    if error.object.startswith((b"\xff\xfe", b"\xfe\xff")):
        line = 'encoding = "utf-16"'
    elif error.encoding != "utf-8":
        line = 'of its encoding, such as encoding = "utf-8"'
    else:
        line = 'encoding = "cp1252" (Western Europe and the Americas; others are "cp1250", "gbk" and "shift_jis")'
    takes_setting = suffix(label) not in {".json", ".geojson", ".ics", *JSON_LINES}
    return NeedsSettingError(
        f"{label} is not {'UTF-8' if error.encoding == 'utf-8' else 'in the encoding that its block names'}.",
        setting=f"Give its block in traffic.toml the line {line}." if takes_setting else "Save it as UTF-8.",
        change="Send it as UTF-8.",
    )


@contextmanager
def _open_file(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as raw:
        yield io.BufferedReader(_Gunzip(raw, str(path))) if path.suffix.lower() == ".gz" else raw


@contextmanager
def _open_zipped(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as raw:
        yield io.BufferedReader(_Gunzip(raw, str(path))) if name.lower().endswith(".gz") else raw


class _Gunzip(io.RawIOBase):
    """gzip does not state its true size, so expansion is checked while reading."""

    def __init__(self, raw: IO[bytes], label: str) -> None:
        self._raw = raw
        self._label = label
        self._stream = gzip.GzipFile(fileobj=raw)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        _check_expansion(self._stream.tell(), self._raw.tell(), self._label)
        return size


def _check_expansion(expanded: int, compressed: int, label: str) -> None:
    if expanded > max(FREE_BYTES, MAX_EXPANSION * compressed):
        raise InputError(f"{label} expands more than {MAX_EXPANSION} times. If it is a real table, unpack it first.")
