"""The fits of one comparison: which of them can meet, and each one's own figures."""

from __future__ import annotations

from collections.abc import Mapping
from math import log
from typing import TypedDict

import numpy as np

from nonnest.comparison.alignment import DifferentOutcomes, has_leaves
from nonnest.comparison.candidates import Candidate, Cluster
from nonnest.comparison.clusters import share_clusters
from nonnest.comparison.pair import Pair
from nonnest.comparison.reading import candidate
from nonnest.errors import InputError


class ModelRow(TypedDict):
    """Models of one outcome share a `group`, and within it the Akaike weights."""

    name: str
    model: str
    status: str
    nobs: float
    n_params: int | None
    llf: float
    aic: float | None
    bic: float | None
    akaike_weight: float | None
    chi2_p: float | None
    group: int


class Rivals:
    """Named fits with one set of clusters. Fits that cannot be compared are refused at once."""

    def __init__(
        self, fits: Mapping[str, object], outcome: int | str | None, cluster: Cluster
    ) -> None:
        read = share_clusters([candidate(fit) for fit in fits.values()], cluster)
        self.fits: dict[str, Candidate] = dict(zip(fits, read, strict=True))
        self._outcome, self._any_has_leaves = outcome, any(map(has_leaves, read))
        self._pairs: dict[tuple[str, str], Pair | str] = {}
        self.groups: list[list[str]] = []
        for name in self.fits:
            same = (group for group in self.groups if self._share_outcome(group[0], name))
            if group := next(same, None):
                group.append(name)
            else:
                self.groups.append([name])
        self._reach = [sum(len(b) for b in self.groups if self._meet(a, b)) for a in self.groups]
        if 1 in self._reach:
            alone = self.groups[self._reach.index(1)][0]
            other = next(name for name in self.fits if name != alone)
            a, b = (name for name in self.fits if name in (alone, other))
            raise InputError(f"Models {a} and {b}: {self.pair(a, b)}")

    def pair(self, a: str, b: str) -> Pair | str:
        """Two of the fits aligned, or why not if they explain different outcomes."""
        if (a, b) not in self._pairs:
            self._pairs[a, b] = self._align(a, b)
        return self._pairs[a, b]

    def _align(self, a: str, b: str) -> Pair | str:
        fits = self.fits[a], self.fits[b]
        applies = any(map(has_leaves, fits)) or not self._any_has_leaves
        try:
            return Pair(*fits, self._outcome if applies else None, names=(a, b))
        except DifferentOutcomes as error:
            return str(error)
        except InputError as error:
            raise InputError(f"Models {a} and {b}: {error}") from None

    def rows(self) -> list[ModelRow]:
        numbers = {name: k for k, group in enumerate(self.groups, 1) for name in group}
        rows = [model_row(name, fit, numbers[name]) for name, fit in self.fits.items()]
        for number in range(1, len(self.groups) + 1):
            rivals = [row for row in rows if row["group"] == number and row["aic"] is not None]
            if len(rivals) > 1:
                aic = np.array([row["aic"] for row in rivals])
                odds = np.exp((aic.min() - aic) / 2)
                for row, weight in zip(rivals, odds / odds.sum(), strict=True):
                    row["akaike_weight"] = float(weight)
        return rows

    def merit(self, row: ModelRow) -> tuple[float, float]:
        """A first guess at the leader: a sound fit that meets the most rivals, by its AIC."""
        fit = self.fits[row["name"]]
        is_apart = fit.separated is not None and any(
            f.separated is None for f in self.fits.values()
        )
        is_sound = (fit.is_at_supremum or not fit.failure) and not is_apart
        reach = self._reach[row["group"] - 1] if is_sound else 0
        return reach, row["llf"] - (row["n_params"] or 0)

    def _share_outcome(self, a: str, b: str) -> bool:
        pair = self.pair(a, b)
        return not isinstance(pair, str) and pair.outcome is None

    def _meet(self, first: list[str], second: list[str]) -> bool:
        a, b = sorted([first, second], key=self.groups.index)
        return a is b or not isinstance(self.pair(a[0], b[0]), str)


def model_row(name: str, fit: Candidate, group: int) -> ModelRow:
    llf = float(fit.llobs.sum() if fit.weights is None else fit.llobs @ fit.weights)
    nobs = fit.sampling.size(len(fit.llobs))
    count = None if fit.failure else fit.n_params
    return ModelRow(
        name=name,
        model=fit.title,
        status=fit.status,
        nobs=int(nobs) if nobs.is_integer() else nobs,
        n_params=fit.n_params,
        llf=llf,
        aic=None if count is None else 2 * count - 2 * llf,
        bic=None if count is None else log(nobs) * count - 2 * llf,
        akaike_weight=None,
        chi2_p=fit.plausibility,
        group=group,
    )
