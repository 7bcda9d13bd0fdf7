"""One call that says which of several models the data support."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from math import isfinite
from string import ascii_lowercase
from typing import TYPE_CHECKING

import numpy as np

from nonnest.comparison import summary
from nonnest.comparison.candidates import Cluster
from nonnest.comparison.pair import UNCOUNTED
from nonnest.comparison.ranking import Place, Ranking
from nonnest.comparison.record import CORRECTIONS
from nonnest.comparison.rivals import Rivals
from nonnest.comparison.verdict import Finding, PairRow, RowDifferences, examine
from nonnest.errors import InputError, check_choice, check_share, suggestion
from nonnest.report.document import Document, Reportable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_MODELS = 100


def compare(
    *fits: object,
    names: Sequence[str] | None = None,
    against: str | None = None,
    alpha: float = 0.05,
    correction: str = "auto",
    outcome: int | str | None = None,
    cluster: Cluster = None,
    **named_fits: object,
) -> Comparison:
    """Rank two or more fits of the same rows, and say which of them may be the best.

    Each verdict rests on the test that holds its level for that pair: Shi's for non-nested
    models, the wild score test for nested ones, and the adjusted z where a model is collapsed or
    penalised.

    Parameters
    ----------
    *fits, **named_fits
        Up to 100 fits, statsmodels results or objects with `llobs` and `n_params`, or one list or
        dict of them. They are called a, b, c unless keywords, a dict or `names` name them.
    names
        A name for each of `fits`.
    against
        The name of one model. Only its pairs are tested, and p-values are adjusted for those.
    alpha
        The level of the verdicts. The confidence set holds the best model 1 - alpha of the time.
    correction
        "none" (as is "auto"), "aic" or "bic": which of Vuong's and Clarke's figures get the plain
        column names. It changes no verdict.
    outcome
        A leaf, by number or name. Models of several outcomes are collapsed to it against the rest.
    cluster
        A column's name, or a label for each row. By default, the clusters of any of the fits.

    Returns
    -------
    Comparison
        It prints as a report, and has `best`, `confidence_set`, `ranking` and `pairs`.

    Examples
    --------
    >>> import pandas as pd
    >>> import nonnest
    >>> data = pd.read_csv("examples/crisis.csv")
    >>> terms = ["x1", "x2", "z1"]
    >>> fits = {x: nonnest.Probit.from_formula(f"war ~ {x}", data).fit() for x in terms}
    >>> nonnest.compare(fits).confidence_set
    ['z1']
    """
    check_share("alpha", alpha)
    check_choice("correction", correction, ("auto", *CORRECTIONS))
    rivals = Rivals(_named(fits, names, named_fits), outcome, cluster)
    if against is not None:
        check_choice("against", against, rivals.fits)
    return Comparison(rivals, alpha, "none" if correction == "auto" else correction, against)


class Comparison(Reportable):
    """The result of `compare`. Pairs are tested only when their figures are asked for.

    `models`, `ranking` and `pairs` are lists of plain dicts, with None for a figure that does not
    apply. `n_clusters` and `cluster_name` describe the clusters that every test uses.
    """

    def __init__(self, rivals: Rivals, alpha: float, correction: str, against: str | None) -> None:
        self.alpha, self.correction, self.against = alpha, correction, against
        self.names, self.models = list(rivals.fits), rivals.rows()
        self._rivals, self._findings = rivals, dict[tuple[str, str], Finding]()
        fits = rivals.fits.values()
        if correction != "none" and any(fit.n_params is None for fit in fits):
            raise InputError(UNCOUNTED)
        first = next((fit for fit in fits if fit.weights is not None), next(iter(fits)))
        self.n_clusters = None if first.clusters is None else int(first.clusters.max()) + 1
        self._counts_every_row = first.clusters is None and not first.sampling.has_sampling_weights
        self.cluster_name, self._sample = first.cluster_name, first.sample_text

    @property
    def best(self) -> str | None:
        """The model that beats each rival at `alpha`, if there is one."""
        return self._ranking.best

    @property
    def confidence_set(self) -> list[str]:
        """The names of the models that may be the best, the leader first."""
        return list(self._ranking.confidence_set)

    @property
    def ranking(self) -> list[Place]:
        """The models in order, each with its gap to the leader and its own test against it."""
        return [self._ranking.place(name) for name in self._ranking.names]

    @cached_property
    def findings(self) -> list[Finding]:
        """The results of every test on each of `pairs`."""
        keys = list(combinations(self.names, 2))
        if self.against is not None:
            keys = [(self.against, name) for name in self.names if name != self.against]
        return [self._finding(*key) for key in keys]

    @cached_property
    def pairs(self) -> list[PairRow]:
        """Each pair's figures. Holm's method keeps the chance of any false verdict to `alpha`."""
        adjusted = holm([finding.pvalue for finding in self.findings])
        return [f.row(p, self.alpha) for f, p in zip(self.findings, adjusted, strict=True)]

    def pair(self, a: str, b: str) -> Document:
        """The report of one pair, as if it were the only one."""
        finding = self._finding(*self._two(a, b))
        verdict = finding.row(finding.pvalue, self.alpha)["verdict"]
        return Document(f"Two models of {self._sample}", verdict, *summary.pair_blocks([finding]))

    def to_frame(self) -> pd.DataFrame:
        """A row for each pair. `preferred` is a model's name, or None."""
        import pandas as pd

        preferred = pd.Series([pair["preferred"] for pair in self.pairs], dtype=object)
        return pd.DataFrame(self.pairs).assign(preferred=preferred)

    def to_dict(self) -> dict[str, object]:
        """Everything, in the types of JSON."""
        facts = ("alpha", "best", "confidence_set", "against", "n_clusters", "cluster_name")
        return {name: getattr(self, name) for name in facts} | {
            name: [{key: _finite(x) for key, x in row.items()} for row in getattr(self, name)]
            for name in ("models", "ranking", "pairs")
        }

    def differences(self, a: str | None = None, b: str | None = None) -> pd.Series:
        """Each row's log-likelihood under `a` less that under `b`: by default, the first pair."""
        import pandas as pd

        rows = self._rows(*self._two(a, b))
        return pd.Series(rows.values, rows.labels, name="difference")

    def plot(self, a: str | None = None, b: str | None = None, ax: Axes | None = None) -> Axes:
        """A pair's differences in order of size. Of three or more models, the ranking."""
        from nonnest.report.differences import plot_differences

        if a is None and b is None and len(self.names) > 2:
            return self.plot_ranking(ax)
        names = self._two(a, b)
        return plot_differences(self.differences(*names), self._rows(*names).weights, names, ax)

    def plot_ranking(self, ax: Axes | None = None) -> Axes:
        """Each model's gap to the leader with its interval, and the confidence set marked."""
        from nonnest.report.ranking import plot_ranking

        places = self.ranking
        gaps = np.array([(place["gap"], place["lower"], place["upper"]) for place in places], float)
        in_set = np.array([place["in_set"] for place in places])
        return plot_ranking(self._ranking.names, gaps, in_set, self.alpha, ax)

    def summary(self, pairs: bool | None = None) -> Document:
        """The report, as text that a notebook shows as tables.

        `pairs` adds each pair's verdict and tests, which by default only two models get.
        """
        is_one_pair = len(self.names) == 2
        blocks: list[summary.Block] = []
        if is_one_pair:
            blocks += [
                self.pairs[0]["verdict"],
                *summary.model_blocks(self.models, self._counts_every_row),
            ]
        elif self.against is not None:
            blocks += summary.against_blocks(self.against, self.pairs, self.alpha)
            blocks += summary.model_blocks(self.models, self._counts_every_row)
        else:
            blocks += [summary.answer(self._ranking)]
            blocks += summary.ranking_blocks(self._ranking, self.models)
        if pairs and not is_one_pair:
            blocks += summary.verdict_blocks(self.pairs, self.alpha)
        if pairs or (pairs is None and is_one_pair):
            blocks += summary.pair_blocks(self.findings)
        elif pairs is None:
            blocks.append(summary.detail_advice())
        return Document(f"{len(self.names)} models of {self._sample}", *blocks)

    def __getstate__(self) -> dict[str, object]:
        """Fits may hold functions that cannot be pickled, so their results go in their place."""
        for key in combinations(self.names, 2):
            self._finding(*key)
        return vars(self) | {"_ranking": self._ranking, "findings": self.findings, "_rivals": None}

    @cached_property
    def _ranking(self) -> Ranking:
        merit = {row["name"]: self._rivals.merit(row) for row in self.models}
        return Ranking(merit, self._rivals.pair, self.alpha)

    def _finding(self, a: str, b: str) -> Finding:
        """The tests of a pair, in the order in which it was first asked for."""
        if found := self._findings.get((a, b)) or (not self._rivals and self._findings[b, a]):
            return found
        pair = self._rivals.pair(a, b)
        if isinstance(pair, str):
            found = Finding((a, b), "different outcomes", reason=pair, correction=self.correction)
        else:
            found = examine(pair, self.alpha, self.correction)
        self._findings[a, b] = found
        return found

    def _rows(self, a: str, b: str) -> RowDifferences:
        finding = self._finding(a, b)
        if finding.rows is None:
            raise InputError(f"Models {a} and {b} have no differences. {finding.reason}")
        sign = 1 if finding.names == (a, b) else -1
        return finding.rows._replace(values=sign * finding.rows.values)

    def _two(self, a: str | None, b: str | None) -> tuple[str, str]:
        """The names given, and for a missing one the first other model."""
        for name in (a, b):
            if name is not None and name not in self.names:
                raise InputError(f"No model is named {name!r}.{suggestion(name, self.names)}")
        if a is not None and a == b:
            raise InputError("Name two different models.")
        others = (name for name in self.names if name not in (a, b))
        return next(others) if a is None else a, next(others) if b is None else b


def holm(pvalues: Sequence[float | None]) -> list[float | None]:
    """Holm's adjusted p-values, among those that are not None."""
    ranked = sorted((p, position) for position, p in enumerate(pvalues) if p is not None)
    adjusted: list[float | None] = [None] * len(pvalues)
    largest = 0.0
    for rank, (p, position) in enumerate(ranked):
        adjusted[position] = largest = min(max(largest, p * (len(ranked) - rank)), 1.0)
    return adjusted


def _named(
    fits: Sequence[object], names: Sequence[str] | None, named: dict[str, object]
) -> dict[str, object]:
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        named = {str(name): fit for name, fit in fits[0].items()} | named
        fits = []
    elif len(fits) == 1 and isinstance(fits[0], list | tuple) and not named:
        fits = tuple(fits[0])
    for name, fit in named.items():
        if isinstance(fit, str | int | float | None):
            options = ("names", "against", "alpha", "correction", "outcome", "cluster")
            raise InputError(f"{name} is neither a fit nor an option.{suggestion(name, options)}")
    if not 2 <= len(fits) + len(named) <= MAX_MODELS:
        raise InputError(
            f"compare needs from 2 to {MAX_MODELS} fits, not {len(fits) + len(named)}."
        )
    if names is None:
        spare = [*ascii_lowercase, *(f"m{number}" for number in range(27, 2 * MAX_MODELS))]
        names = [name for name in spare if name not in named][: len(fits)]
    listed = [] if np.isscalar(names) else [str(name) for name in names]
    if len(listed) != len(fits) or len({*listed, *named}) != len(fits) + len(named):
        raise InputError(f"names must hold a different name for each of the {len(fits)} fits.")
    return dict(zip(listed, fits, strict=True)) | named


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not isfinite(value) else value
