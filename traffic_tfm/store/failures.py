"""Turns what Delta and Arrow raise into a short message that says what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from deltalake.exceptions import DeltaError

from traffic_tfm.errors import UnavailableError

# Neither library has classes for these, so they are told by their words. Error numbers 2 and 3 mean "not found".
STORAGE_TROUBLE = re.compile(
    r"(os error|errno|win(dows )?error) (?![23]\b)\d|error sending request|status code\W+(?!404|416)\d|timed out", re.I
)
FILE_NAME = re.compile(r"[\w.-]+\.(?:parquet|json)\b")


class DamagedStoreError(UnavailableError):
    """The store can be reached, but a file of it seems to be missing, or not as it was written."""


@contextmanager
def translating_failures(uri: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        is_query_error = type(error) is Exception  # Delta's SQL engine raises the bare class
        is_panic = type(error).__name__ == "PanicException"  # of Rust code; the class cannot be imported
        if not (is_query_error or is_panic or isinstance(error, DeltaError | OSError | pa.ArrowInvalid)):
            raise
        raise _translated(error, uri) from None


def _translated(error: BaseException, uri: str) -> UnavailableError:
    without_colours = re.sub(r"\x1b\[\d*m", "", str(error))
    without_frames = re.split(r"(?mi)^\s*(?:\d+: |stack backtrace)", without_colours)[0]
    reason = " ".join(without_frames.replace("↳", "").split())
    if STORAGE_TROUBLE.search(reason):
        return UnavailableError(
            f"The store at {uri} failed: {reason[:400]}. Check that it is reachable, writable, and has free space."
        )
    if name := FILE_NAME.search(reason):
        reason = f"its file {name[0]} is damaged or missing"
    return DamagedStoreError(f"The store at {uri} failed: {reason[:160].rstrip('.')}. Run `traffic-tfm check`.")
