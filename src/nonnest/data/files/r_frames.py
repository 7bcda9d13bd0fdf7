"""The data frames in one of R's files. Only the wanted columns are converted."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonnest._optional import require
from nonnest.data.files import cells, header
from nonnest.data.files.cells import ReadOptions
from nonnest.data.files.declared import as_declared
from nonnest.errors import InputError

if TYPE_CHECKING:
    from rdata.parser import RData, RObject


def read_r(suffix: str, stream: BinaryIO, options: ReadOptions) -> pd.DataFrame:
    parser = require("rdata", "r", "Reading R's files").parser
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns, and then says the same again.
            file = _File(parser.parse_data(stream.read(), extension=suffix), options.encoding)
    except (ValueError, NotImplementedError, RecursionError) as error:
        raise InputError(
            f"Cannot read the file ({error}). If it is R's and holds other objects, such as "
            "fitted models, save the data frame alone with saveRDS()."
        ) from error
    objects = dict(file.items(file.parsed.object)) or {"": file.parsed.object}
    headers = {
        name: header.Header(0, file.attribute(value, "names"), options.columns)
        for name, value in objects.items()
        if "data.frame" in file.attribute(value, "class")
    }
    chosen = header.choose_table(headers, options.sheet)
    columns = []
    for at, name in headers[chosen].columns().items():
        vector = objects[chosen].value[at]
        # The one-column matrix that scale() makes has one value a row, too.
        if vector.info.type.name != "VEC" and file.attribute(vector, "dim")[1:] in ([], [1]):
            labels = dict(file.items(vector.attributes)).get("labels")
            named = labels and zip(
                file.values(labels), file.attribute(labels, "names"), strict=True
            )
            columns.append(as_declared(name, file.column(vector), options, dict(named or {})))
        elif options.columns:
            raise InputError(f"Column {name!r} holds lists or a matrix: give it one value a row.")
    return header.join(columns)


class _File:
    """Looks into parsed objects. Converting them whole fails on functions and fitted models."""

    def __init__(self, parsed: RData, encoding: str | None) -> None:
        self.parsed, self._encoding = parsed, encoding or parsed.extra.encoding or "utf-8"

    def values(self, vector: RObject) -> NDArray[np.generic]:
        from rdata.conversion import convert

        return convert(replace(vector, attributes=None), default_encoding=self._encoding)

    def items(self, node: RObject | None) -> Iterator[tuple[str, RObject]]:
        """The names and values in a linked list: a workspace, or an object's attributes."""
        while node is not None and node.tag is not None and node.info.type.name == "LIST":
            yield str(self.values(node.tag)), node.value[0]
            node = node.value[1]

    def attribute(self, vector: RObject, name: str) -> list[str]:
        found = dict(self.items(vector.attributes)).get(name)
        return [] if found is None else self.values(found).tolist()

    def column(self, vector: RObject) -> pd.Series:
        values, classes = self.values(vector), self.attribute(vector, "class")
        if "factor" in classes:  # addNA() makes a level of the missing values.
            levels = ["<NA>" if n is None else n for n in self.attribute(vector, "levels")]
            codes = np.ma.filled(values, 0) - 1
            return pd.Series(pd.Categorical.from_codes(codes, levels, "ordered" in classes))
        if "integer64" in classes:  # They are stored in the bits of doubles.
            whole = np.asarray(values, np.float64).view(np.int64)
            return cells.exact(pd.Series(pd.arrays.IntegerArray(whole, whole == -(2**63))))
        column = pd.Series(values)
        if "Date" in classes or "POSIXct" in classes:
            return pd.to_datetime(column, unit="D" if "Date" in classes else "s", errors="coerce")
        # haven keeps the missing values that SPSS declares beside the data.
        if span := self.attribute(vector, "na_range"):
            column = column.mask(column.between(*span))
        return column.mask(column.isin(self.attribute(vector, "na_values")))
