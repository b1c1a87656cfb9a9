"""Fetches the sources that have a `url`. Each reply is saved whole, and then read like any other file."""

import hashlib
import os
import time
from pathlib import Path, PurePosixPath

import httpx

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError, UnavailableError
from traffic_tfm.ingest.formats import files
from traffic_tfm.saving import replacing

TIMEOUT_S = 10.0
MAX_BYTES = 200_000_000
SUFFIX_BY_MEDIA_TYPE = {  # by a part of its name; the first that fits
    "geo+json": ".geojson",
    "ndjson": ".jsonl",
    "json": ".json",
    "parquet": ".parquet",
    "calendar": ".ics",
    "spreadsheetml": ".xlsx",
    "gzip": ".csv.gz",
    "zip": ".zip",
}


def saved_reply(project: Path, source: Source) -> list[Path]:
    """Returns the file with the URL's last reply, in a list that is empty if there is none."""
    replies = sorted(_folder(project, source).glob("reply.*"), key=lambda path: path.stat().st_mtime_ns)
    return replies[-1:] if source.url else []


def poll(project: Path, source: Source) -> None:
    """Saves the URL's reply, if it differs from the last."""
    url = httpx.URL(source.url or "")
    shown = url.copy_with(query=None, userinfo=b"")  # these may be secrets
    deadline = time.monotonic() + 2 * TIMEOUT_S
    headers = {}
    if source.token_variable:
        if not os.environ.get(source.token_variable):
            raise InputError(f"{shown} needs its token in the environment variable {source.token_variable}. Set it.")
        headers["Authorization"] = f"Bearer {os.environ[source.token_variable]}"
    content = bytearray()
    try:
        with httpx.stream("GET", url, headers=headers, timeout=TIMEOUT_S) as reply:
            if reply.status_code != httpx.codes.OK:
                raise UnavailableError(
                    f"{shown} answered with status {reply.status_code}. Check `url`; redirects are not followed."
                )
            for chunk in reply.iter_bytes():
                content += chunk
                if len(content) > MAX_BYTES or time.monotonic() > deadline:
                    raise UnavailableError(
                        f"{shown} sent more than {MAX_BYTES:,} bytes, or took over {2 * TIMEOUT_S:.0f} s."
                    )
    except httpx.HTTPError as error:
        raise UnavailableError(f"{shown} failed: {type(error).__name__}.") from None
    suffixes = "".join(PurePosixPath(url.path.lower()).suffixes[-2 if url.path.endswith(".gz") else -1 :])
    if files.suffix(f"reply{suffixes}") not in files.TABLES | files.VECTOR | {".zip", ".ics"}:
        media = reply.headers.get("content-type", "")
        suffixes = next((suffix for word, suffix in SUFFIX_BY_MEDIA_TYPE.items() if word in media), ".csv")
    path = _folder(project, source) / f"reply{suffixes}"
    if saved_reply(project, source) != [path] or path.read_bytes() != content:
        with replacing(path) as part:
            part.write_bytes(content)


def _folder(project: Path, source: Source) -> Path:
    return project / "cache" / "feeds" / hashlib.sha256(str(source.url).encode()).hexdigest()[:16]
