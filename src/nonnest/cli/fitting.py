"""From a data file and outlines to fits, for the command line and for study files alike."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pandas as pd

from nonnest.data.files import cells
from nonnest.data.files.readers import read_table
from nonnest.data.safe_formula import check_formula, factors_of
from nonnest.errors import InputError, check_choice
from nonnest.models.base import Model
from nonnest.outline import Outline

READING = ("missing", "keep", "sheet", "decimal", "encoding")


def columns_of(outline: Outline, known: Sequence[str] | None = None) -> list[str]:
    """Refuse formulas that could run code, and list the columns that a model uses."""
    used = [name for text in _formulas(outline) for name in check_formula(text, known)]
    return used + outline.variables


def _formulas(outline: Outline) -> list[str]:
    return [f"{outline.response} ~ 0"] * bool(outline.response) + outline.all_parts


def read_data(
    file: str,
    outlines: Sequence[Outline],
    others: Sequence[str],
    missing: Sequence[object] = (),
    keep: Sequence[object] = (),
    **options: str | None,
) -> pd.DataFrame:
    """The columns that the models use, and `others`. The options are those in READING."""
    columns = [name for outline in outlines for name in columns_of(outline)]
    check_choice("decimal", options.get("decimal"), (".", ",", None))
    gaps = (cells.MISSING | {*map(str, missing)}) - {*map(str, keep)}
    return read_table(file, list(dict.fromkeys([*columns, *others])), missing=gaps, **options)


def bind_to_common_rows(
    outlines: Mapping[str, Outline], data: pd.DataFrame, weights: str | None, needed: Sequence[str]
) -> tuple[dict[str, Model], pd.DataFrame]:
    """The models of the rows that all of them can use and that hold `needed`, and those rows."""
    for outline in outlines.values():  # An order vouches for the labels of an outcome.
        formulas = outline.all_parts if outline.order else _formulas(outline)
        cells.settle_labels(data, [factor for text in formulas for factor in factors_of(text)])
    # Every row needs a model's first equation. Only the model knows which need the others.
    firsts = [name for each in outlines.values() for name in check_formula(each.all_parts[0])]
    gaps = {name: data[name].isna().sum() for name in [*firsts, *needed] if data[name].hasnans}
    rows = data.dropna(subset=list(gaps)) if gaps else data
    if rows.empty:
        worst = max(gaps, key=gaps.__getitem__)
        raise InputError(f"No row is complete: {worst!r} is missing in {gaps[worst]:,} rows.")
    fitted = {name: outline for name, outline in outlines.items() if outline.response}
    models: dict[str, Model] = {}
    while stale := [n for n in fitted if n not in models or models[n].n_rows > len(rows)]:
        for name in stale:
            with about(name):
                models[name] = model = fitted[name].bind(rows, weights)
            if model.source is not None and model.source.n_dropped:
                rows = rows.take(model.source.positions)
    return models, rows


@contextmanager
def about(name: str) -> Iterator[None]:
    """Say in any error which model or file it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
