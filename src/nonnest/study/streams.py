"""Random streams, laid out so that a replication's data depend on its number alone."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping

import numpy as np

BLOCK_ROWS = 2**15  # Drawn from one stream. Another size would give every seed other data.
# Enough rows to make Python's share of the work small, and few enough to stay in the cache.
BATCH_ROWS = 3 * BLOCK_ROWS


def block_size(n: int) -> int:
    """How many replications of `n` rows are drawn together."""
    return max(1, BLOCK_ROWS // n)


def by_block(replications: range, n: int, rows: int = BLOCK_ROWS) -> Iterator[range]:
    """Split consecutive replications into runs of whole blocks, with at most `rows` if they can."""
    size = block_size(n) * max(1, rows // max(n, BLOCK_ROWS))
    for first in range(replications.start // size * size, replications.stop, size):
        yield range(max(first, replications.start), min(first + size, replications.stop))


class Streams:
    """The streams of one cell, keyed by its own values and not by its place in the grid."""

    def __init__(self, seed: int, values: Mapping[str, float]) -> None:
        text = json.dumps([seed, sorted(values.items())])
        self._entropy = int.from_bytes(hashlib.sha256(text.encode()).digest()[:16], "little")

    def of_block(self, number: int) -> np.random.Generator:
        return self._generator(0, number)

    def of_replication(self, number: int) -> np.random.Generator:
        return self._generator(1, number)

    def _generator(self, *key: int) -> np.random.Generator:
        sequence = np.random.SeedSequence(self._entropy, spawn_key=key)
        return np.random.Generator(np.random.SFC64(sequence))
