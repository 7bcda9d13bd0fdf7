import html
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import nonnest
from nonnest.errors import InputError
from nonnest.report.tables import render

DATA = pd.read_csv(Path(__file__).parents[2] / "examples" / "crisis.csv")
AWKWARD = ["a_b & 5% <i>|#{}", "=$x^2$ ~ \\relax", "[1] *β*"]


@pytest.fixture(scope="module")
def fits():
    return [
        nonnest.Strategic.from_formula("y ~ x1 | 0 | x3 | z1", DATA).fit(),
        nonnest.Strategic.from_formula("y ~ x2 | 0 | x3 | z2", DATA).fit(),
        nonnest.Probit(DATA.war, DATA[["x1", "x3", "z1"]].set_axis(AWKWARD, axis=1)).fit(),
    ]


def rows(document, block=1):
    return [list(row) for row in document.blocks[block].rows]


def test_estimates_stand_above_their_errors_and_equations_stay_together(fits):
    shown = rows(nonnest.table(*fits[:2], digits=2, stars=True))
    assert [row[0] for row in shown[:6:2]] == ["u11:Intercept", "u11:x1", "u11:x2"]
    assert shown[2] == ["u11:x1", f"{fits[0].params[1]:.2f}***", ""]
    assert shown[3] == ["", f"({fits[0].bse[1]:.2f})", ""]


def test_small_numbers_are_not_shown_as_zero():
    fit = nonnest.Probit(DATA.war, DATA.z1 * 1e9).fit()
    assert float(rows(nonnest.table(fit))[0][1]) == pytest.approx(fit.params[0], rel=0.01)


def test_bootstrap_errors_replace_the_others(fits):
    draws = fits[0].bootstrap(20, seed=0)
    assert rows(nonnest.table(fits[0], bootstraps=[draws]))[1][1] == f"({draws.bse[0]:.3f})"
    with pytest.raises(InputError, match="these fits"):
        nonnest.table(fits[1], bootstraps=[draws])


def test_the_tests_are_those_of_compare(fits):
    comparison = nonnest.compare(*fits[:2], names=["right", "wrong"])
    table = nonnest.table(*fits[:2], tests=comparison)
    assert rows(table, -2)[0][1] == "right"
    assert table == nonnest.table(*fits[:2], names=["right", "wrong"])
    with pytest.raises(InputError, match="these fits"):
        nonnest.table(*fits[1:], tests=comparison)


def test_names_stay_text_in_html_and_markdown():
    page = render(AWKWARD, [AWKWARD], "html")
    assert "<i>" not in page
    assert all(html.unescape(page).count(name) == 2 for name in AWKWARD)
    last = render(AWKWARD, [AWKWARD], "markdown").splitlines()[-1]
    assert last.replace(r"\|", "").count("|") == 4
    assert r"a\_b &amp; 5% &lt;i&gt;" in last


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_without_packages(fits, tmp_path):
    table = nonnest.table(*fits, names=AWKWARD, stars=True).as_latex()
    source = rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "table.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "table.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
