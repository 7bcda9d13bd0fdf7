import json

import pandas as pd
import pytest

from nonnest.cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command on a path or a frame, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, file, *arguments, status=0, prints=False):
        if isinstance(file, pd.DataFrame):
            file.to_csv("data.csv", index=False)
            file = "data.csv"
        try:
            actual = main([command, str(file), *arguments])
        except SystemExit as stop:
            actual = stop.code
        out, err = capsys.readouterr()
        assert actual == status, err
        if status:
            assert (bool(out), err.count("\n")) == (prints, 1)
            return err
        assert err == ""
        return json.loads(out) if arguments[-1] == "--json" else out

    return run
