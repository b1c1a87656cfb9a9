"""Proposes `encoding` and `separator`: how a block's text files were saved."""

import codecs
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import chardet

from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.delimited import SEPARATORS, decoded, first_rows
from traffic_tfm.ingest.formats.tables import Rows
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.sample import spread

FILES_READ = 200
BYTES_READ = 32_000_000
CODE_PAGES = ["cp1252", "cp1250", "cp932", "gb18030", "big5", "cp949", *(f"cp125{n}" for n in "134567"), "cp874"]


def propose_encoding(block: Block, paths: list[Path]) -> None:
    """Only UTF-8 and UTF-16 show themselves. For a code page, the line shows how some of the text then reads."""
    contents = _contents(spread(paths, FILES_READ), BYTES_READ)
    others = [content for content in contents if not _is_utf8(content)]
    if not others:
        block.set("encoding", "utf-8" if contents else None)
        return
    if others[0].startswith((b"\xff\xfe", b"\xfe\xff")):
        block.set("encoding", "utf-16")
        return
    lines = [line for content in others for line in content.splitlines() if not line.isascii()][:5000]
    cells = dict.fromkeys(cell for line in lines for cell in re.split(rb'[,;\t"]', line) if not cell.isascii())
    text = b"\n".join(cells)
    matches = chardet.detect_all(text, ignore_threshold=True, include_encodings=CODE_PAGES)
    names: dict[str, str] = {}  # by the text that they give, the likeliest first
    for name in [match["encoding"] or "cp1252" for match in matches] + CODE_PAGES[:1]:
        names.setdefault(text.decode(name, "replace"), codecs.lookup(name).name)
    shown = [f'"{name}" gives {some(reading.splitlines(), 3)}' for reading, name in names.items()]
    best = next(iter(names))
    is_western = best == text.decode("cp1252", "replace")
    write = block.set if is_western else block.ask
    write("encoding", "cp1252" if is_western else names[best], f"check the spelling: {'; '.join(shown[:3])}")


def propose_separator(block: Block, paths: list[Path]) -> None:
    """Proposes the separator that gives the first file the most regular rows."""
    for content in _contents(paths[:1], files.HEAD_BYTES)[:1]:
        text = content.decode(block.opening.codec, "replace")
        with suppress(InputError), files.reading(paths[0]):
            block.set("separator", max(SEPARATORS, key=lambda separator: _regularity(first_rows(text, separator))))


def _contents(paths: list[Path], total_bytes: int) -> list[bytes]:
    """Returns the start of each text file, and of each in a zip. A damaged file is named when it is opened later."""
    contents = []
    with suppress(InputError):
        members = [member for path in paths for member in files.members(path)]
        members = [member for member in members if files.suffix(member.name) not in files.NOT_DELIMITED]
        for member in sorted(members[:FILES_READ], key=lambda member: files.suffix(member.name) == ".txt"):
            with suppress(InputError), files.reading(member.label), member.open() as stream:
                contents.append(stream.read(total_bytes // len(members[:FILES_READ])))
    return contents


def _is_utf8(content: bytes) -> bool:
    with suppress(UnicodeError):
        decoded(content, "utf-8")
        return True
    return False


def _regularity(rows: Rows) -> tuple[int, int]:
    """Scores a separator by how many rows, header included, share a width above one, and then by that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    worded = {len(row) for row in rows if sum(bool(re.match(r"[^\W\d]", cell)) for cell in row) > 1}
    return max(((count + (width in worded), width) for width, count in widths.items()), default=(0, 0))
