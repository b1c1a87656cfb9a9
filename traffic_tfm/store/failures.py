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
BAD_QUERY = re.compile(r"SQL error|Schema error|Error during planning")
FILE_NAME = re.compile(r"[\w.-]+\.(?:parquet|json)\b")


class DamagedStoreError(UnavailableError):
    """A file of the store is missing, or is not as it was written."""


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
    if BAD_QUERY.search(reason):
        return UnavailableError(f"The store at {uri} failed: {reason[:400]}. Run `traffic-tfm check`.")
    name = FILE_NAME.search(reason)
    which = f"its file {name[0]}" if name else "one of its files"
    return DamagedStoreError(f"The store at {uri} failed: {which} is damaged or missing. Run `traffic-tfm check`.")
