"""Whatever pandas writes is read back as it was, or refused: it is never misread."""

import csv
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nonnest

WORDS = st.sampled_from(["north", "New York", 'a "b"', "x,y", "a;b", "p|q", "süd", "1,2", "a\nb"])
NUMBERS = st.one_of(
    st.integers(-(10**6), 10**6).map(float),
    st.integers(1000, 9999).map(lambda number: number / 1000),
    st.floats(-1e9, 1e9).map(lambda number: round(number, 4)),
    st.just(np.nan),
)
ROWS = st.lists(st.tuples(st.integers(0, 1), WORDS, NUMBERS), min_size=2, max_size=7)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    rows=ROWS,
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " .", " ,"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    index=st.booleans(),
    columns=st.sampled_from([None, ["x"], ["y", "g", "x"]]),
)
@pytest.mark.filterwarnings("ignore:In column 'x'")
def test_text(tmp_path_factory, rows, marks, quoting, ending, index, columns):
    path, frame = tmp_path_factory.getbasetemp() / "trip.txt", pd.DataFrame(rows, columns=[*"ygx"])
    options = {"quoting": quoting, "lineterminator": ending, "na_rep": "NA", "index_label": "id"}
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=index, **options)
    stated = nonnest.read(path, columns, decimal=marks[1])
    np.testing.assert_array_equal(stated.x, frame.x)
    with suppress(nonnest.InputError):
        unstated = nonnest.read(path, columns)
        if unstated.x.dtype != object:
            np.testing.assert_array_equal(unstated.x, frame.x)
