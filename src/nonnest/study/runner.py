"""Running the replications that a store lacks, in short tasks, over joblib."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from nonnest._parallel import count_workers, run_tasks
from nonnest.study.memory import reused_pages
from nonnest.study.records import RecordStore
from nonnest.study.simulation import Cell, Finished, Simulation, Task
from nonnest.study.streams import block_size

TASK_SECONDS = 0.1
# A compiled design holds the GIL for about a tenth of its time, which limits this many threads.
_MOST_THREADS = 8
_PROCESS_START_SECONDS = 2.0


@dataclass
class Pace:
    """The seconds that the latest replication took, and its rows. Results never depend on it."""

    seconds: float
    n: int
    is_compiled: bool

    def estimate(self, n: int) -> float:
        # Python's overhead does not shrink with the sample.
        return self.seconds * max(n / self.n, 0 if self.is_compiled else 1) + 1e-9


@dataclass(eq=False)
class Runner:
    simulation: Simulation
    cells: Sequence[Cell]
    seed: int
    pace: Pace
    n_jobs: int | None
    progress: bool | None

    def fill(
        self, store: RecordStore, wanted: Sequence[range], on_progress: Callable[[], None]
    ) -> None:
        """Bring each cell's records up to its `wanted` replications."""
        gaps = [
            Task(index, cell, gap)
            for index, cell in enumerate(self.cells)
            for gap in store.gaps(index, wanted[index])
        ]
        if not gaps:
            return
        workers = count_workers(self.n_jobs)
        seconds = sum(self.pace.estimate(gap.cell.n) * len(gap.replications) for gap in gaps)
        crowded = workers > _MOST_THREADS and seconds > _MOST_THREADS * _PROCESS_START_SECONDS
        results = run_tasks(
            partial(_work, self.simulation, self.seed),
            self._split(gaps, workers),
            n_jobs=self.n_jobs,
            total=sum(len(gap.replications) for gap in gaps),
            size=lambda finished: len(finished.records),
            progress=self.progress,
            label="Replications",
            prefer="threads" if self.simulation.is_compiled and not crowded else "processes",
        )
        with closing(results):
            for index, records, spent in results:
                store.add(index, records)
                store.add_seconds(spent)
                self.pace.seconds = sum(spent.values()) / len(records)
                self.pace.n = self.cells[index].n
                on_progress()

    def _split(self, gaps: list[Task], workers: int) -> Iterator[Task]:
        """Tasks of whole blocks where possible, which shrink so that workers finish together."""
        rows_left = sum(gap.cell.n * len(gap.replications) for gap in gaps)
        for index, cell, gap in gaps:
            block, start = block_size(cell.n), gap.start
            while start < gap.stop:
                each = self.pace.estimate(cell.n)
                fair = each * rows_left / cell.n / (2 * workers)
                seconds = min(max(fair, TASK_SECONDS / 10), TASK_SECONDS)
                stop = start + max(1, int(seconds / each))
                if stop - stop % block > start:
                    stop -= stop % block
                stop = min(stop, gap.stop)
                yield Task(index, cell, range(start, stop))
                rows_left -= cell.n * (stop - start)
                start = stop


def _work(simulation: Simulation, seed: int, task: Task) -> Finished:
    with reused_pages():
        return simulation.run(seed, task)
