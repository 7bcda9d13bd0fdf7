"""help() on every public name says what it takes and returns, with an example that runs."""

import doctest
import inspect
import pkgutil
import shutil
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest

import nonnest

ROOT = Path(__file__).parents[1]
PUBLIC = [name for name in nonnest.__all__ if callable(getattr(nonnest, name))]
# Users are handed these, and never call them.
RETURNED = ("Fit", "Study", "InputError")
WITH_EXAMPLES = [
    module.name
    for module in pkgutil.walk_packages(nonnest.__path__, "nonnest.")
    if not module.name.startswith("nonnest._")
    and ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]


@pytest.mark.parametrize("name", PUBLIC)
def test_help_covers_every_argument(name):
    named = getattr(nonnest, name)
    text = inspect.getdoc(named)
    assert ">>>" in text
    if name in RETURNED:
        return
    listed = text.partition("Parameters\n---")[2].partition("Examples\n---")[0]
    headings = {
        word.strip("*,:")
        for line in listed.splitlines()
        if line[:1] != " "
        for word in line.split()
    }
    assert set(inspect.signature(named).parameters) - headings == set()
    assert inspect.isclass(named) or "Returns\n---" in text


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_print_what_they_show(module, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(import_module(module), optionflags=flags)
    assert (failed, attempted > 0) == (0, True)
