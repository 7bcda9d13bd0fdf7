"""Drawing, fitting and testing some of a study's replications."""

from __future__ import annotations

import time
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nonnest._typing import Floats
from nonnest.data.arrays import as_codes
from nonnest.families.outcomes import Outcomes
from nonnest.study.distributions import Column, Columns
from nonnest.study.fitters import Fitter, ModelFitter
from nonnest.study.matchups import Matchup
from nonnest.study.outcome_codes import Measured
from nonnest.study.populations import OUTCOME, Population, Samples
from nonnest.study.streams import BATCH_ROWS, BLOCK_ROWS, by_block

if TYPE_CHECKING:
    import pandas as pd

PHASES = ("draw", "fit", "test")


class Cell(NamedTuple):
    """A point of the grid: its values, the true parameters there, and each fitter's start."""

    values: Mapping[str, float]
    params: Floats | None
    starts: tuple[Floats | None, ...]

    @property
    def n(self) -> int:
        return int(self.values["n"])


@dataclass(frozen=True, eq=False)
class DataProcess:
    """How data arise. Without a `truth`, the population's own function draws the outcomes too.

    `outcomes` are None if y is a measurement, and `outcome_names` are y's columns in a frame.
    `responses` give each column that the user's formulas read outcomes from, by outcome.
    The column of any clusters must not replace one of `regressors`.
    """

    population: Population
    truth: ModelFitter | None
    outcomes: Outcomes | None
    outcome_names: tuple[str, ...]
    responses: Mapping[str, Column | Measured]
    regressors: frozenset[str]

    def draw(self, seed: int, cell: Cell, wanted: range) -> Samples:
        return self._completed(self.population.draw(seed, cell.values, wanted), cell)

    def pilot(self, cell: Cell) -> Samples:
        """One large sample. It holds every outcome, however rare, so that models can be fitted."""
        pilot = self._completed(self.population.pilot(cell.values), cell)
        if self.truth and self.outcomes:
            absent = np.flatnonzero(np.bincount(pilot.y[0], minlength=len(self.outcomes.sets)) == 0)
            pilot.y[0, : len(absent)] = absent
        return pilot

    def frame(self, samples: Samples, sample: int) -> pd.DataFrame:
        import pandas as pd

        rows, y = samples.rows_of(sample), samples.y[sample]
        columns: Columns = {name: column[rows] for name, column in samples.columns.items()}
        spelt = {
            name: x(y) if isinstance(x, Measured) else x[y] for name, x in self.responses.items()
        }
        names = self.outcome_names
        if self.truth and names == (OUTCOME,) and OUTCOME in columns:
            names = ("outcome",)
        drawn = dict(zip(names, y.reshape(len(y), -1).T, strict=True))
        if samples.weights is not None:
            columns[_unused("weight", columns)] = samples.weights[sample]
        if samples.clusters is not None and (design := self.population.cluster_design):
            columns[_unused(design.column, self.regressors)] = samples.clusters[sample]
        return pd.DataFrame(drawn | columns | spelt)

    def _completed(self, samples: Samples, cell: Cell) -> Samples:
        if self.truth and cell.params is not None:
            design, error_sd = self.population.cluster_design, cell.values.get("error_sd", 1.0)
            order = design.outcome_order if design else None
            samples.y = self.truth.simulate(samples, cell.params, error_sd, order)
        elif len(self.outcome_names) > 1:
            y = np.stack([samples.columns[name] for name in self.outcome_names], -1, dtype=float)
            samples.y = y.reshape(*samples.shape, -1)
        else:
            y = np.asarray(samples.columns[OUTCOME])
            y = as_codes(y, len(self.outcomes.sets)) if self.outcomes else y
            samples.y = y.reshape(samples.shape)
        return samples


class Task(NamedTuple):
    position: int
    cell: Cell
    replications: range


class Finished(NamedTuple):
    position: int
    records: np.ndarray
    seconds: dict[str, float]


@dataclass(frozen=True, eq=False)
class Simulation:
    """All that a worker needs. The first fitter meets each of the others, in `matchups`."""

    process: DataProcess
    fitters: tuple[Fitter, ...]
    matchups: tuple[Matchup, ...]
    search: bool

    @property
    def is_compiled(self) -> bool:
        """Whether no Python runs between replications."""
        return (
            self.process.population.is_blockwise
            and all(fitter.is_compiled for fitter in self.fitters)
            and all(each.is_batched and not each.own_tests for each in self.matchups)
        )

    @property
    def row_bytes(self) -> int:
        """Roughly what a worker holds for each row: its regressors, and its scores if needed."""
        return 8 * sum(8 + f.n_params * (6 if f.derivatives else 1) for f in self.fitters)

    def run(self, seed: int, task: Task) -> Finished:
        seconds, chunks = dict.fromkeys(PHASES, 0.0), []
        # Sums over clusters are padded block by block, and Python's fits gain nothing from more.
        joins = self.is_compiled and not self.process.population.has_clusters
        for wanted in by_block(task.replications, task.cell.n, BATCH_ROWS if joins else BLOCK_ROWS):
            with _timed(seconds, "draw"):
                samples = self.process.draw(seed, task.cell, wanted)
            fields = self.analyse(samples, task.cell, seconds)
            chunks.append({"replication": np.arange(wanted.start, wanted.stop)} | fields)
        with _timed(seconds, "test"):
            records = pack(chunks)
        return Finished(task.position, records, seconds)

    def analyse(
        self, samples: Samples, cell: Cell, seconds: dict[str, float]
    ) -> dict[str, np.ndarray]:
        """Fit every fitter to the samples and test every matchup: what is kept, by field."""
        with _timed(seconds, "fit"):
            fits = [
                fitter.fit(samples, start, self.search)
                for fitter, start in zip(self.fitters, cell.starts, strict=True)
            ]
        results = [fit.results for fit in fits]
        kept: dict[str, np.ndarray] = {
            "status": np.array([each.status for each in results], np.int8).T,
            "evaluations": np.array([each.evaluations for each in results], np.int32).T,
            "iterations": np.array([each.iterations for each in results], np.int32).T,
        }
        if self.fits_truth:
            # The batch's standard errors are those of independent, unweighted rows.
            is_plain = samples.clusters is None and samples.weights is None
            kept |= {
                "params": results[0].params,
                "bse": results[0].bse * (1 if is_plain else np.nan),
            }
        with _timed(seconds, "test"):
            for number, (matchup, rival) in enumerate(zip(self.matchups, fits[1:], strict=True)):
                kept |= {
                    f"{number}.{k}": v
                    for k, v in matchup.reduce(fits[0], rival, samples.sampling).items()
                }
        return kept

    @property
    def fits_truth(self) -> bool:
        return self.process.truth is self.fitters[0]


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def pack(chunks: list[dict[str, np.ndarray]]) -> np.ndarray:
    """One record a replication, little-endian on every machine."""
    fields = [(k, v.dtype.newbyteorder("<"), v.shape[1:]) for k, v in chunks[0].items()]
    records = np.empty(sum(len(chunk["replication"]) for chunk in chunks), fields)
    for name in chunks[0]:
        np.concatenate([chunk[name] for chunk in chunks], out=records[name])
    return records


@contextmanager
def _timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[phase] = seconds.get(phase, 0.0) + time.perf_counter() - started
