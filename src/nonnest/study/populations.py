"""Where the rows of a replication come from: data, distributions, or the user's function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nonnest._typing import Floats, Integers
from nonnest.errors import InputError
from nonnest.study.distributions import Column, Columns, JointDistribution
from nonnest.study.streams import Streams, block_size

OUTCOME = "y"
PILOT_ROWS = 4096

Made = TypeVar("Made")
# The columns of some data sets, and the rows that each picks from them, if they share columns.
Drawn: TypeAlias = tuple[Columns, Integers | None]


@dataclass(eq=False)
class Samples:
    """Data sets of one size. Their rows follow each other in `columns`, unless `rows` picks them.

    `rows`, `uniforms` (which decide the outcomes) and `y` have the shape (data sets, n).
    """

    columns: Columns
    uniforms: Floats
    rows: Integers | None = None
    y: np.ndarray = field(init=False)
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.uniforms.shape

    def rows_of(self, sample: int) -> Integers | slice:
        n = self.shape[1]
        return slice(sample * n, (sample + 1) * n) if self.rows is None else self.rows[sample]

    def shared(self, key: Hashable, make: Callable[..., Made], *arguments: object) -> Made:
        """Something that several models need, made once."""
        if key not in self._cache:
            self._cache[key] = make(*arguments)
        return self._cache[key]


class _Blockwise:
    """Always draws a whole block, so that no replication depends on which others are wanted."""

    is_blockwise = True

    def regressors(self, rng: np.random.Generator, count: int, n: int, kept: slice) -> Drawn:
        """The columns and rows of the `kept` data sets among `count`."""
        raise NotImplementedError

    def draw(self, seed: int, cell: Mapping[str, float], wanted: range) -> Samples:
        n = int(cell["n"])
        count = block_size(n)
        block, first = divmod(wanted.start, count)
        rng, kept = Streams(seed, cell).of_block(block), slice(first, first + len(wanted))
        columns, rows = self.regressors(rng, count, n, kept)
        return Samples(columns, rng.random((count, n))[kept], rows)

    def pilot(self, cell: Mapping[str, float]) -> Samples:
        """One large data set, the same for every seed."""
        rng = Streams(0, {}).of_block(0)
        columns, rows = self.regressors(rng, 1, PILOT_ROWS, slice(0, 1))
        return Samples(columns, rng.random((1, PILOT_ROWS)), rows)


@dataclass(frozen=True, eq=False)
class ResampledRows(_Blockwise):
    """Rows resampled with replacement: evenly, or by the running total of their weights."""

    columns: Columns
    size: int
    cumulative: Floats | None = None

    def describe(self) -> str:
        return f"{self.size} rows, resampled"

    def regressors(self, rng: np.random.Generator, count: int, n: int, kept: slice) -> Drawn:
        if self.cumulative is None:
            return self.columns, rng.integers(self.size, size=(count, n), dtype=np.intp)[kept]
        marks = rng.random((count, n))[kept] * self.cumulative[-1]
        return self.columns, self.cumulative[:-1].searchsorted(marks, side="right")


@dataclass(frozen=True, eq=False)
class DescribedRegressors(_Blockwise):
    distribution: JointDistribution

    def describe(self) -> list[list[str]]:
        return [
            [str(name), "".join(str(given).split()) if isinstance(given, str | dict) else "custom"]
            for name, given in self.distribution.descriptions.items()
        ]

    def regressors(self, rng: np.random.Generator, count: int, n: int, kept: slice) -> Drawn:
        columns = self.distribution.draw(rng, count * n)
        return {name: x[kept.start * n : kept.stop * n] for name, x in columns.items()}, None


@dataclass(frozen=True, eq=False)
class FunctionDrawn:
    """`function(rng, n)` gives the columns of a data set. A truth also takes the grid's values.

    The columns that are `needed` may have no gaps.
    """

    function: Callable[..., object]
    needed: frozenset[str]
    is_truth: bool = False
    is_blockwise = False

    def describe(self) -> str:
        return "drawn by a function"

    def draw(self, seed: int, cell: Mapping[str, float], wanted: range) -> Samples:
        return self._draw(Streams(seed, cell), cell, wanted)

    def pilot(self, cell: Mapping[str, float]) -> Samples:
        """Several data sets as one, since the function may allow only certain sizes."""
        parts = self._draw(Streams(0, {}), cell, range(ceil(PILOT_ROWS / cell["n"])))
        return Samples(parts.columns, parts.uniforms.reshape(1, -1))

    def _draw(self, streams: Streams, cell: Mapping[str, float], wanted: range) -> Samples:
        n = int(cell["n"])
        settings = {k: v for k, v in cell.items() if k != "n"} if self.is_truth else {}
        tables, uniforms = [], np.empty((len(wanted), n))
        for number, row in zip(wanted, uniforms, strict=True):
            rng = streams.of_replication(number)
            rng.random(out=row)
            tables.append(_as_columns(self.function(rng, n, **settings), n))
        if any(table.keys() != tables[0].keys() for table in tables):
            raise InputError("The function that draws the data must always give the same columns.")
        columns = {name: _joined([table[name] for table in tables]) for name in tables[0]}
        for name, x in columns.items():
            if name in self.needed and x.dtype.kind == "f" and not np.isfinite(x).all():
                raise InputError(
                    f"The function that draws the data gave NaN or infinity in {name!r}."
                )
        return Samples(columns, uniforms)


Population: TypeAlias = ResampledRows | DescribedRegressors | FunctionDrawn


def columns_of(table: object) -> Columns:
    """The columns of a pandas or polars frame, with categories kept as such."""
    from nonnest.data.frames import to_pandas

    return {
        name: column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        for name, column in to_pandas(table).items()
    }


def _as_columns(table: object, n: int) -> Columns:
    if isinstance(table, Mapping):
        columns = {k: x if hasattr(x, "categories") else np.asarray(x) for k, x in table.items()}
    else:
        columns = columns_of(table) if hasattr(table, "columns") else {}
    if not columns or any(column.shape != (n,) for column in columns.values()):
        raise InputError(
            "The function that draws the data must return a frame, or a dict of columns, "
            f"with exactly n = {n} rows."
        )
    # The function may fill the same buffers on its next call.
    return {name: column.copy() for name, column in columns.items()}


def _joined(parts: list[Column]) -> Column:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import pandas as pd

    return pd.concat(map(pd.Series, parts)).array
