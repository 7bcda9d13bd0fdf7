"""Finding a table's header and rows among the titles, notes and blanks of a sheet."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd

from nonnest.data.columns import listing
from nonnest.data.files.cells import fold, is_number, tidy
from nonnest.data.frames import no_such_column
from nonnest.errors import InputError, option

Row = Sequence[object]

HEAD_ROWS = 200  # How far down the header may be.
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


class Header(NamedTuple):
    """A row of names, its position, and the columns wanted from it: all, if none is named."""

    row: int
    names: list[str]
    wanted: Sequence[str]

    @property
    def merit(self) -> tuple[int, int]:
        """The wanted columns that it holds; and unless that is all of them, its words."""
        found = sum(map(set(map(fold, self.names)).__contains__, map(fold, self.wanted)))
        words = sum(name.lstrip("_")[:1].isalpha() for name in self.names)
        return found, 0 if found == len(self.wanted) > 0 else words

    @property
    def is_likely(self) -> bool:
        """Whether it holds the wanted columns or, with none wanted, mostly words."""
        found, words = self.merit
        return found == len(self.wanted) if self.wanted else 2 * words > len(self.names) > 1

    def columns(self) -> dict[int, str]:
        """The wanted columns by position: as spelt, or else in another case."""
        named = {place: name for place, name in enumerate(self.names) if name}
        if not named:
            raise InputError("No row near the top has a name for each of the table's columns.")
        chosen = {}
        for name in self.wanted:
            places = [place for place in named if named[place] == tidy(name)] or [
                place
                for place, other in named.items()
                if fold(other) == fold(name) and other not in self.wanted
            ]
            if not places:
                raise no_such_column(name, named.values())
            if len(places) > 1:
                raise InputError(f"There are {len(places)} columns named {name!r}: rename one.")
            chosen[places[0]] = name
        return chosen or named


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> Header:
    """The first row that holds the wanted columns, or else the row that comes nearest."""
    headers = (Header(at, [*map(tidy, row)], wanted) for at, row in enumerate(rows[:HEAD_ROWS]))
    if not wanted:  # A title may have more words than the header, but not the table's width.
        n = width(rows)
        headers = (h for h in headers if len(h.names) >= n - 1 and not any(h.names[n:]))
    passed = [Header(0, [], wanted)]
    for header in headers:
        if wanted and header.is_likely:
            return header
        passed.append(header)
    return max(passed, key=lambda header: header.merit)


def width(rows: Sequence[Row]) -> int:
    """The most usual number of cells in a row."""
    return mode([len(row) for row in rows if row] or [0])


def choose_table(headers: Mapping[str, Header], sheet: str | None) -> str:
    """The table asked for, or the only one that holds the wanted columns."""
    if not headers:
        raise InputError("The file holds no table of data.")
    if sheet is not None and sheet not in headers:
        raise InputError(f"No table is named {sheet!r}, only {listing(headers)}.")
    able = [name for name, h in headers.items() if h.names and h.merit[0] == len(h.wanted)]
    if sheet is None and len(able) > 1:
        raise InputError(f"The data may be any of {listing(able)}: choose with {option('sheet')}")
    return max(headers, key=lambda name: headers[name].merit) if sheet is None else sheet


def data_rows(rows: Iterable[Row], header: Header) -> list[int]:
    """The positions, among the `rows` below a header, of those that are neither blank nor notes."""
    named = [place for place, name in enumerate(header.names) if name]
    n_names, kept = len(header.names), []
    for position, row in enumerate(rows):
        if not any(map(tidy, row[named[0] + 1 :])):
            first = _first_text(row)
            if not first or (len(named) > 1 and not is_number(first)):
                continue
        if len(row) <= named[-1] or any(map(tidy, row[n_names:])):
            raise InputError(
                f"Row {header.row + position + 2} has {len(row)} fields, but the header has "
                f"{n_names}. Look for a lost cell, or a separator in text that is not quoted."
            )
        kept.append(position)
    return kept


def join(columns: Iterable[pd.Series]) -> pd.DataFrame:
    series = list(columns)
    if not series or series[0].empty:
        raise InputError("There are no rows below the header.")
    return pd.concat(series, axis=1)


def check_totals(table: pd.DataFrame, last_rows: Sequence[Row]) -> None:
    """Refuse a table with a row of totals, known by its label or by its numbers."""
    label = _first_text(last_rows[-1]) if last_rows else ""
    if _TOTAL.fullmatch(label) and not any(label in map(tidy, row) for row in last_rows[:-1]):
        raise InputError(f"The last row is labelled {label!r}: remove it, or it would be fitted.")
    for name, column in table.select_dtypes("number").items():
        values = column.to_numpy(np.float64, na_value=np.nan)
        for at, rest in (-1, values[:-1]), (0, values[1:]):
            # Among a few values, or values like it, one may equal the others' sum by chance.
            stands_out = np.inf > abs(values[at]) > np.fmax.reduce(abs(rest[:1000]), initial=0)
            is_sum = stands_out and np.isclose(values[at], np.nansum(rest), rtol=1e-6, atol=0)
            if is_sum and (abs(rest) > 0).sum() >= 8:
                raise InputError(
                    f"In row {table.index[at]}, {name!r} is the sum of the other rows: remove "
                    "that row, or it would be fitted."
                )


def _first_text(row: Row) -> str:
    return next(filter(None, map(tidy, row)), "")
