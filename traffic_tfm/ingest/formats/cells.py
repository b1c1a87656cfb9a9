"""Reads cells as text and as numbers. Each distinct cell is worked on only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.formats.tables import cell_text

BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "–", "—", ".", "?", "\\n", "k.a."]  # noqa: RUF001

Codes = NDArray[np.intp]
Column = Any  # a pandas Series of any type


class Coded(NamedTuple):
    """A column of text, as its distinct texts and each row's place among them."""

    codes: Codes
    texts: "pd.Index[str]"


def factorize(column: Column) -> Coded:
    """Codes a column as trimmed text. A missing cell is empty text."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.hasnans:
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
    if isinstance(distinct.dtype, pd.StringDtype | pd.DatetimeTZDtype):
        texts = pa.array(distinct).cast(pa.large_string()).fill_null("")  # for times, 20 times as fast as pandas
        return Coded(codes, pd.Index(pc.utf8_trim_whitespace(pc.utf8_trim(texts, "\0")), dtype="str"))
    return Coded(codes, pd.Index([cell_text(cell) for cell in distinct], dtype="str"))


def joined(frame: pd.DataFrame, columns: Sequence[str], separator: str) -> Coded:
    """Codes several columns as one text, which is empty where the first column is."""
    codes, texts = factorize(frame[columns[0]])
    for name in columns[1:]:
        next_codes, next_texts = factorize(frame[name])
        codes, pairs = pd.factorize(codes.astype(np.int64) * len(next_texts) + next_codes)
        left = texts[pairs // len(next_texts)]
        texts = (left + separator + next_texts[pairs % len(next_texts)]).where(left != "", "")
    return Coded(codes, texts)


def ids(frame: pd.DataFrame, columns: Sequence[str]) -> Coded:
    """Joins columns with `_`, and removes the apostrophe that keeps `=1+1` text in a spreadsheet."""
    codes, texts = joined(frame, columns, "_")
    return Coded(codes, texts.str.replace(r"^'([-=+@])", r"\1", regex=True))


def text(frame: pd.DataFrame, columns: Sequence[str]) -> "pd.Series[str]":
    """Returns each row's text, joined and cleaned as by `ids`."""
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

    def recode(self, column: Coded) -> NDArray[np.int32]:
        """Returns each row's code in this codebook."""
        return self.encode(column.texts).take(column.codes)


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
    codes: Codes | None = None  # a numeric column needs no coding
    if pd.api.types.is_numeric_dtype(column.dtype):
        values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
        unreadable = np.isinf(values)
    else:
        codes, texts = factorize(column)
        blank = texts.str.lower().isin([*BLANKS, *sentinels])
        texts = texts.where(~blank, "nan")
        if texts.str.contains(r"[^\d.na-]|\.\d{3}(?:$|\.)").any() or source.decimal == ",":
            texts = _with_decimal_point(texts, codes, column, source, where, thousands)
        valid = np.asarray(texts.str.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"))
        values = texts.where(valid, "nan").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan, copy=True)
        unreadable = ~valid & ~blank
    values[unreadable] = np.nan
    if sentinels:
        values[np.isin(values, pd.to_numeric(pd.Series(sentinels, dtype=object), errors="coerce"))] = np.nan
    if codes is None:
        return Numbers(values, unreadable)
    return Numbers(values.take(codes), marked_rows(unreadable, codes))


def marked_rows(marked_texts: NDArray[np.bool_], codes: Codes) -> NDArray[np.bool_]:
    """Carries marks over from a column's distinct texts to its rows. Usually there are none, which is quick."""
    return marked_texts.take(codes) if marked_texts.any() else np.zeros(len(codes), bool)


def _with_decimal_point(
    texts: "pd.Index[str]", codes: Codes, column: Column, source: Source, where: str, thousands: bool
) -> "pd.Index[str]":
    """Rewrites numbers with a decimal point and no grouping. Raises InputError if a mark could be either."""
    texts = texts.str.normalize("NFKC").str.replace("−", "-").str.removesuffix("%").str.strip()  # noqa: RUF001
    spaced = texts.str.fullmatch("[-+]?\\d{1,3}([ '’]\\d{3})+([.,]\\d+)?")  # noqa: RUF001
    texts = texts.where(~spaced, texts.str.replace("[ '’]", "", regex=True))  # noqa: RUF001
    decimal = source.decimal
    ambiguous = np.asarray(texts.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}"))
    if not decimal and thousands and ambiguous.any():
        decimal = _decimal_mark(texts[~ambiguous], texts[ambiguous][0])
        if not decimal:
            row, cell = next(iter(column[ambiguous[codes]].items()))
            raise InputError(
                f"{where}, row {row}: {cell!r} could have a decimal mark or a thousands separator. "
                'Set decimal = "." or decimal = ",".'
            )
    for mark, other in (".,", ",."):
        grouped = texts.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d+)?")
        grouped = grouped & (~ambiguous | (thousands and decimal == mark))
        texts = texts.where(~grouped, texts.str.replace(other, ""))
    return texts.str.replace(",", ".")


def _decimal_mark(others: "pd.Index[str]", doubtful: str) -> Literal[".", ","] | None:
    """Infers the decimal mark of a cell such as 1.234 from the column's other cells, if they show it."""
    marks = {mark for mark in ".," if others.str.fullmatch(rf"[-+]?[\d.,]*\{mark}\d+").any()}
    if len(marks) == 1:
        return "." if "." in marks else ","
    whole = others[others.str.fullmatch(r"\d+")]
    # Many whole numbers, none of which passes 999, and no fraction of any other length: the mark groups digits.
    if not marks and len(whole) >= 20 and whole.str.len().max() == 3:
        return "," if "." in doubtful else "."
    return None


def number_column(frame: pd.DataFrame, column: str | None, source: Source, label: str, thousands: bool = False) -> Any:
    """Reads a column that must hold only numbers and blanks. With `column=None` the result is all NaN."""
    if column is None:
        return np.full(len(frame), np.nan)
    parsed = numbers(frame[column], source, f"{label}, column {column!r}", thousands)
    if parsed.unreadable.any():
        row = frame.index[int(parsed.unreadable.argmax())]
        raise InputError(
            f"{label}, row {row}, column {column!r}: {frame[column][row]!r} is not a number. "
            "Correct it, or list it under `missing`."
        )
    return parsed.values
