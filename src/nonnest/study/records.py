"""The finished replications of a study: one record each, kept by cell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from nonnest.errors import InputError


class RecordStore:
    """Structured arrays with a "replication" field, and the seconds spent on them by phase.

    Records may arrive in any order, or twice: a replication's number decides all of it.
    """

    def __init__(self, n_cells: int, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.seconds: dict[str, float] = defaultdict(float)
        self._chunks = [[np.empty(0, dtype)] for _ in range(n_cells)]

    def __len__(self) -> int:
        return len(self._chunks)

    def add(self, cell: int, records: np.ndarray) -> None:
        if records.dtype != self.dtype:
            raise InputError(
                "Parts of this study keep different statistics. Run all of it with the same "
                "release of nonnest, on every machine."
            )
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
        records = chunks[0]
        return records if below is None else records[: records["replication"].searchsorted(below)]

    def gaps(self, cell: int, wanted: range) -> list[range]:
        """The runs of `wanted` replications that are not yet finished."""
        done = self.records(cell, wanted.stop)["replication"]
        fences = np.r_[wanted.start - 1, done[done >= wanted.start], wanted.stop]
        before = np.flatnonzero(np.diff(fences) > 1)
        return [range(fences[i] + 1, fences[i + 1]) for i in before]

    def _joined(self, chunks: list[np.ndarray]) -> np.ndarray:
        chunks = sorted(chunks, key=lambda chunk: chunk["replication"][:1].tolist())
        # NumPy copies plain bytes many times faster than it copies field by field.
        raw = np.concatenate([chunk.view(f"V{self.dtype.itemsize}") for chunk in chunks])
        numbers = raw.view(self.dtype)["replication"]
        if (np.diff(numbers) <= 0).any():
            raw = raw[np.unique(numbers, return_index=True)[1]]
        return raw.view(self.dtype)
