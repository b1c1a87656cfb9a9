"""Keeps a file that was saved again as UTF-8 from giving its segments new ids.

Any bytes decode as a Windows code page, so `Kraków` would become a second segment, `KrakÃ³w`, without an error.
"""

from collections.abc import Iterable
from contextlib import suppress

from traffic_tfm.config import Source
from traffic_tfm.errors import NeedsSettingError


def check_not_garbled(names: Iterable[str], source: Source, label: str) -> None:
    if source.codec.startswith("utf"):
        return
    for name in (name for name in names if not name.isascii()):
        with suppress(UnicodeError):
            saved = name.encode(source.codec)
            meant = saved.decode("utf-8-sig")
            # A name can be valid UTF-8 by chance. It then has wide characters, or gives letters of another script.
            if len(saved) == len(name) and meant.encode(source.codec):
                raise NeedsSettingError(
                    f"{label} has {name!r}, which in UTF-8 is {meant!r}, but its block says {source.encoding}.",
                    setting='Save it in that encoding, or give it a block of its own with encoding = "utf-8".',
                    change=f"Send it as {source.encoding}.",
                )
