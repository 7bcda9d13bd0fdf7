"""Text with separators. The first rows show the layout; pandas then reads the wanted columns."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import BinaryIO

import chardet
import pandas as pd

from nonnest.data.files import cells, header
from nonnest.data.files.cells import Hint, Reading
from nonnest.data.files.header import Header
from nonnest.errors import InputError, option

_USUAL_MARKS = {",": ".", ";": ","}


def read_delimited(suffix: str, stream: BinaryIO, reading: Reading) -> pd.DataFrame:
    content, encoding = _as_utf8(stream.read(), reading.encoding)
    separator, found, head, content = _layout(content, reading)
    names = found.columns()
    if not head:
        raise InputError("There are no rows below the header.")
    samples = {at: [row[at].strip() for row in head if row[at:]] for at in names}
    marks = {at: cells.decimal_mark(samples[at]) for at in names}
    in_use = {at for at in names if reading.is_quantity(names[at])}
    # Only a column that is in use as a number may say what the marks in the others mean.
    shown = {mark for at in in_use if (mark := marks[at])}
    hint = Hint(shown.pop(), True) if len(shown) == 1 else Hint(_USUAL_MARKS.get(separator, ""))
    # pandas converts the columns that are beyond doubt. The others stay as written, for now.
    plain = [at for at in names if _is_plain(samples[at], at in in_use, separator)]
    mark = reading.decimal or next(filter(None, map(marks.get, plain)), ".")
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            io.BytesIO(content),
            sep=separator,
            header=0,
            names=range(len(found.names)),
            usecols=list(names),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=list(cells.MISSING - {*reading.keep}),
            decimal="." if mark == separator else mark,
            dtype={at: object for at in names if at not in plain or mark == separator},
        )
    # A row may be a note if it has nothing but text in its first cell.
    first = next(at for at, name in enumerate(found.names) if name)
    telling = frame[[at for at in names if at > first or frame[at].dtype.kind != "O"]]
    has_notes = all(telling[at].hasnans for at in telling) and telling.isna().all(axis=1).any()
    if has_notes or not _is_rectangle(content, separator, len(found.names)):
        rows = islice(_rows(io.BytesIO(content), separator), 1, len(frame) + 1)
        frame = frame.take(header.data_rows(_with_sound_quotes(rows, separator, found), found))
    frame.index += found.row + 2
    table = header.join(cells.interpret(names[at], frame[at], reading, hint) for at in names)
    tail = content[-200_000:].decode(errors="replace").replace('"', "").split("\n")[1:]
    last_rows = [line.split(separator) for line in tail[-2000:]]
    header.check_totals(table, [row for row in last_rows if any(row[1:])])
    if not re.match("utf|ascii", encoding, re.IGNORECASE) and not reading.encoding:
        table.attrs["encoding"] = encoding
    return table


def _as_utf8(raw: bytes, encoding: str | None) -> tuple[bytes, str]:
    if not raw:
        raise InputError("The file is empty.")
    encoding = encoding or chardet.detect(raw, max_bytes=len(raw))["encoding"]
    if encoding is None:
        raise InputError(
            "This does not look like text. End the name with its format, such as .dta, .sav, "
            f".xlsx or .rds, or give {option('encoding')} if it is text."
        )
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), encoding).read()
    except LookupError:
        raise InputError(f"{option('encoding')} must name a code page, not {encoding!r}.") from None
    # pandas would end a cell at a NUL.
    return text.encode().strip(b"\x1a\0").rstrip(b"\n").replace(b"\0", b" "), encoding


def _rows(lines: Iterable[bytes], separator: str) -> Iterator[list[str]]:
    return csv.reader(map(bytes.decode, lines), delimiter=separator, skipinitialspace=True)


def _layout(content: bytes, reading: Reading) -> tuple[str, Header, list[list[str]], bytes]:
    """The separator, the header, the first rows below it, and the text from the header on."""
    lines = list(islice(io.BytesIO(content), 2 * header.HEAD_ROWS))
    heads = {separator: list(_rows(lines, separator)) for separator in ",;\t|"}
    heads = {separator: rows for separator, rows in heads.items() if header.width(rows) > 1} or {
        separator: list(_rows(lines, separator)) for separator in ", "
    }
    headers = {key: header.find_header(rows, reading.columns) for key, rows in heads.items()}
    separator = max(headers, key=lambda key: headers[key].merit)
    found, stream = headers[separator], io.BytesIO(content)
    list(islice(_rows(stream, separator), found.row))
    content, head = content[stream.tell() :], heads[separator][found.row + 1 :]
    # R's write.table puts a name before each row, and none above those names.
    row_names = {row[0] for row in head if len(row) == len(found.names) + 1 and row[-1]}
    if len(row_names) == len(head) > 0 and (separator in " \t" or content[:1] == b'"'):
        found = found._replace(names=["", *found.names])
        content = f'""{separator}'.encode() + content
    return separator, found, head, content


def _is_plain(texts: list[str], is_quantity: bool, separator: str) -> bool:
    """Whether a column's first cells rule out identifiers and marks for thousands."""
    if cells.decimal_mark(texts):
        return is_quantity or any(map(cells.MEASUREMENT.fullmatch, texts))
    filled = [text.lstrip("-") for text in texts if text not in cells.MISSING]
    is_ungrouped = separator == "," or any(len(text) > 3 for text in filled)
    return is_quantity and is_ungrouped and all(map(str.isdigit, filled))


def _is_rectangle(content: bytes, separator: str, width: int) -> bool:
    """Whether each line has `width` fields, which pandas does not check for chosen columns."""
    if separator == " " and (b"  " in content or b"\n " in content):
        return False
    skeleton = content.translate(None, bytes({*range(256)} - {*f'{separator}"\n'.encode()})) + b"\n"
    n_lines = skeleton.count(b"\n")
    if b'"' in skeleton:
        skeleton = b"".join(skeleton.replace(b'""', b"").split(b'"')[::2])
    return skeleton == (separator.encode() * (width - 1) + b"\n") * n_lines


def _with_sound_quotes(
    rows: Iterable[list[str]], separator: str, found: Header
) -> Iterator[list[str]]:
    """The rows, unless stray quotes have made one cell out of several of them."""
    for number, row in enumerate(rows, found.row + 2):
        if "\n" in (text := separator.join(row)):
            lines = [line.split(separator) for line in text.split("\n")]
            whole = [line for line in lines if len(line) == len(found.names)]
            if sum(any(cells.is_number(cell.strip()) for cell in line) for line in whole) > 1:
                raise InputError(
                    f"A quote in row {number} makes one cell out of {len(lines)} lines that look "
                    "like rows. Remove the stray quote."
                )
        yield row
