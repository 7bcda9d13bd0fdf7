"""What the text in a file's cells means: a number, a truth value, a date, a label or nothing."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from nonnest.errors import InputError, option

# As R, Stata, SAS, SQL, Python and spreadsheets write it. "None" is too often a real label.
MISSING = frozenset(
    ["", ".", "..", "NA", "N/A", "n/a", "n.a.", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"]
    + [f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
)
# No identifier is a negative fraction, or has six decimals.
MEASUREMENT = re.compile(r"-\d*[.,]\d+|\d*[.,]\d{6,}")

_PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_TRUTH = {"true": True, "false": False}
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_PLAIN = re.compile(r"(?:-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?\t)++")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?|[-+]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_AS_PYTHON = {mark: str.maketrans(mark, ".", f"{group} '\u2019") for mark, group in (".,", ",.")}


@dataclass(frozen=True)
class Reading:
    """The options of `read`. `quantities` are columns known to be no identifiers."""

    columns: Sequence[str] = ()
    sheet: str | None = None
    missing: Collection[object] = ()
    keep: Collection[str] = ()
    numbers: Collection[str] = ()
    decimal: str | None = None
    encoding: str | None = None
    quantities: Collection[str] = ()

    @property
    def gaps(self) -> set[str]:
        """The spellings of a missing value, where the file has no way to declare one."""
        return {*MISSING, *map(tidy, self.missing)} - {*self.keep}

    def is_quantity(self, name: str) -> bool:
        return name in self.quantities or name in self.numbers

    def without_codes(self, column: pd.Series) -> pd.Series:
        """A column without the numbers that stand for a missing value."""
        words = [tidy(word) for word in self.missing]
        if not words or column.dtype.kind not in "iuf":
            return column
        codes = [number(word, self.decimal or decimal_mark([word]) or ".") for word in words]
        is_code = column.isin([code for code in codes if code is not None])
        return exact(column.convert_dtypes().mask(is_code)) if is_code.any() else column


class Hint(NamedTuple):
    """The decimal mark for a column whose cells allow both: usual, or shown by other columns."""

    mark: str = ""
    is_shown: bool = False


def tidy(cell: object) -> str:
    """A cell's text without padding, and with its accents in one form."""
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"
    return unicodedata.normalize("NFC", str(cell).strip(_PADDING))


def fold(text: str) -> str:
    """Text without the differences of case and width."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")


def number(text: str, mark: str) -> int | float | None:
    """The number that `text` spells with this decimal mark, if it spells one."""
    text = text if text.isascii() else fold(text)
    if not _NUMBER[mark].fullmatch(text):
        return None
    plain = text.translate(_AS_PYTHON[mark])
    return int(plain) if plain.lstrip("+-").isdigit() and len(plain) < 300 else float(plain)


def is_number(text: str) -> bool:
    return number(text, ".") is not None or number(text, ",") is not None


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The first mark that a text needs in order to be a number: "0,5" needs one, "1,500" none."""
    for text in texts:
        if "." in text or "," in text:
            marks = [mark for mark in ".," if number(text, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def exact(column: pd.Series) -> pd.Series:
    """Nullable numbers as NumPy's, unless floats would merge whole numbers."""
    if isinstance(column.dtype, np.dtype):
        return column
    if not column.hasnans:
        return column.astype(column.dtype.numpy_dtype)
    is_long = column.dtype.kind in "iu" and (column.abs() > 2**53).any()
    return column if is_long else column.astype(np.float64)


def from_numbers(numbers: Sequence[float | None]) -> pd.Series:
    """Python's numbers as a column. Whole ones stay exact, however long they are."""
    present = [value for value in numbers if value is not None]
    if {*map(type, present)} != {int}:
        return pd.Series(numbers, dtype=np.float64)
    return pd.Series(numbers, dtype="Int64" if max(map(abs, present)) < 2**63 else object)


def interpret(name: str, column: pd.Series, reading: Reading, hint: Hint) -> pd.Series:
    """A column as numbers, truth values or dates if all its cells are, or else as tidy text."""
    if column.dtype.kind == "O":
        positions, distinct = pd.factorize(column.to_numpy(object))
        meanings = None if reading.decimal == "," else _plain_numbers(distinct)
        if meanings is None:
            texts, gaps = [tidy(cell) for cell in distinct], reading.gaps
            cells = {text: c for text, c in zip(texts, distinct, strict=True) if text not in gaps}
            meanings = _meanings(name, cells, reading, hint)
            meanings = meanings.set_axis(pd.Index(cells, object)).reindex(pd.Index(texts, object))
        values = meanings.array.take(positions, allow_fill=True)
        column = exact(pd.Series(values, column.index, values.dtype))
    return reading.without_codes(column).rename(name)


def _plain_numbers(distinct: np.ndarray) -> pd.Series | None:
    """A shortcut for numbers written as Python writes them, which are too many to take singly."""
    text = "\t".join(distinct) + "\t" if infer_dtype(distinct) == "string" else ""
    if not _PLAIN.fullmatch(text) or text.count("\t") != len(distinct):
        return None
    if "." in text and not decimal_mark(distinct):
        return None
    values = pd.Series(
        distinct.astype(float) if "." in text else pd.array(distinct.astype(np.int64))
    )
    return values if values.is_unique else None


def _meanings(name: str, cells: dict[str, object], reading: Reading, hint: Hint) -> pd.Series:
    as_written = pd.Series(list(cells), dtype=object)
    if cells and all(text.lower() in _TRUTH for text in cells):
        return pd.Series([_TRUTH[text.lower()] for text in cells])
    if cells and all(map(_DATE.fullmatch, cells)):
        dates = pd.to_datetime(as_written, format="ISO8601", errors="coerce")
        return as_written if dates.hasnans else dates
    is_quantity = reading.is_quantity(name) or any(map(MEASUREMENT.fullmatch, islice(cells, 400)))
    if not is_quantity and not all(map(is_number, cells)):
        return as_written
    # A workbook's own numbers have a point, whatever mark was typed in its text cells.
    typed = dict.fromkeys(text for text, cell in cells.items() if isinstance(cell, str))
    mark = reading.decimal or decimal_mark(typed)
    numbers = [number(text, (mark or hint.mark or ".") if text in typed else ".") for text in cells]
    if None in numbers:
        if not is_quantity or 2 * numbers.count(None) > len(numbers):
            return as_written
        # The numbers are spelt plainly, so that a formula names the other cells as it refuses.
        return as_written.where([value is None for value in numbers], list(map(str, numbers)))
    marked = [] if mark else [text for text in typed if "." in text or "," in text]
    # Among numbers such as 592, always three digits after a mark suggest that it groups them.
    looks_grouped = len(marked) > 1 and len(cells.keys() - {*marked, "0"}) > 0
    is_decimal = bool(hint.mark) and all(hint.mark in text for text in marked)
    if marked and (looks_grouped if is_decimal else not hint.is_shown):
        doubt = (
            f"In column {name!r}, the mark in {marked[0]!r} may be for decimals or for thousands: "
            f"give {option('decimal', '.')} or {option('decimal', ',')}"
        )
        if reading.is_quantity(name) or (reading.columns and not reading.quantities):
            raise InputError(doubt)
        if not reading.columns:  # It must not block the file, since it may never be used.
            warnings.warn(f"{doubt} (until then it is text).", stacklevel=2)
        return as_written
    values = from_numbers(numbers)
    is_padded = any(text[0] == "0" and text[1:2].isdigit() for text in cells if text)
    loses_nothing = values.is_unique and values.dtype != object and not is_padded
    return values if is_quantity or loses_nothing else as_written
