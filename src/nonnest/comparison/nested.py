"""Tests of a model against a larger one that contains it, and of one model's plausibility."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from nonnest.comparison.candidates import candidate
from nonnest.comparison.decisions import NESTED
from nonnest.comparison.pair import Pair
from nonnest.comparison.reduction import Numbers
from nonnest.comparison.results import NestedResult, judge
from nonnest.errors import InputError, check_count, check_share

# The larger model may trail by this much log-likelihood, for rounding and loose convergence.
_SLACK = 1e-3
_NOT_ROBUST = "The F test ignores the fits' robust covariance; lr_test does not."
_ON_EDGE = (
    "The smaller model lies on the edge of the larger one's parameters, so the p-value is too "
    "large: for one such parameter, twice what it should be."
)


def lr_test(
    a: Any,
    b: Any,
    *,
    robust: bool | None = None,
    alpha: float = 0.05,
    cluster: Any = None,
    assume_nested: bool = False,
) -> NestedResult:
    """The likelihood-ratio test of two nested fits, in either order.

    `preferred` is the larger model if the smaller is rejected, and otherwise None.
    robust: use the law that holds even if both models are wrong, which needs scores. It is the
        default with clusters, and for fits made with a robust `cov_type`.
    assume_nested: vouch for a nesting that the models' structure does not show.
    """
    check_share("alpha", alpha)
    pair = Pair(a, b, cluster=cluster)
    if robust is not None and not robust and cluster is not None:
        raise InputError("cluster= needs the robust test. Leave out robust=False.")
    test = "robust_lr" if (pair.is_robust if robust is None else robust) else "lr"
    numbers = pair.reduce([test])
    check_nested(pair, numbers, assume_nested)
    return lr_result(pair, numbers, test, alpha)


def f_test(
    a: Any,
    b: Any,
    *,
    alpha: float = 0.05,
    n: int | None = None,
    n_params: tuple[int, int] | None = None,
    assume_nested: bool = False,
) -> NestedResult:
    """The F test of two nested least-squares fits, in either order.

    `a` and `b` may instead be bare chi-squares or residual sums of squares, with the number of
    points `n` and the two counts `n_params`: `f_test(31.2, 18.9, n=20, n_params=(2, 3))`.
    """
    check_share("alpha", alpha)
    if isinstance(a, Real) or isinstance(b, Real):
        if n_params is None or np.shape(n_params) != (2,):
            raise InputError("Bare chi-squares need n= and n_params=(a's count, b's count).")
        counts = [check_count("n_params", count, 0) for count in n_params]
        return _f_result([_as_chi2(a), _as_chi2(b)], counts, check_count("n", n), alpha)
    if n is not None or n_params is not None:
        raise InputError("n and n_params are for bare chi-squares. Fits know their own.")
    pair = Pair(a, b)
    if not has_f_test(pair):
        raise InputError(
            "f_test needs two least-squares fits (Linear, Curve, OLS or WLS) with the same errors "
            "for each point. For other nested models use lr_test."
        )
    check_nested(pair, pair.reduce(["lr"]), assume_nested)
    return f_result(pair, alpha)


def chi2_test(fit: Any, *, df: int | None = None, alpha: float = 0.05) -> NestedResult:
    """Test whether a least-squares fit is plausible, given its points' known errors.

    A small p-value says that it is not. `fit` may be a bare chi-square, with its `df`. The weights
    of a statsmodels WLS are read as inverse variances.
    """
    check_share("alpha", alpha)
    if isinstance(fit, Real):
        chi2, degrees = _as_chi2(fit), float(check_count("df", df))
    elif df is not None:
        raise InputError("df is for a bare chi-square. A fit knows its own.")
    else:
        read = candidate(fit)
        own, is_wls = read.fit, read.title == "statsmodels WLS"
        if not (own and own.squares) or not (own.model.errors_known or is_wls):
            raise InputError(
                "chi2_test needs a least-squares fit with known errors: give Linear or Curve "
                "sigma=. Errors estimated from the residuals make every fit look plausible."
            )
        if read.failure or own.df_resid <= 0:
            raise InputError(read.failure or "The fit has no degrees of freedom left to test.")
        chi2, degrees = own.chi2, own.df_resid
    return NestedResult(
        test="chi2",
        statistic=chi2,
        pvalue=float(special.chdtrc(degrees, chi2)),
        alpha=alpha,
        df=degrees,
        critical_value=float(special.chdtri(degrees, alpha)),
    )


def critical_f(alpha: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> Any:
    """The value that F(df1, df2) exceeds with chance `alpha`. Arrays broadcast into a table."""
    try:
        alpha, df1, df2 = np.broadcast_arrays(*(np.asarray(x, float) for x in (alpha, df1, df2)))
    except (TypeError, ValueError):
        raise InputError(
            "alpha, df1 and df2 must be numbers, or arrays that broadcast. For a table, give df1 "
            "as a column."
        ) from None
    if not np.all((alpha > 0) & (alpha < 1) & (df1 > 0) & (df2 > 0) & np.isfinite(df1 + df2)):
        raise InputError("alpha must lie between 0 and 1, and df1 and df2 be positive and finite.")
    explained = special.betainccinv(df1 / 2, df2 / 2, alpha)
    return df2 / df1 * explained / special.betaincinv(df2 / 2, df1 / 2, alpha)


def check_nested(pair: Pair, numbers: Numbers, assumed: bool = False) -> None:
    """Refuse a pair that is not nested, or whose larger model has missed its maximum."""
    if numbers["identical"][0] and not numbers["surplus"][0]:
        return
    if not pair.counts_parameters:
        raise InputError("This test counts parameters, which a bare vector lacks. Pass fits.")
    if not numbers["surplus"][0] or not (assumed or pair.relation in (*NESTED, "unknown")):
        raise InputError(
            "The models are not nested: neither is a special case of the other. Use compare or "
            "shi, or their AIC. If you know that they are, say assume_nested=True."
        )
    if numbers["lr"][0] * np.sign(numbers["surplus"][0]) < -_SLACK:
        raise InputError(
            "The larger model fits worse than the smaller, so either they are not nested or it "
            "has missed its maximum. Refit it from the smaller one's estimates."
        )


def lr_result(pair: Pair, numbers: Numbers, test: str, alpha: float) -> NestedResult:
    df, fields = abs(int(numbers["surplus"][0])), judge(numbers, test, alpha)
    if test == "lr":
        del fields["n_clusters"]
    return NestedResult(
        test=test,
        **fields,
        df=df,
        critical_value=float(special.chdtri(df, alpha)) if test == "lr" and df else None,
        notes=(_ON_EDGE,) if pair.is_on_edge else (),
    )


def has_f_test(pair: Pair) -> bool:
    """Whether both are least-squares fits whose chi-squares are on one scale."""
    a, b = pair.a.fit, pair.b.fit
    if not (a and a.squares and b and b.squares):
        return False
    same_errors = np.allclose(a.model.sigma, pair.aligned(b.model.sigma), rtol=1e-10, atol=0)
    return same_errors and a.model.errors_known == b.model.errors_known


def f_result(pair: Pair, alpha: float) -> NestedResult:
    fits: list[Any] = [read.fit for read in pair.fits]
    n, counts = fits[0].nobs, [len(fit.params) for fit in fits]
    if counts[0] == counts[1]:
        return NestedResult(
            test="f",
            statistic=0.0,
            pvalue=1.0,
            alpha=alpha,
            nobs=n,
            df=(0, n - counts[0]),
            critical_value=None,
            indistinguishable=True,
        )
    chi2 = [fit.chi2 for fit in fits]
    chi2[np.argmax(counts)] = min(chi2)  # it can trail only by rounding
    return _f_result(chi2, counts, n, alpha, (_NOT_ROBUST,) if pair.is_robust else ())


def _f_result(
    chi2: list[float], counts: list[int], n: float, alpha: float, notes: tuple[str, ...] = ()
) -> NestedResult:
    small, large = np.argsort(counts)
    df = counts[large] - counts[small], n - counts[large]
    if min(df) <= 0:
        raise InputError(
            f"An F test needs two different n_params, both below n, not {counts} and {n:g}."
        )
    if chi2[large] > chi2[small]:
        raise InputError(
            "The model with more parameters has the larger chi-square, so the models are not "
            "nested, or n_params is in the wrong order."
        )
    gain = (chi2[small] - chi2[large]) / df[0]
    with np.errstate(divide="ignore"):  # the larger model may fit perfectly
        statistic = float(np.divide(gain, chi2[large] / df[1])) if gain else 0.0
    pvalue = float(special.fdtrc(*df, statistic))
    return NestedResult(
        test="f",
        statistic=statistic,
        pvalue=pvalue,
        alpha=alpha,
        nobs=n,
        preferred="ab"[large] if pvalue <= alpha else None,
        df=df,
        critical_value=float(critical_f(alpha, *df)),
        notes=notes,
    )


def _as_chi2(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise InputError(f"A chi-square must be a finite number, not negative, but got {value!r}.")
    return float(value)
