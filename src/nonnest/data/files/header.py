"""Finding a table's header and rows among the titles, notes and blanks of a sheet."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nonnest.data.files.cells import fold, tidy
from nonnest.data.frames import no_such_column
from nonnest.errors import InputError

Row = Sequence[object]

# How far down the header may be.
HEAD_ROWS = 200

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


class Header(NamedTuple):
    """A row of names, its position, and where each wanted column is in it."""

    row: int
    names: list[str]
    places: dict[str, list[int]]

    @property
    def merit(self) -> tuple[int, int]:
        """The wanted columns found; then, to suggest a spelling, the cells that are words."""
        found = sum(map(bool, self.places.values()))
        words = sum(name[:1].isalpha() for name in self.names)
        return found, 0 if self.is_complete else words

    @property
    def is_complete(self) -> bool:
        return all(self.places.values())

    @property
    def span(self) -> range:
        """From the first name to the last."""
        named = [place for place, name in enumerate(self.names) if name]
        return range(named[0], named[-1] + 1)

    def positions(self) -> dict[str, int]:
        """The position of each wanted column, which must be there exactly once."""
        for name, places in self.places.items():
            if not places:
                raise no_such_column(name, filter(None, self.names))
            if len(places) > 1:
                raise InputError(
                    f"The header has {len(places)} columns named {name!r}: rename one."
                )
        return {name: places[0] for name, places in self.places.items()}


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> Header:
    """The first row that holds the wanted columns, or else the row that comes nearest."""
    best = Header(0, [], {name: [] for name in wanted})
    for number, row in enumerate(rows[:HEAD_ROWS]):
        names = [tidy(cell) for cell in row]
        header = Header(number, names, _places(names, wanted))
        if header.is_complete:
            return header
        best = max(best, header, key=lambda candidate: candidate.merit)
    return best


def data_rows(rows: Iterable[Row], header: Header) -> list[int]:
    """The positions, among the `rows` below a header, of those that are neither blank nor notes."""
    width, span = len(header.names), header.span
    kept = []
    for position, row in enumerate(rows):
        if not any(map(tidy, row[span.start + 1 :])) and _is_note(_first_text(row), span):
            continue
        if len(row) < span.stop or any(map(tidy, row[width:])):
            raise InputError(
                f"Row {header.row + position + 2} has {len(row)} fields, but the header has "
                f"{width}. Look for a lost cell, or a separator in text that is not quoted."
            )
        kept.append(position)
    return kept


def check_last_row(rows: Sequence[Row]) -> None:
    """Refuse a table that ends in a row of totals."""
    label = _first_text(rows[-1]) if rows else ""
    if _TOTAL.fullmatch(label) and not any(label in map(tidy, row) for row in rows[:-1]):
        raise InputError(
            f"The last row is labelled {label!r}: remove it, so that it is not fitted."
        )


def _first_text(row: Row) -> str:
    return next(filter(None, map(tidy, row)), "")


def _is_note(first_cell: str, span: range) -> bool:
    """Whether a row with nothing after its first cell is no observation."""
    is_number = re.fullmatch(r"[-+]?[.,]?\d[\d.,eE+-]*", first_cell) is not None
    return not first_cell or (len(span) > 1 and not is_number)


def _places(names: list[str], wanted: Sequence[str]) -> dict[str, list[int]]:
    """Where each name is, as spelt, or else in another case."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    claimed = set(map(tidy, wanted))
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        if name not in claimed:
            loose.setdefault(fold(name), []).append(place)
    return {name: exact.get(tidy(name)) or loose.get(fold(name), []) for name in wanted}
