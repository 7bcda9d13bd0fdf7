"""The paper's study, and the commands that run studies."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nonnest
from nonnest.cli.main import main
from study_designs import assert_identical

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = """\
n = [80, 200]
seed = 1
replications = 40
{top}
[regressors]
x = "normal(0, 1)"
z = "uniform(-1, 1)"
[truth]
model = "probit"
formula = "x"
params = {{ Intercept = 0, x = 1 }}
[[rivals]]
name = "=other"
model = "logit"
formula = "{formula}"
"""


def small(folder, top="", formula="z + I(z**2)"):
    path = folder / "study.toml"
    path.write_text(SMALL.format(top=top, formula=formula))
    return str(path)


def test_all_sixty_published_figures():
    frame = nonnest.replicate(seed=1).to_frame()
    gaps = (frame.power - frame.published).abs()
    assert len(gaps) == 60
    assert gaps.max() < 0.03
    assert gaps.mean() < 0.006


def test_choices_follow_the_papers_one_sided_rules():
    study = nonnest.replicate(150, seed=2)
    rows = study.statistics().query("n == 100")
    # The paper's example: B >= 58 has the level 0.0666, which is that of z >= 1.5015606.
    assert stats.binom.sf(57, 100, 0.5) == pytest.approx(0.0666, abs=1e-4)
    for test, (low, high) in {"clarke": (42, 58), "vuong": (-1.5015606, 1.5015606)}.items():
        kept = rows[rows.test == test]
        expected = np.select([kept.statistic >= high, kept.statistic <= low], [1, 2])
        assert list(kept.choice) == list(np.take(["neither", "right", "wrong"], expected))
    assert "wrong" in {*rows.choice}


def test_the_command_prints_both_tables_without_pandas():
    code = (
        "import sys; from nonnest.cli.main import main\n"
        "main(['replicate', '--replications', '20', '--jobs', '1'])\n"
        "assert not {'pandas', 'formulaic', 'scipy.stats'} & {*sys.modules}"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (printed.returncode, printed.stderr) == (0, "")
    for text in ("Table 1", "Table 2", "published", "0.351", "mc_se", "wrong", "failed"):
        assert text in printed.stdout


def test_the_example_file_is_the_papers_study(tmp_path):
    file, table = str(tmp_path / "paper.ckpt"), tmp_path / "tables.csv"
    common = ["--replications", "30", "--seed", "3"]
    assert main(["power", str(EXAMPLES / "paper.toml"), *common, "--checkpoint", file]) == 0
    assert main(["replicate", *common, "--csv", str(table)]) == 0
    study = nonnest.replicate(30, seed=3)
    assert_identical(nonnest.Study.load(file), study)
    pd.testing.assert_frame_equal(pd.read_csv(table), study.to_frame())


def test_a_truth_fitted_to_a_data_file(tmp_path, capsys):
    for name in ("crisis.toml", "crisis.csv"):
        shutil.copy(EXAMPLES / name, tmp_path)
    command = ["power", str(tmp_path / "crisis.toml"), "--replications", "5"]
    assert main(command) == 0
    assert "simulated from strategic" in capsys.readouterr().out
    assert main([*command, "--csv", str(tmp_path / "crisis.csv")]) == 1


def test_shards_merge_and_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    study = small(tmp_path, top="correlation.x.z = 0.4")
    shards = [str(tmp_path / f"{number}.ckpt") for number in (1, 2)]
    for number, path in enumerate(shards, 1):
        assert main(["power", study, "--shard", f"{number}/2", "--checkpoint", path]) == 0
    capsys.readouterr()
    tables = set()
    for arguments in ([study], ["--merge", *shards], [study, "--merge", shards[0]]):
        assert main(["power", *arguments, "--csv", "-"]) == 0
        tables.add(capsys.readouterr().out)
    assert len(tables) == 1
    assert "\n'=other,80," in tables.pop()
    assert main(["power", "--merge", shards[0], "--plot", str(tmp_path / "curves.svg")]) == 0
    assert "missing" in capsys.readouterr().err
    assert "against =other" in (tmp_path / "curves.svg").read_text()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": "eror_sd = 2"}, "Did you mean 'error_sd'?"),
        ({"top": "alpha = '5%'"}, "alpha in the study must be"),
        ({"top": "alpha = "}, "line 4"),
        ({"top": "tests = [[1]]"}, "Each test must be one of"),
        ({"formula": "zz"}, "Did you mean 'z'?"),
        ({"formula": "I(print(z))"}, "print"),
        ({"formula": 'z"\nformla = "z'}, "Did you mean 'formula'?"),
        ({"formula": 'z"\nalternative = "less'}, "top of the file"),
        ({"formula": 'z"\nlink = "logit'}, "no option 'link'"),
        ({"formula": "y ~ z"}, "no left side"),
    ],
)
def test_a_faulty_study_file_gets_one_line(tmp_path, capsys, parts, message):
    assert main(["power", small(tmp_path, **parts)]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_a_study_file_reads_its_data_as_fit_does(tmp_path, capsys):
    data = pd.read_csv(EXAMPLES / "crisis.csv")
    text = (EXAMPLES / "crisis.toml").read_text().replace("[100, 300, 1000]", "300")

    def run(frame, keys=""):
        frame.to_csv(tmp_path / "crisis.csv", index=False)
        (tmp_path / "study.toml").write_text(f"replications = 1e1\n{keys}\n{text}")
        main(["power", str(tmp_path / "study.toml"), "--csv", "-"])
        return capsys.readouterr()

    gaps = data.assign(x1=data.x1.mask(data.index < 30))
    assert run(gaps.fillna({"x1": -99}), "missing = [-99]").out == run(gaps).out != ""
    assert "'South'" in run(data.assign(g=data.g.mask(data.index == 5, "South"))).err
    assert "the key sheet" in run(data, "sheet = 'A'").err


def test_shards_of_another_design_leave_no_file(tmp_path, capsys):
    shard, whole = str(tmp_path / "1.ckpt"), tmp_path / "whole.ckpt"
    assert main(["power", small(tmp_path), "--shard", "1/2", "--checkpoint", shard]) == 0
    joining = ["--merge", shard, "--checkpoint", str(whole)]
    assert main(["power", small(tmp_path, formula="z"), *joining]) == 1
    assert not whole.exists()
    assert main(["power", small(tmp_path), *joining]) == 0
    assert nonnest.Study.load(whole).complete


def test_replicate_takes_another_rule_but_no_other_design():
    assert nonnest.replicate(2, seed=1, alpha=0.02).rule().alpha == 0.02
    with pytest.raises(nonnest.InputError, match="not 'n'"):
        nonnest.replicate(2, n=70)
