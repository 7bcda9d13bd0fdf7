"""What every fit offers, whether it maximised a likelihood or minimised squares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from math import log
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Floats, Integers
from nonnest.data.arrays import check_row_order
from nonnest.errors import InputError
from nonnest.inference import covariance

if TYPE_CHECKING:
    from nonnest.report.document import Document


class BaseFit(ABC):
    """The figures that follow from a subclass's estimates, log-likelihood and covariance."""

    params: Floats
    llf: float
    n_params: int
    status: str
    converged: bool
    message: str
    penalty: str | None = None

    def __init__(self, model: Any, cov_type: str | None, cluster: ArrayLike | str | None) -> None:
        self.model = model
        self.cov_type = covariance.check_options(cov_type, cluster)
        self.clusters = None if cluster is None else self._cluster_codes(cluster)

    @abstractmethod
    def cov_params(self) -> Floats:
        """The covariance matrix of `params`."""

    @abstractmethod
    def summary(self, alpha: float = 0.05) -> Document:
        """The estimates, as text that a notebook shows as tables."""

    @property
    def param_names(self) -> Sequence[str]:
        return self.model.param_names

    @property
    def nobs(self) -> float:
        """The number of observations: the rows used, or the sum of their weights."""
        return self.model.nobs

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.llf

    @property
    def bic(self) -> float:
        return log(self.nobs) * self.n_params - 2 * self.llf

    @cached_property
    def bse(self) -> Floats:
        """Standard errors, of the kind that `cov_type` names."""
        return np.sqrt(self.cov_params().diagonal())

    @property
    def tvalues(self) -> Floats:
        """The Wald statistic of each parameter."""
        return self.params / self.bse

    def __str__(self) -> str:
        return self.summary().as_text()

    def __repr__(self) -> str:
        return f"<Fit of {self.model.title}: {self.status}, log-likelihood {self.llf:.3f}>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _cluster_codes(self, cluster: Any) -> Integers:
        model = self.model
        if model.source is None:
            check_row_order(cluster, known=model.row_index)
        else:
            cluster = model.source.column(cluster, "cluster")
        return covariance.cluster_codes(cluster, model.n_rows, model.weights)

    def _require_maximum(self, purpose: str) -> None:
        if not self.converged:
            raise InputError(
                f"{purpose} needs an interior maximum, and this fit's status is "
                f'"{self.status}". {self.message}'
            )
