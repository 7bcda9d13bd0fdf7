"""Memory: refusing a study that cannot fit, and reusing pages from block to block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from nonnest.errors import InputError
from nonnest.study.streams import BATCH_ROWS

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# glibc takes requests below 128 KiB from its heap, and adapts to those of up to 32 MiB.
_SMALL_BYTES, _LARGE_BYTES = 120_000, 31 * 2**20
_PIECES = 270
_MALLOC_SETTINGS = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES")


@contextmanager
def reused_pages() -> Iterator[None]:
    """Keep malloc from handing back each block's memory, only to fault it in for the next.

    No setting is changed. glibc keeps freed memory by itself once it has seen one large array.
    Where its thresholds are fixed, as on Dask's workers, a piece held at the top of the heap keeps
    the room below it.
    """
    np.empty(_LARGE_BYTES, np.uint8)
    are_fixed = any(map(os.environ.get, _MALLOC_SETTINGS))
    pieces = [np.empty(_SMALL_BYTES, np.uint8) for _ in range(_PIECES if are_fixed else 0)]
    del pieces[:-1]
    yield


def available_bytes() -> float:
    """The machine's memory, or its container's limit. Infinite where the system does not say."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_rows(n: int, row_bytes: int = 128, workers: int = 1) -> None:
    """The default is what the smallest design needs."""
    needed = max(n, BATCH_ROWS) * row_bytes * workers
    _check(needed, f"for samples of {n:,} rows", "Use a smaller n, or fewer jobs.")


def check_records(count: int, size: int) -> None:
    """Records are copied once, when they are put in order."""
    remedy = "Use fewer replications or cells, or run shards on several machines."
    _check(2 * count * size, f"to keep {count:,} replications", remedy)


def _check(needed: float, purpose: str, remedy: str) -> None:
    available = available_bytes()
    if needed > available:
        raise InputError(
            f"This study is too large for memory: it needs about {needed / 1e9:,.1f} GB "
            f"{purpose}, and there are {available / 1e9:,.1f} GB. {remedy}"
        )
