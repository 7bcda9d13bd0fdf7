"""One call that says which of several models the data support."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import isfinite, log
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

import numpy as np

from nonnest._typing import Floats
from nonnest.comparison.alignment import DifferentOutcomes, has_leaves
from nonnest.comparison.candidates import Candidate, Cluster, candidate
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import CORRECTIONS
from nonnest.comparison.sample import Sampling
from nonnest.comparison.summary import summarise_comparison
from nonnest.comparison.verdict import Finding, RowDifferences, examine
from nonnest.errors import InputError, check_choice, check_share, suggestion
from nonnest.report.document import Document, Reportable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_MODELS = 100


def compare(
    *fits: object,
    names: Sequence[str] | None = None,
    alpha: float = 0.05,
    correction: str = "auto",
    outcome: int | str | None = None,
    cluster: Cluster = None,
    **named_fits: object,
) -> Comparison:
    """Compare two or more fits of the same rows, pair by pair.

    Each verdict rests on the test that holds its level for that pair: Shi's for non-nested
    models, the likelihood-ratio or F test for nested ones, and the adjusted z where a model is
    collapsed to meet a coarser one. Holm's method keeps the chance of any false verdict to `alpha`.

    Models are called a, b, c unless `names`, keywords or a dict name them. `correction` picks
    which of Vuong's and Clarke's figures get the plain column names, and changes no verdict.
    `outcome` and `cluster` are as for `vuong`.
    """
    check_share("alpha", alpha)
    if correction != "auto":
        check_choice("correction", correction, CORRECTIONS)
    models = {name: candidate(fit) for name, fit in _named(fits, names, named_fits).items()}
    is_collapsible = {name: has_leaves(fit) for name, fit in models.items()}
    findings, refusals = [], {}
    for key in combinations(models, 2):
        applies = any(is_collapsible[name] for name in key) or not any(is_collapsible.values())
        try:
            pair = Pair(models[key[0]], models[key[1]], outcome if applies else None, cluster, key)
        except DifferentOutcomes as error:
            refusals[key] = error
            findings.append(Finding(key, "different outcomes", reason=str(error)))
        except InputError as error:
            raise InputError(f"Models {key[0]} and {key[1]}: {error}") from None
        else:
            findings.append(examine(pair, alpha, pair.correction(correction)))
    for name in models:
        if len(keys := [key for key in refusals if name in key]) == len(models) - 1:
            raise InputError(f"Models {' and '.join(keys[0])}: {refusals[keys[0]]}")
    adjusted = holm([finding.pvalue for finding in findings])
    pairs = [finding.row(p, alpha) for finding, p in zip(findings, adjusted, strict=True)]
    return Comparison(alpha, _model_rows(models, findings), pairs, findings)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Reportable):
    """`models` and `pairs` are lists of plain dicts, with None for a figure that does not apply."""

    alpha: float
    models: list[dict[str, Any]]
    pairs: list[dict[str, Any]]
    findings: list[Finding]

    @property
    def names(self) -> list[str]:
        return [model["name"] for model in self.models]

    @property
    def best(self) -> str | None:
        """The model that is preferred to every other, if there is one."""
        wins = [pair["preferred"] for pair in self.pairs]
        return next((name for name in self.names if wins.count(name) == len(self.names) - 1), None)

    def to_frame(self) -> pd.DataFrame:
        """A row for each pair. `preferred` is a model's name, or None."""
        import pandas as pd

        preferred = pd.Series([pair["preferred"] for pair in self.pairs], dtype=object)
        return pd.DataFrame(self.pairs).assign(preferred=preferred)

    def to_dict(self) -> dict[str, Any]:
        """Everything, in the types of JSON."""
        tables = {"models": self.models, "pairs": self.pairs}
        return {"alpha": self.alpha, "best": self.best} | {
            name: [{key: _finite(value) for key, value in row.items()} for row in rows]
            for name, rows in tables.items()
        }

    def differences(self, a: str | None = None, b: str | None = None) -> pd.Series:
        """Each row's log-likelihood under `a` less that under `b`: by default, the first pair."""
        import pandas as pd

        rows, _ = self._find(a, b)
        return pd.Series(rows.values, rows.labels, name="difference")

    def plot(self, a: str | None = None, b: str | None = None, ax: Axes | None = None) -> Axes:
        """The rows' differences in order of size, with the most influential rows labelled."""
        from nonnest.report.differences import plot_differences

        rows, names = self._find(a, b)
        return plot_differences(self.differences(a, b), rows.weights, names, ax)

    def summary(self) -> Document:
        """The report, as text that a notebook shows as tables."""
        return summarise_comparison(self.alpha, self.best, self.models, self.pairs, self.findings)

    def _find(self, a: str | None, b: str | None) -> tuple[RowDifferences, tuple[str, str]]:
        for name in (a, b):
            if name is not None and name not in self.names:
                raise InputError(f"No model is named {name!r}.{suggestion(name, self.names)}")
        for sign in (1, -1):
            for finding in self.findings:
                first, second = finding.names[::sign]
                if finding.rows and a in (None, first) and b in (None, second):
                    return finding.rows._replace(values=sign * finding.rows.values), (first, second)
        raise InputError("Name two different models that have converged on the same outcome.")


def holm(pvalues: Sequence[float | None]) -> list[float | None]:
    """Holm's adjusted p-values, among those that are not None."""
    ranked = sorted((p, position) for position, p in enumerate(pvalues) if p is not None)
    adjusted: list[float | None] = [None] * len(pvalues)
    largest = 0.0
    for rank, (p, position) in enumerate(ranked):
        adjusted[position] = largest = min(max(largest, p * (len(ranked) - rank)), 1.0)
    return adjusted


def _named(
    fits: Sequence[Any], names: Sequence[str] | None, named: dict[str, Any]
) -> dict[str, Any]:
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        named = {str(name): fit for name, fit in fits[0].items()} | named
        fits = []
    elif len(fits) == 1 and isinstance(fits[0], list | tuple) and not named:
        fits = tuple(fits[0])
    for name, fit in named.items():
        if isinstance(fit, str | int | float | None):
            options = ("names", "alpha", "correction", "outcome", "cluster")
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


def _model_rows(models: dict[str, Candidate], findings: list[Finding]) -> list[dict[str, Any]]:
    """Akaike weights are shared among the converged fits of one outcome, which form a `group`."""
    leader = {name: name for name in models}
    for finding in findings:
        if finding.relation not in ("collapsed", "different outcomes"):
            leader[finding.names[1]] = leader[finding.names[0]]
    groups = list(dict.fromkeys(leader.values()))
    rows = [
        {"name": name, **_fit_figures(fit), "group": groups.index(leader[name]) + 1}
        for name, fit in models.items()
    ]
    for group in range(1, len(groups) + 1):
        rivals = [row for row in rows if row["group"] == group and row["aic"] is not None]
        if len(rivals) > 1:
            aic: Floats = np.array([row["aic"] for row in rivals])
            odds = np.exp((aic.min() - aic) / 2)
            for row, weight in zip(rivals, odds / odds.sum(), strict=True):
                row["akaike_weight"] = float(weight)
    return rows


def _fit_figures(fit: Candidate) -> dict[str, Any]:
    sampling = Sampling(fit.weights)
    llf, nobs = float(sampling.total(fit.llobs)), sampling.size(len(fit.llobs))
    count = None if fit.failure else fit.n_params
    return {
        "model": fit.title,
        "status": fit.status,
        "nobs": int(nobs) if nobs.is_integer() else nobs,
        "n_params": fit.n_params,
        "llf": llf,
        "aic": None if count is None else 2 * count - 2 * llf,
        "bic": None if count is None else log(nobs) * count - 2 * llf,
        "akaike_weight": None,
        "chi2_p": fit.plausibility,
    }


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not isfinite(value) else value
