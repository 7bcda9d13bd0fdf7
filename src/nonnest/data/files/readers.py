"""The columns that a command needs, from a data file of any kind."""

import gzip
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from nonnest._optional import require
from nonnest.data.files import cells
from nonnest.data.files import header as grid
from nonnest.data.files.delimited import read_delimited
from nonnest.data.files.r_frames import read_frames
from nonnest.data.frames import listing
from nonnest.errors import InputError, option

Reader = Callable[[BinaryIO, Sequence[str], str | None], pd.DataFrame]


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    *,
    sheet: str | None = None,
    missing: Collection[str] = cells.MISSING,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read `columns`, under those names, indexed by the file's own row numbers.

    The end of the file's name gives its format; any other ending means delimited text.
    `sheet` chooses a sheet of a workbook, or an object in an R workspace.
    """
    suffix = Path(path).suffix.lower()
    reader = _READERS.get(suffix)
    if sheet is not None and reader not in (_read_workbook, _read_r):
        raise InputError(f"{option('sheet')} is for workbooks and R workspaces.")
    if encoding is not None and reader is not None:
        raise InputError("--encoding is for text files; this format states its own.")
    with open(path, "rb") as stream, _reading(path):
        if reader is None:
            raw = gzip.decompress(stream.read()) if suffix == ".gz" else stream.read()
            frame, decimal = read_delimited(raw, columns, missing, decimal, encoding)
        else:
            frame = reader(stream, columns, sheet)
        if frame.empty:
            raise InputError("There are no rows below the header.")
        meant = {name: cells.interpret(name, frame[name], missing, decimal) for name in frame}
    return pd.DataFrame(meant, copy=False)


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Names the file in any error. Each library has its own ways to refuse a damaged one."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: Cannot read the text as {error.encoding} ({error.reason}): give --encoding."
        ) from error
    except Exception as error:
        raise InputError(
            f"{path}: Cannot read the file ({str(error)[:200] or type(error).__name__}). "
            "Is it whole, and of the format that its name says?"
        ) from error


def _read_stata(stream: BinaryIO, wanted: Sequence[str], _: str | None) -> pd.DataFrame:
    with pd.read_stata(stream, convert_categoricals=False, iterator=True) as reader:
        names = list(reader.variable_labels())
        # Only this private list says whose labels are whose. pandas' own use of them refuses a
        # label that two codes share, as two Germanies do.
        label_sets = dict(zip(names, reader._lbllist, strict=True))
        stored = _stored_names(names, wanted)
        frame = reader.read(columns=list(dict.fromkeys(stored.values())))
        labels = reader.value_labels()
    for name in frame:
        if label_sets[name] in labels:
            frame[name] = _labelled(frame[name], labels[label_sets[name]])
    return _select(frame, stored)


def _labelled(column: pd.Series, labels: dict[int, str]) -> pd.Series:
    codes = sorted(column.dropna().unique())
    # A few labels on a quantity, such as 90 "90 or older", do not make it a category.
    if not all(code in labels for code in codes):
        return column
    names = [labels[code] for code in codes]
    if len({*names}) < len(names):
        names = [f"{labels[code]} ({code:.0f})" for code in codes]
    # Surveys code yes and no as 1 and 2, and encode numbers labels alphabetically. Neither says
    # in which order a model should take them.
    is_ordered = codes == [0, 1] if len(codes) == 2 else names != sorted(names)
    return column.astype(pd.CategoricalDtype(codes, is_ordered)).cat.rename_categories(names)


def _read_parquet(stream: BinaryIO, wanted: Sequence[str], _: str | None) -> pd.DataFrame:
    file = require("pyarrow.parquet", "parquet", "Reading Parquet").ParquetFile(stream)
    stored = _stored_names(file.schema_arrow.names, wanted)
    table = file.read(list(dict.fromkeys(stored.values())))
    return _select(table.to_pandas(ignore_metadata=True), stored)


def _read_r(stream: BinaryIO, wanted: Sequence[str], sheet: str | None) -> pd.DataFrame:
    frames = read_frames(stream.read(), Path(stream.name).suffix.lower())
    headers = {name: grid.find_header([frame.columns], wanted) for name, frame in frames.items()}
    frame = frames[_choose(headers, sheet)]
    return _select(frame, _stored_names(frame.columns, wanted))


def _read_workbook(stream: BinaryIO, wanted: Sequence[str], sheet: str | None) -> pd.DataFrame:
    require("python_calamine", "excel", "Reading workbooks")
    book = pd.ExcelFile(stream, engine="calamine")

    def rows_of(name: str, count: int | None = None) -> list[grid.Row]:
        table = pd.read_excel(book, name, header=None, nrows=count, dtype=object, na_filter=False)
        return table.to_numpy().tolist()

    heads = {name: rows_of(name, grid.HEAD_ROWS) for name in book.sheet_names}
    headers = {name: grid.find_header(head, wanted) for name, head in heads.items()}
    chosen = _choose(headers, sheet)
    header, positions = headers[chosen], headers[chosen].positions()
    below = rows_of(chosen)[header.row + 1 :]
    kept = grid.data_rows(below, header)
    rows = [below[position] for position in kept]
    grid.check_last_row(rows)
    columns = {name: [row[place] for row in rows] for name, place in positions.items()}
    return pd.DataFrame(columns, index=[position + header.row + 2 for position in kept])


def _choose(headers: dict[str, grid.Header], sheet: str | None) -> str:
    """The table asked for, or the only one that holds the wanted columns."""
    if not headers:
        raise InputError("The file holds no table of data.")
    if sheet is not None:
        if sheet not in headers:
            raise InputError(f"No table is named {sheet!r}, only {listing(headers)}.")
        return sheet
    complete = [name for name, header in headers.items() if header.is_complete]
    if len(complete) > 1:
        raise InputError(f"The columns are in each of {listing(complete)}: choose with --sheet.")
    return max(headers, key=lambda name: headers[name].merit)


def _stored_names(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    positions = grid.find_header([names], wanted).positions()
    return {name: names[place] for name, place in positions.items()}


def _select(frame: pd.DataFrame, stored: dict[str, str]) -> pd.DataFrame:
    chosen = frame[list(stored.values())].set_axis(list(stored), axis=1)
    return chosen.set_axis(pd.RangeIndex(1, len(frame) + 1))


_READERS: dict[str, Reader] = {
    ".dta": _read_stata,
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".rds", ".rda", ".rdata"), _read_r),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_workbook),
}
