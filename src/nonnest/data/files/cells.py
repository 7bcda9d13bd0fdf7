"""What the text in a file's cells means: a number, a truth value, a label or nothing."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from nonnest.data.frames import check_text, listing
from nonnest.data.syntax import names_in
from nonnest.errors import InputError

# As R, Stata, SAS, SQL, Python and spreadsheets write it. "None" is too often a real label.
MISSING = frozenset(
    ["", ".", "..", "NA", "N/A", "n/a", "n.a.", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"]
    + [f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
)

_PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_TRUTH = {"true": True, "false": False}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?|[-+]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_AS_PYTHON = {mark: str.maketrans(mark, ".", f"{group} '\u2019") for mark, group in (".,", ",.")}


def tidy(cell: object) -> str:
    """A cell's text without padding, and with its accents in one form."""
    return unicodedata.normalize("NFC", str(cell).strip(_PADDING))


def fold(text: str) -> str:
    """Text without the differences of case and width."""
    return unicodedata.normalize("NFKC", text).casefold()


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some text needs in order to be a number: "0,5" needs one, "1,500" none."""
    return {
        mark
        for text in texts
        for mark, other in (".,", ",.")
        if mark in text and _NUMBER[mark].fullmatch(text) and not _NUMBER[other].fullmatch(text)
    }


def interpret(
    name: str, column: pd.Series, missing: Collection[str], decimal: str | None
) -> pd.Series:
    """A column as numbers or truth values if all its cells are, and otherwise as tidy text.

    `decimal` is the file's decimal mark, if that is known.
    """
    if column.dtype.kind != "O":
        numbers = [float(word) for word in missing if _NUMBER["."].fullmatch(word)]
        return column.mask(column.isin(numbers)) if numbers else column
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        return column.cat.remove_categories([level for level in levels if tidy(level) in missing])
    positions, distinct = pd.factorize(column)
    texts = [tidy(cell) for cell in distinct]
    present = {
        text: cell for text, cell in zip(texts, distinct, strict=True) if text not in missing
    }
    meanings = _meanings(name, present, decimal)
    values = pd.Series([*(meanings.get(text, np.nan) for text in texts), np.nan], dtype=object)
    return values.infer_objects().take(positions).set_axis(column.index)


def settle_labels(data: pd.DataFrame, factors: Iterable[Any]) -> None:
    """Turn the text that `factors` use without C() into categories, refusing typing errors."""
    used = [names_in(factor) for factor in factors]
    bare = [name for names in used for name in names.values if name not in names.categories]
    for name in dict.fromkeys(bare):
        if name in data and data[name].dtype.kind == "O" and data[name].dtype != "category":
            data[name] = data[name].astype("category")
            check_text(name, data[name], data.index)
            _check_spellings(name, data[name])


def _check_spellings(name: str, column: pd.Series) -> None:
    """Refuse labels such as "North" and "north.", which would be two categories."""
    spellings: dict[str, str] = {}
    for label in column.dropna().unique():
        key = " ".join(fold(str(label)).rstrip(".").split())
        if len(key) > 2 and spellings.setdefault(key, label) != label:
            raise InputError(
                f"Column {name!r} holds both {listing([spellings[key], label])}. "
                f"Spell them alike; or write C({name}) if they differ."
            )


def _meanings(name: str, cells: dict[str, object], decimal: str | None) -> dict[str, object]:
    if all(text.lower() in _TRUTH for text in cells):
        return {text: _TRUTH[text.lower()] for text in cells}
    spelt = {text: _as_typed(text) for text, cell in cells.items() if isinstance(cell, str)}
    mark = decimal or _column_mark(name, spelt.values())
    # A workbook's own numbers have a point, whatever mark was typed in its text cells.
    numbers = {
        text: _number(spelt[text], mark) if text in spelt else _number(text, ".") for text in cells
    }
    if None not in numbers.values():
        return dict(numbers)
    # The column stays text. If it holds numbers too, a formula refuses it and names the rest.
    return {
        text: text if number is None or mark == "." else f"{number:.15g}"
        for text, number in numbers.items()
    }


def _as_typed(text: str) -> str:
    return text if text.isascii() else fold(text).replace("\N{MINUS SIGN}", "-")


def _number(text: str, mark: str) -> float | None:
    return float(text.translate(_AS_PYTHON[mark])) if _NUMBER[mark].fullmatch(text) else None


def _column_mark(name: str, texts: Collection[str]) -> str:
    marks = decimal_marks(texts)
    if marks:
        return "," if marks == {","} else "."
    for text in texts:
        if _number(text, ".") != _number(text, ","):
            raise InputError(
                f"In column {name!r}, the mark in {text!r} may be for decimals or for thousands: "
                "give --decimal . or --decimal ,"
            )
    return "."
