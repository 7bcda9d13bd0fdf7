"""The data frames in one of R's files."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nonnest._optional import require
from nonnest.errors import InputError


def read_frames(content: bytes, suffix: str) -> dict[str, pd.DataFrame]:
    """The frames by name. The one object of an .rds file has the name ""."""
    rdata = require("rdata", "r", "Reading R's files")
    constructors = {
        "factor": _factor,
        "ordered": partial(_factor, ordered=True),
        "data.frame": partial(_frame, rdata.conversion.dataframe_constructor),
    }
    with warnings.catch_warnings():
        # It warns of each class that it does not know, and then reads the values underneath.
        warnings.simplefilter("ignore", UserWarning)
        try:
            parsed = rdata.parser.parse_data(content, extension=suffix)
        except (ValueError, NotImplementedError, RecursionError) as error:
            raise InputError(
                f"Cannot read the file ({error}). If it is R's and holds other objects, such as "
                "fitted models, save the data frame alone with saveRDS()."
            ) from error

        def convert(part: Any) -> Any:
            return rdata.conversion.convert(replace(parsed, object=part), constructors)

        # Converting a whole workspace fails on the functions and fitted models in it.
        return {
            "" if tag is None else str(convert(tag)): convert(value)
            for tag, value in _objects(parsed.object)
            if value.info.type.name == "VEC"
            and value.attributes is not None
            and "data.frame" in convert(value.attributes).get("class", ())
        }


def _objects(node: Any) -> Iterator[tuple[Any, Any]]:
    """The name and value of each object. A workspace is a linked list of them."""
    if node.info.type.name != "LIST":
        yield None, node
    while node.info.type.name == "LIST":
        yield node.tag, node.value[0]
        node = node.value[1]


def _factor(codes: Any, attributes: Mapping[str, Any], ordered: bool = False) -> pd.Categorical:
    # rdata writes a missing level as 0, and its own constructor reads that as the last level.
    return pd.Categorical.from_codes(np.ma.filled(codes, 0) - 1, attributes["levels"], ordered)


def _frame(construct: Any, columns: Any, attributes: Mapping[str, Any]) -> pd.DataFrame:
    """Keeps the columns with one value a row, such as the one-column matrix that scale() makes."""
    named = columns if isinstance(columns, Mapping) else {}
    vectors = {
        name: np.ravel(values) if getattr(values, "ndim", 1) > 1 else values
        for name, values in named.items()
        if getattr(values, "shape", ())[1:] in ((), (1,))
    }
    return construct(vectors, attributes)
