"""The command line: how soon it answers, and what it adds to reading and fitting."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

import nonnest
from nonnest.cli.main import main
from timing import Case

CRISIS = Path(__file__).parents[1] / "examples" / "crisis.csv"
GAME, PROBIT = "a + r ~ x1 | 0 + x2 | x3 + d | z1 + g", "war ~ x1 + x2 + x3 + d + z1 + g"
HELP_SECONDS = 0.2


def cases(quick: bool) -> Iterator[Case]:
    command = [sys.executable, "-m", "nonnest", "--help"]
    yield Case(
        "nonnest --help",
        lambda: subprocess.run(command, capture_output=True, check=True),
        lambda: time.sleep(HELP_SECONDS),
        f"a budget of {HELP_SECONDS} s",
        target=1,
    )
    n_rows = 100_000 if quick else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.csv")
        rows = np.random.default_rng(0).integers(900, size=n_rows)
        pd.read_csv(CRISIS, dtype=str).take(rows).to_csv(path, index=False)
        yield Case(
            f"read 9 of 12 columns of a CSV, {n_rows:,} rows",
            lambda: nonnest.read(path, ["a", "r", "x1", "x2", "x3", "d", "z1", "g", "war"]),
            lambda: pd.read_csv(path),
            "pandas.read_csv",
        )
        yield Case(
            f"nonnest compare, {n_rows:,} rows",
            lambda: _compare(path),
            lambda: _read_and_fit(path),
            "pandas.read_csv and the fits",
            target=0.5,
        )


def _compare(path: Path) -> None:
    with redirect_stdout(StringIO()):
        assert main(["compare", str(path), "--strategic", GAME, "--probit", PROBIT]) == 0


def _read_and_fit(path: Path) -> None:
    data = pd.read_csv(path)
    nonnest.Strategic.from_formula(GAME, data).fit()
    nonnest.Probit.from_formula(PROBIT, data).fit()
