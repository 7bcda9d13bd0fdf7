"""The wild score test: restrictions judged by what flipping the signs of units' scores would give.

It needs neither model to be right, and holds with few, uneven or dominant clusters. The law of the
flips is matched by its moments, so nothing is drawn. Arrays have a leading axis of replications.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincc, chdtrc

from nonnest._typing import Booleans, Floats
from nonnest.inference.jackknife import Leverage, slopes_from_scores
from nonnest.inference.linear_algebra import whitening
from nonnest.inference.units import Units

# Leverage that would shrink one term's statistic by less than this moves the size by under a point,
# where correcting it would cost three points of power.
_TOLERATED = 0.07
# Flips of a few large scores hardly move the statistic, and estimation then matters more than they
# do. So unevenness may take at most this share off the variance that equal units would give.
_MOST_UNEVEN = 0.35
# No cluster counts for more than this share of the rows, or than 1.5 clusters of average size.
_LARGEST_SHARE = 0.08
# Scores that lack their rare large values, as in a group without events, look far too precise. So
# the test rejects only where Rao's nearly does: with one term, at a statistic this much larger.
_BEYOND_RAO = 0.4


class ScoreTest(NamedTuple):
    """Arrays (B,). They are NaN where the units are too few to test so many restrictions."""

    statistic: Floats
    pvalue: Floats


def score_test(
    scores: Floats,
    hessian: Floats,
    restrictions: Floats,
    units: Units,
    slopes: Floats | None = None,
) -> ScoreTest:
    """Test q restrictions, from the larger model's derivatives at the smaller one's estimates.

    `scores` (B, P, n) are unweighted, and `hessian` (B, P, P) is the weighted sum. `restrictions`
    (q, P) or (B, q, P) holds the gradients of what the smaller model fixes. The module `jackknife`
    explains `slopes`, for which the scores stand in by default. q restrictions need q + 2 units.
    """
    n_added = restrictions.shape[-2]
    slopes = slopes_from_scores(scores, units) if slopes is None else slopes
    if not units.are_rows:
        scores, hessian, slopes = _without_dominance(scores, hessian, slopes, units)
    basis = np.linalg.qr(restrictions.mT, mode="complete")[0].mT
    added, kept = np.split(basis @ units.total(units.weigh(scores)), [n_added], axis=1)
    information = basis @ -hessian @ basis.mT
    own, absorbed = information[:, :n_added, :n_added], np.zeros_like(added)
    dispersion = np.ones(len(scores))
    if kept.shape[1]:
        whiten, _ = whitening(information[:, n_added:, n_added:])
        cross, whitened = information[:, :n_added, n_added:] @ whiten.mT, whiten @ kept
        added, own = added - cross @ whitened, own - cross @ cross.mT
        dispersion = np.vecdot(np.square(whitened).mean(axis=1), units.counts)
        absorbed = _absorbed(kept, basis @ slopes, units)
    sums, adjusted = np.matvec(added, units.counts), added + absorbed
    plain, whiten = whitening(units.gram(added))[0], whitening(units.gram(adjusted))[0]
    margin = 1 / np.sqrt(n_added)
    statistic = np.minimum(
        _squared_length(plain, sums), _squared_length(whiten, sums) * (1 + _TOLERATED * margin)
    )
    statistic[~_has_full_rank(whiten) | (units.number < n_added + 2)] = np.nan
    pvalue = _flip_tail(statistic, n_added, np.square(whiten @ adjusted).sum(axis=1), units)
    # A quasi-likelihood's scores may all be smaller than its Hessian says.
    by_model, _ = whitening(own * np.minimum(dispersion, 1)[:, None, None])
    rao = np.where(_has_full_rank(by_model), _squared_length(by_model, sums), np.inf)
    return ScoreTest(
        statistic, np.maximum(pvalue, chdtrc(n_added, rao * (1 + _BEYOND_RAO * margin)))
    )


def _without_dominance(
    scores: Floats, hessian: Floats, slopes: Floats, units: Units
) -> tuple[Floats, Floats, Floats]:
    """The derivatives, with any cluster that outweighs the rest counted for less.

    Its score would otherwise be most of both the sum and its spread, and hide any effect.
    """
    sizes = capped = units.total(units.weigh(np.ones_like(scores[:, :1])))
    share = np.maximum(_LARGEST_SHARE, 1.5 / units.number)[:, None, None]
    while (capped > 1.001 * (most := share * capped.sum(axis=2, keepdims=True))).any():
        capped = np.where(
            (capped > 1.001 * most).any(axis=2, keepdims=True), np.minimum(capped, most), capped
        )
    if capped is sizes:
        return scores, hessian, slopes
    factors = units.products(np.ones_like(scores[:, :1]), capped / np.where(sizes > 0, sizes, 1))
    whiten, restore = whitening(units.gram(units.weigh(slopes, 0.5)))
    slopes = slopes * np.sqrt(factors)
    # The Hessian shrinks as the slopes' outer products do.
    values, axes = np.linalg.eigh(units.gram(whiten @ units.weigh(slopes, 0.5)))
    shrink = restore @ (axes * np.sqrt(np.abs(values))[:, None]) @ axes.mT @ whiten
    return scores * factors, shrink @ hessian @ shrink.mT, slopes


def _flip_tail(statistic: Floats, n_added: int, leverages: Floats, units: Units) -> Floats:
    """The chance that random signs give a larger statistic.

    Under them its mean is q and its variance 2 (q - the sum of the units' squared `leverages`).
    A beta law on [0, span] has both, and tends to chi-square as the units grow in number.
    """
    unevenness = np.vecdot(leverages**2, units.counts) / n_added
    unevenness = np.minimum(unevenness, 1 - (1 - n_added / units.number) * (1 - _MOST_UNEVEN))
    span = (n_added + 2) / np.where(np.isnan(statistic), np.nan, unevenness) - 2
    return betaincc(n_added / 2, (span - n_added) / 2, np.minimum(statistic / span, 1))


def _absorbed(kept: Floats, slopes: Floats, units: Units) -> Floats:
    """The part (B, q, U) of each unit's purged score that fitting the smaller model took away.

    Half of the jackknife's correction restores the scores' variance. A unit much larger than the
    rest also shifts all of theirs, and needs the whole.
    """
    added, others = np.split(slopes, [-kept.shape[1]], axis=1)
    leverage = Leverage(others, units)
    rows, added = leverage.rows, units.weigh(added, 0.5)
    counted = added * units.counts[:, None] if units.are_rows else added
    purged = added - counted @ rows.mT @ rows
    correction = units.total(purged * units.products(rows, leverage.steps(leverage.whiten @ kept)))
    traces = leverage.traces
    shares = traces / np.maximum(np.vecdot(traces, units.counts), 1e-9)[:, None]
    return correction * np.clip(0.5 + shares - 1 / units.number[:, None], 0.5, 1)[:, None]


def _squared_length(whiten: Floats, sums: Floats) -> Floats:
    return np.square(np.matvec(whiten, sums)).sum(axis=1)


def _has_full_rank(whiten: Floats) -> Booleans:
    return np.count_nonzero(whiten.any(axis=2), axis=1) == whiten.shape[1]
