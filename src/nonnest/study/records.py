"""The finished replications of a study: one record each, kept by cell."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from nonnest.errors import InputError


class RecordStore:
    """Structured arrays with a "replication" field, and the seconds spent on them by phase.

    Each chunk is in order. Chunks may arrive in any order, or twice: a replication's number
    decides all of it.
    """

    def __init__(self, n_cells: int, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.seconds: dict[str, float] = defaultdict(float)
        self._chunks: list[list[np.ndarray]] = [[] for _ in range(n_cells)]

    def __len__(self) -> int:
        return len(self._chunks)

    def add(self, cell: int, records: np.ndarray) -> None:
        if records.dtype != self.dtype:
            raise InputError(
                "Parts of this study keep different statistics. Run all of it with the same "
                "release of nonnest, on every machine."
            )
        if len(records):
            self._chunks[cell].append(records)

    def add_seconds(self, seconds: Mapping[str, float]) -> None:
        for phase, spent in seconds.items():
            self.seconds[phase] += spent

    def absorb(self, other: RecordStore) -> None:
        for cell in range(len(self)):
            self.add(cell, other.records(cell))
        self.add_seconds(other.seconds)

    def records(self, cell: int, below: int | None = None) -> np.ndarray:
        """A cell's records in order: all of them, or those with numbers `below` a limit."""
        chunks = self._chunks[cell]
        if len(chunks) > 1:
            chunks[:] = [self._joined(chunks)]
        records = chunks[0] if chunks else np.empty(0, self.dtype)
        return records if below is None else records[: bisect_left(records["replication"], below)]

    def gaps(self, cell: int, wanted: range) -> list[range]:
        """The runs of `wanted` replications that are not yet finished."""
        done, gaps, start = self.records(cell, wanted.stop), [], wanted.start
        for run in _consecutive_runs(done) if len(done) else ():
            first = int(run["replication"][0])
            gaps.append(range(start, first))
            start = max(start, first + len(run))
        return [gap for gap in (*gaps, range(start, wanted.stop)) if gap]

    def _joined(self, chunks: list[np.ndarray]) -> np.ndarray:
        """In order and without repeats, by one copy: the check of memory allows for no more."""
        runs = [run for chunk in chunks for run in _consecutive_runs(chunk)]
        kept, end = [], 0
        for run in sorted(runs, key=lambda run: run["replication"][0]):
            first = int(run["replication"][0])
            if first + len(run) > end:
                # NumPy copies plain bytes many times faster than it copies field by field.
                kept.append(run[max(end - first, 0) :].view(f"V{self.dtype.itemsize}"))
                end = first + len(run)
        return np.concatenate(kept).view(self.dtype)


def _consecutive_runs(records: np.ndarray) -> list[np.ndarray]:
    return np.split(records, _skips(records["replication"]) + 1)


def _skips(numbers: np.ndarray) -> np.ndarray:
    """The positions after which rising numbers skip some."""
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return np.empty(0, int)
    return np.flatnonzero(np.diff(numbers) > 1)
