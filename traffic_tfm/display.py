"""How results print, in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

import pandas as pd

SHOWN_ROWS = 20

Parts = Sequence[str | pd.DataFrame]


class Result(ABC):
    """A dataclass that inherits from this needs `repr=False`."""

    @abstractmethod
    def parts(self) -> Parts:
        """Lines of text and short tables, in order. A table's index is not shown."""

    def __repr__(self) -> str:
        return "\n".join(part if isinstance(part, str) else part.to_string(index=False) for part in self.parts())

    def _repr_html_(self) -> str:
        return "".join(
            f'<p style="white-space: pre-wrap">{escape(part)}</p>'
            if isinstance(part, str)
            else part.to_html(index=False)
            for part in self.parts()
        )


def local_time(time: pd.Timestamp, zone: str) -> str:
    return f"{time.tz_convert(zone):%Y-%m-%d %H:%M %Z}" if pd.notna(time) else ""


def in_local_time(rows: pd.DataFrame, zone: str) -> pd.DataFrame:
    """With each column of times as text."""
    times = rows.select_dtypes("datetimetz")
    return rows.assign(**{str(name): [local_time(time, zone) for time in times[name]] for name in times})


def age(seconds: float) -> str:
    for unit_s, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit_s:
            return f"{seconds // unit_s:,.0f} {unit}"
    return f"{seconds // 1:,.0f} s"
