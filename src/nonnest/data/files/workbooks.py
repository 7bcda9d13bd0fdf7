"""The sheets of Excel and OpenDocument workbooks."""

import re
import zipfile
from typing import BinaryIO

import pandas as pd

from nonnest._optional import require
from nonnest.data.files import cells, header
from nonnest.data.files.cells import Hint, ReadOptions
from nonnest.errors import InputError


def read_workbook(suffix: str, stream: BinaryIO, options: ReadOptions) -> pd.DataFrame:
    calamine = require("python_calamine", "excel", "Reading workbooks")
    lists_merges = suffix != ".ods"  # calamine knows none of that format's merged cells.
    book = calamine.CalamineWorkbook.from_filelike(stream)
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=lists_merges)
        for name in book.sheet_names
    }
    heads = {name: sheet.to_python(False, header.HEAD_ROWS) for name, sheet in sheets.items()}
    headers = {name: header.find_header(head, options.columns) for name, head in heads.items()}
    sheet = sheets[header.choose_table(headers, options.sheet)]
    rows = sheet.to_python(skip_empty_area=False)
    # Merged cells all hold the value of the first, unless they are a title or a note.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if lists_merges else []:
        if rows[top:] and (left == right or sum(cell != "" for cell in rows[top]) > 1):
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    found = header.find_header(rows, options.columns)
    names, below = found.columns(), rows[found.row + 1 :]
    kept = header.data_rows(below, found)
    rows, index = [below[at] for at in kept], pd.Index(kept) + found.row + 2
    table = header.join(
        cells.interpret(name, pd.Series([row[at] for row in rows], index, object), options, Hint())
        for at, name in names.items()
    )
    content = b"" if lists_merges else zipfile.ZipFile(stream).read("content.xml")
    if re.search(rb'rows-spanned="(?!1")', content) and table.isna().any(axis=None):
        raise InputError("Cells merged over rows would be read as empty. Save the file as .xlsx.")
    header.check_totals(table, rows)
    return table
