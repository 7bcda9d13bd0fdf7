"""Formats that declare what their columns hold: Stata, SPSS, SAS and Parquet."""

from collections.abc import Mapping
from functools import partial
from typing import BinaryIO

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from nonnest._optional import require
from nonnest._typing import Floats
from nonnest.data.arrays import as_decimals
from nonnest.data.files import cells, header
from nonnest.data.files.cells import Hint, ReadOptions, tidy

READSTAT = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
Labels = Mapping[float | str, str]


def read_with_readstat(suffix: str, stream: BinaryIO, options: ReadOptions) -> pd.DataFrame:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{READSTAT[suffix]}")
    if options.encoding:
        read = partial(read, encoding=options.encoding)
    about = read(stream, metadataonly=True)[1]
    names = header.Header(0, about.column_names, options.columns).columns()
    stored = {about.column_names[at]: name for at, name in names.items()}
    # ReadStat knows only the commonest of Stata's ways to show a day.
    days = [shown for shown in about.original_variable_types.values() if str(shown)[:3] == "%td"]
    stream.seek(0)
    frame, about = read(
        stream, usecols=[*stored], dates_as_pandas_datetime=True, extra_date_formats=days
    )
    labels = about.variable_value_labels
    return header.join(
        as_declared(name, frame[key], options, labels.get(key)) for key, name in stored.items()
    )


def read_parquet(suffix: str, stream: BinaryIO, options: ReadOptions) -> pd.DataFrame:
    file = require("pyarrow.parquet", "parquet", "Reading Parquet").ParquetFile(stream)
    stored = file.schema_arrow.names
    names = header.Header(0, stored, options.columns).columns()
    table = file.read([stored[at] for at in names])
    frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True, date_as_object=False)
    return header.join(as_declared(name, frame[stored[at]], options) for at, name in names.items())


def as_declared(
    name: str, column: pd.Series, options: ReadOptions, labels: Labels | None = None
) -> pd.Series:
    """A column with its declared type and labels, less the values that the user calls missing."""
    column = column.set_axis(pd.RangeIndex(1, len(column) + 1))
    gaps, held = {"", *map(tidy, options.missing)}, infer_dtype(column)
    if held in ("string", "categorical") and name in options.numbers:
        return cells.interpret(name, column, options, Hint())
    if held == "categorical":
        levels = column.cat.categories
        column = column.cat.remove_categories([level for level in levels if tidy(level) in gaps])
    elif held == "string":
        positions, distinct = pd.factorize(column)
        column = cells.as_text(distinct.tolist(), gaps).reindex(positions).set_axis(column.index)
    elif column.dtype == object and held in ("integer", "floating", "decimal"):
        column = cells.interpret(name, column, ReadOptions(numbers=[name]), Hint())
    elif column.dtype in (np.float32, np.float64):
        column = pd.Series(_as_shown(column.to_numpy(np.float64)), column.index)
    column = options.without_codes(column)
    if labels:
        labels = {code: tidy(text) for code, text in labels.items()}
        column = column.mask(column.isin([code for code in labels if labels[code] in gaps - {""}]))
        column = column if name in options.numbers else _labelled(column, labels)
    return column.rename(name)


def _as_shown(values: Floats) -> Floats:
    """Single precision as the decimals that it shows, even after R or SPSS made doubles of it."""
    with np.errstate(over="ignore", invalid="ignore"):
        singles = values.astype(np.float32)
        # Whole numbers, halves and the like are exact in either precision.
        is_single = np.array_equal(singles, values, equal_nan=True) and (values % 2**-10 > 0).any()
    return as_decimals(singles) if is_single else values


def _labelled(column: pd.Series, labels: Labels) -> pd.Series:
    """A category if most of its codes have labels, and a number if labels only mark its ends."""
    codes = sorted(column.dropna().unique())
    named = [code for code in codes if labels.get(code)]
    is_category = 2 * len(named) > len(codes) or column.dtype.kind == "O"
    if not named or (not is_category and _are_ends(named, codes)):
        return column
    names = [labels.get(code) or tidy(code) for code in codes]
    if len({*names}) < len(names):
        names = [f"{text} ({tidy(code)})" for text, code in zip(names, codes, strict=True)]
    # Surveys code yes and no as 1 and 2, and encode numbers labels alphabetically. Neither says
    # in which order a model should take them.
    is_ordered = codes == [0, 1] if len(codes) == 2 else names != sorted(names)
    column = column.astype(pd.CategoricalDtype(codes, is_ordered)).cat.rename_categories(names)
    # Numbers with words among them, such as 99 "Refused", are text, which a formula refuses.
    return column if is_category else column.astype(object)


def _are_ends(named: list[float], codes: list[float]) -> bool:
    """Whether labelled codes are the ends of the scale, as 90 "90 or older" is, and 99 is not."""
    steps = np.diff([code for code in codes if code not in named])
    reach = steps.max(initial=1)
    is_low = codes[1] - codes[0] <= reach and not codes[0] < 0 <= codes[1]
    ends = {codes[0]: is_low, codes[-1]: codes[-1] - codes[-2] <= reach}
    return all(map(ends.get, named))
