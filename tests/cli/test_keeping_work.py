"""Work is neither begun in vain nor thrown away."""

import errno
import signal
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import nonnest
from nonnest.cli.main import main

CRISIS = Path(__file__).parents[2] / "examples" / "crisis.csv"
MODELS = "--probit", "war ~ x1", "--logit", "war ~ z1"
STUDY = "--replications", "2", "--jobs", "1"


def refuse(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_folder_that_takes_no_file_is_refused_before_the_work(run, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    message = "Cannot write 'o.csv': No space"
    assert message in run("fit", "absent.csv", *MODELS, "--csv", "o.csv", status=1)
    assert message in run("power", "absent.toml", "--csv", "o.csv", status=1)


def test_a_failed_plot_costs_no_table(run, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", refuse)
    outputs = "--plot", "o.png", "--csv", "o.csv", "--latex", "o.tex"
    assert "o.png was not written" in run(
        "compare", CRISIS, *MODELS, *outputs, status=1, prints=True
    )
    assert sorted(path.name for path in Path().iterdir()) == ["o.csv", "o.tex"]
    assert len(pd.read_csv("o.csv")) == 1


def test_a_failed_table_costs_no_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(nonnest.Study, "to_frame", lambda *_: refuse())
    monkeypatch.setattr(nonnest.Study, "plot", lambda _: pd.Series([1, 2]).plot())
    outputs = "--csv", str(tmp_path / "o.csv"), "--plot", str(tmp_path / "o.svg")
    assert main(["replicate", *STUDY, *outputs]) == 1
    assert "Table 1" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["o.svg"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_during_writing_leaves_no_draft(run, monkeypatch, number, status):
    before = signal.getsignal(number)
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(number))
    run("fit", CRISIS, *MODELS, "--csv", "o.csv", status=status)
    assert list(Path().iterdir()) == []
    assert signal.getsignal(number) == before
