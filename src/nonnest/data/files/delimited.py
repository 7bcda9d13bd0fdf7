"""CSV and TSV files. The first rows show the layout; pandas then reads the wanted columns."""

import csv
import io
import warnings
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import TextIO

import chardet
import pandas as pd

from nonnest.data.files import cells
from nonnest.data.files import header as grid
from nonnest.errors import InputError

SEPARATORS = ",;\t|"
# A table has too few words to tell the one-byte code pages apart, so only the Western one is here.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "cp949", "gb18030"),
)
_TAIL_ROWS = 2000


class _Body(io.TextIOBase):
    """Hands pandas the text in chunks, and takes from each, in passing, what the checks need."""

    def __init__(self, text: TextIO, separator: str) -> None:
        self._text, self._separator = text, separator
        self._contents = bytes(set(range(256)) - set(f'{separator}"\n'.encode()))
        self._skeleton: list[bytes] = []
        self._tail: deque[str] = deque(maxlen=2)

    def read(self, size: int | None = -1, /) -> str:
        chunk = self._text.read(size or -1)
        if len(chunk) != size:  # the end of the file
            chunk = chunk.rstrip("\n\x1a\0")
        if chunk:
            self._skeleton.append(chunk.encode().translate(None, self._contents))
            self._tail.append(chunk)
        return chunk.replace("\0", " ")  # pandas would end the cell there

    def is_rectangle(self, width: int) -> bool:
        """Whether every row had `width` fields, which pandas does not check for chosen columns."""
        skeleton = b"".join([*self._skeleton, b"\n"])
        if b'"' in skeleton:
            skeleton = b"".join(skeleton.replace(b'""', b"").split(b'"')[::2])
        row = self._separator.encode() * (width - 1) + b"\n"
        return skeleton == row * (len(skeleton) // len(row))

    def last_rows(self) -> list[list[str]]:
        lines = "".join(self._tail).replace('"', "").split("\n")[1:]
        rows = (line.split(self._separator) for line in lines[-_TAIL_ROWS:])
        return [row for row in rows if any(row[1:])]


def read_delimited(
    raw: bytes,
    wanted: Sequence[str],
    missing: Collection[str],
    decimal: str | None,
    encoding: str | None,
) -> tuple[pd.DataFrame, str | None]:
    """The wanted columns, indexed by row number, and the decimal mark if the file shows one."""
    encoding = encoding or _detect_encoding(raw)
    # The default limit on a field is 128 kB, which one line exceeds under the wrong separator.
    csv.field_size_limit(2**31 - 1)
    lines = list(islice(_open(raw, encoding), 2 * grid.HEAD_ROWS))
    heads = {separator: list(_rows(lines, separator)) for separator in SEPARATORS}
    headers = {separator: grid.find_header(head, wanted) for separator, head in heads.items()}
    separator = max(headers, key=lambda candidate: headers[candidate].merit)
    header = headers[separator]
    decimal = decimal or _decimal_mark(heads[separator][header.row + 1 :])

    text = _open(raw, encoding)
    for _title in islice(_rows(text, separator), header.row):
        pass
    body = _Body(text, separator)
    frame = _parse(body, separator, header.positions(), missing, decimal)
    if not body.is_rectangle(len(header.names)) or _may_hold_notes(frame, header):
        rows = islice(_rows(_open(raw, encoding), separator), header.row + 1, None)
        frame = frame.take(grid.data_rows(islice(rows, len(frame)), header))
    grid.check_last_row(body.last_rows())
    return frame.set_axis(frame.index + header.row + 2), decimal


def _detect_encoding(raw: bytes) -> str:
    if not raw:
        raise InputError("The file is empty.")
    encoding = chardet.detect(raw, max_bytes=len(raw), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(
            "This does not look like text: it holds control characters. End the name with its "
            "format (.dta, .xlsx, .parquet, .rds), or give --encoding if it is text."
        )
    return encoding


def _open(raw: bytes, encoding: str) -> TextIO:
    try:
        return io.TextIOWrapper(io.BytesIO(raw), encoding)
    except LookupError:
        raise InputError(f"--encoding must name a code page, not {encoding!r}.") from None


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _decimal_mark(sample: list[list[str]]) -> str | None:
    marks = cells.decimal_marks(cell.strip() for row in sample for cell in row)
    return marks.pop() if len(marks) == 1 else None


def _parse(
    body: _Body,
    separator: str,
    positions: dict[str, int],
    missing: Collection[str],
    decimal: str | None,
) -> pd.DataFrame:
    used = sorted(set(positions.values()))
    # After semicolons 1.500 may be a whole number, so with no other sign it is left as text.
    mark = decimal or ("," if separator == ";" else ".")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame = pd.read_csv(
            body,
            sep=separator,
            usecols=used,
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=list(missing),
            decimal="." if mark == separator else mark,
            dtype=object if mark == separator else None,
        )
    columns = {name: frame.iloc[:, used.index(place)] for name, place in positions.items()}
    return pd.DataFrame(columns, copy=False)


def _may_hold_notes(frame: pd.DataFrame, header: grid.Header) -> bool:
    """Whether a row could be blank but for some text in its first cell."""
    telling = [
        name
        for name, place in header.positions().items()
        if place > header.span.start or frame[name].dtype.kind != "O"
    ]
    all_have_gaps = all(frame[name].hasnans for name in telling)
    return all_have_gaps and bool(frame[telling].isna().all(axis=1).any())
