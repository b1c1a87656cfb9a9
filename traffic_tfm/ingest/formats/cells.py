"""Cells as text and as numbers. Each distinct cell is worked on once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.formats.tables import cell_text

BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "–", "—", ".", "?", "\\n", "k.a."]  # noqa: RUF001

Codes = NDArray[np.intp]
Column = Any  # a pandas Series of any type


def factorize(column: Column) -> tuple[Codes, "pd.Index[str]"]:
    """Codes, and the distinct cells as trimmed text. A missing cell is empty text."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.hasnans:
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
    if isinstance(distinct.dtype, pd.StringDtype | pd.DatetimeTZDtype):
        return codes, pd.Index(distinct.astype("str").fillna("").str.strip("\0").str.strip())
    return codes, pd.Index([cell_text(cell) for cell in distinct], dtype="str")


def joined(frame: pd.DataFrame, columns: Sequence[str], separator: str) -> tuple[Codes, "pd.Index[str]"]:
    """As `factorize`, for several columns read as one. It is empty where the first column is."""
    codes, texts = factorize(frame[columns[0]])
    for name in columns[1:]:
        next_codes, next_texts = factorize(frame[name])
        codes, pairs = pd.factorize(codes.astype(np.int64) * len(next_texts) + next_codes)
        left = texts[pairs // len(next_texts)]
        texts = (left + separator + next_texts[pairs % len(next_texts)]).where(left != "", "")
    return codes, texts


def ids(frame: pd.DataFrame, columns: Sequence[str]) -> tuple[Codes, "pd.Index[str]"]:
    """Ids from one column or several, without the apostrophe that keeps `=1+1` text in a spreadsheet."""
    codes, texts = joined(frame, columns, "_")
    return codes, texts.str.replace(r"^'([-=+@])", r"\1", regex=True)


def text(frame: pd.DataFrame, columns: Sequence[str]) -> "pd.Series[str]":
    codes, texts = ids(frame, columns)
    return pd.Series(texts[codes], frame.index)


class Codebook:
    """Numbers texts as they first appear, so that codes hold across chunks."""

    def __init__(self) -> None:
        self.texts: pd.Index[str] = pd.Index([], dtype="str")

    def encode(self, texts: "pd.Index[str]") -> NDArray[np.int32]:
        known = len(self.texts)
        codes, distinct = self.texts.append(texts.astype("str")).factorize()
        self.texts = pd.Index(distinct)
        return np.asarray(codes[known:], np.int32)


@dataclass(frozen=True)
class Numbers:
    values: NDArray[np.float64]  # NaN where blank, a sentinel or unreadable
    unreadable: NDArray[np.bool_]

    def check_mostly_read(self, column: Column, where: str) -> None:
        """A few bad cells are rejected one by one. A column full of them is the wrong column, or needs a setting."""
        wrong = column[self.unreadable]
        if len(wrong) > max(10, np.isfinite(self.values).sum()):
            raise InputError(
                f"{where} mostly holds text, such as {wrong.iloc[0]!r} in row {wrong.index[0]}. "
                "Name a column of plain numbers, or list that text under `missing`."
            )


def numbers(column: Column, source: Source, where: str, thousands: bool = False) -> Numbers:
    """Reads either decimal mark. With `thousands`, values reach 1,000, so a mark may group digits instead."""
    sentinels = [cell.strip().casefold() for cell in source.missing]
    if pd.api.types.is_numeric_dtype(column.dtype):
        codes, values = slice(None), column.to_numpy(np.float64, na_value=np.nan, copy=True)
        unreadable = np.isinf(values)
    else:
        codes, texts = factorize(column)  # type: ignore[assignment]
        blank = texts.str.lower().isin([*BLANKS, *sentinels])
        texts = texts.where(~blank, "nan")
        if texts.str.contains(r"[^\d.na-]").any() or source.decimal == "," or thousands:
            texts = _with_decimal_point(texts, np.asarray(codes), column, source, where, thousands)
        valid = np.asarray(texts.str.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"))
        values = texts.where(valid, "nan").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan, copy=True)
        unreadable = ~valid & ~blank
    values[unreadable | np.isin(values, pd.to_numeric(pd.Series(sentinels, dtype=object), errors="coerce"))] = np.nan
    return Numbers(values[codes], unreadable[codes])


def _with_decimal_point(
    texts: "pd.Index[str]", codes: Codes, column: Column, source: Source, where: str, thousands: bool
) -> "pd.Index[str]":
    texts = texts.str.normalize("NFKC").str.replace("−", "-").str.removesuffix("%").str.strip()  # noqa: RUF001
    spaced = texts.str.fullmatch("[-+]?\\d{1,3}([ '’]\\d{3})+([.,]\\d+)?")  # noqa: RUF001
    texts = texts.where(~spaced, texts.str.replace("[ '’]", "", regex=True))  # noqa: RUF001
    decimal = source.decimal
    either = np.asarray(texts.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}"))
    if not decimal and thousands and either.any():
        decimal = _decimal_mark(texts[~either], texts[either][0])
        if not decimal:
            row, cell = next(iter(column[either[codes]].items()))
            raise InputError(
                f"{where}, row {row}: {cell!r} could have a decimal mark or a thousands separator. "
                'Set decimal = "." or decimal = ",".'
            )
    for mark, other in (".,", ",."):
        grouped = texts.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d+)?")
        grouped = grouped & (~either | (thousands and decimal == mark))
        texts = texts.where(~grouped, texts.str.replace(other, ""))
    return texts.str.replace(",", ".")


def _decimal_mark(others: "pd.Index[str]", doubtful: str) -> Any:
    """What the column's other cells say about one such as 1.234."""
    marks = {mark for mark in ".," if others.str.fullmatch(rf"[-+]?[\d.,]*\{mark}\d+").any()}
    if len(marks) == 1:
        return marks.pop()
    whole = others[others.str.fullmatch(r"\d+")]
    # Many whole numbers, none of which passes 999, and no fraction of any other length: the mark groups digits.
    if not marks and len(whole) >= 20 and whole.str.len().max() == 3:
        return "," if "." in doubtful else "."
    return None


def number_column(frame: pd.DataFrame, column: str | None, source: Source, label: str, thousands: bool = False) -> Any:
    """A column that must hold numbers or blanks; all NaN where there is no such column."""
    if column is None:
        return np.full(len(frame), np.nan)
    read = numbers(frame[column], source, f"{label}, column {column!r}", thousands)
    if read.unreadable.any():
        row = frame.index[int(read.unreadable.argmax())]
        raise InputError(
            f"{label}, row {row}, column {column!r}: {frame[column][row]!r} is not a number. "
            "Correct it, or list it under `missing`."
        )
    return read.values
