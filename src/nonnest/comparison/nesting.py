"""Whether one model is a special case of another, from their structure and never their names.

A likelihood depends on its parameters through a few quantities a row, such as the payoff
differences at each node. Each is a signed sum of linear terms. One model lies within another of
its family when the other's columns can form every one of its terms.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nonnest._typing import Floats
from nonnest.estimation.squares import triangle
from nonnest.families.outcomes import Move
from nonnest.games.induction import Index
from nonnest.games.strategic import Strategic
from nonnest.models.base import Model

if TYPE_CHECKING:
    from nonnest.inference.least_squares_fit import LeastSquaresFit

_ROUNDING, _SEARCH_ERROR, _CLEARLY_OUTSIDE = 1e-11, 1e-8, 1e-6
_TRIAL_ROWS = 256

Signs = dict[Hashable, float]


class Term(NamedTuple):
    """Columns (n, k), and their sign in each quantity. An offset is not `free`."""

    columns: Floats
    signs: Signs
    free: bool = True


class Structure(NamedTuple):
    """A model's family and terms. A quantity that no term enters is zero.

    `edges` are the quantities for which zero is the edge of their range. A least-squares `fit`
    lets a curve, which has no columns, be judged by the means that it can match.
    """

    family: Hashable
    terms: Sequence[Term]
    edges: frozenset[Hashable] = frozenset()
    fit: LeastSquaresFit | None = None


def relate(a: Structure, b: Structure, weights: Floats | None, order: Any = None) -> str:
    """One of "non-nested", "a in b", "b in a" and "identical", for models of the same rows.

    `order` puts b's rows in the order of a's.
    """
    if a.family != b.family:
        return "non-nested"
    forth = slice(None) if order is None else order
    terms_a, terms_b = a.terms, [term._replace(columns=term.columns[forth]) for term in b.terms]
    a_in_b = b_in_a = True
    if a.fit and b.fit and not (_has_mean(terms_a) and _has_mean(terms_b)):
        a_in_b = _can_match(b.fit, a.fit, forth if order is None else np.argsort(order))
        b_in_a = _can_match(a.fit, b.fit, forth)
        terms_a, terms_b = ([t for t in ts if "mean" not in t.signs] for ts in (terms_a, terms_b))
    used = slice(None) if weights is None or weights.all() else weights > 0
    terms_a, terms_b = (
        [term._replace(columns=term.columns[used]) for term in terms if term.columns.size]
        for terms in (terms_a, terms_b)
    )
    b_in_a = b_in_a and _within(terms_b, terms_a)
    if a_in_b and _within(terms_a, terms_b):
        return "identical" if b_in_a else "a in b"
    return "b in a" if b_in_a else "non-nested"


def model_structure(model: Model) -> Structure:
    """Every choice model in common terms, so that a game can lie within a selection model."""
    family, moves = model.specification.family, model.outcomes.moves
    signs: list[Signs] = [{} for _ in model.equations]
    fixed: Signs = {}
    errors = "agent"
    if isinstance(model, Strategic):
        errors = model.errors
        _read_game(model, signs, fixed)
    else:
        # Equation k is what the second move is worth at node k. Any after those stand alone.
        for k, entry in enumerate(signs):
            entry |= _worth(k, moves[k]) if k < len(moves) else {("extra", k): 1.0}
            if constant := model.specification.constants[k]:
                fixed |= dict.fromkeys(entry, constant)
    terms = [Term(matrix, entry) for matrix, entry in zip(model.matrices(), signs, strict=True)]
    if fixed:
        terms.append(Term(np.ones((model.n_rows, 1)), fixed, free=False))
    shape = tuple((move.first, move.second) for move in moves)
    return Structure((family.link, errors, shape, model.outcomes.sets), terms)


def least_squares_structure(fit: LeastSquaresFit, columns: Floats | None) -> Structure:
    """`columns` are the regressors of a linear model, and None for a curve."""
    model = fit.model
    terms = [Term(np.log(model.sigma)[:, None], {"log error": 1.0}, free=False)]
    if not model.errors_known:
        terms.append(Term(np.ones((model.n_rows, 1)), {"log error": 1.0}))
    if columns is not None:
        terms.append(Term(columns, {"mean": 1.0}))
    return Structure("normal", terms, fit=fit)


def _worth(node: int, move: Move) -> Signs:
    leaves = range(move.second.bit_length())
    return {(node, leaf): 1.0 for leaf in leaves if move.second >> leaf & 1}


def _read_game(model: Strategic, signs: list[Signs], fixed: Signs) -> None:
    """At each node, the mover's log scale, and each payoff less that at the first leaf."""
    for node, decision in enumerate(model.game.decisions):
        if (scale := model.layout.log_scales[decision.player]) is not None:
            signs[scale.number]["log scale", node] = 1.0
        first, *others = decision.leaves
        for leaf in others:
            for place, sign in ((leaf, 1.0), (first, -1.0)):
                payoff = model.layout.payoffs.get((decision.player, place))
                if isinstance(payoff, Index):
                    signs[payoff.number][node, leaf] = sign
                elif payoff:
                    fixed[node, leaf] = fixed.get((node, leaf), 0.0) + sign * payoff


def _has_mean(terms: Sequence[Term]) -> bool:
    return any("mean" in term.signs for term in terms)


def _can_match(large: LeastSquaresFit, small: LeastSquaresFit, order: Any) -> bool:
    """Whether one model's mean can take the values that the other has fitted."""
    if len(large.params) < len(small.params):
        return False
    model, target = large.model, small.fittedvalues[order]
    allowed = _SEARCH_ERROR * np.linalg.norm(target * model.root_precision)
    gaps = (
        model.mean(model.solve(target, start).params) - target for start in (large.params, None)
    )
    return any(np.linalg.norm(gap * model.root_precision) <= allowed for gap in gaps)


def _within(small: Sequence[Term], large: Sequence[Term]) -> bool:
    """Whether `large` can form every free column of `small`, and the gap between their offsets."""
    terms = [*small, *large]
    if not terms:
        return True
    widths = [term.columns.shape[1] for term in terms]
    quantities = {quantity: None for term in terms for quantity in term.signs}
    signs = np.array([[term.signs.get(quantity, 0.0) for term in terms] for quantity in quantities])
    signs = np.repeat(np.linalg.qr(signs, mode="r"), widths, axis=1)
    free = np.repeat([term.free for term in terms], widths)
    is_small = np.arange(len(free)) < sum(widths[: len(small)])
    lengths = np.concatenate([np.einsum("nk,nk->k", t.columns, t.columns) for t in terms])
    lengths = np.maximum(np.sqrt(lengths) * np.linalg.norm(signs, axis=0), 1e-300)

    def is_inside(rows: slice, tolerance: Callable[[Floats], Floats | float]) -> bool:
        reduced = triangle([term.columns[rows] for term in terms])
        stacked = (signs[:, None, :] * reduced).reshape(-1, len(free))
        gap = stacked @ (~free * np.where(is_small, 1, -1)) / (lengths[~free].sum() or 1)
        stacked /= lengths
        span, targets = stacked[:, free & ~is_small], np.c_[stacked[:, free & is_small], gap]
        shares = np.linalg.lstsq(span, targets, rcond=1e-14)[0]
        return bool((np.linalg.norm(span @ shares - targets, axis=0) <= tolerance(shares)).all())

    def rounding(shares: Floats) -> Floats:
        return np.minimum(_ROUNDING * (1 + np.abs(shares).sum(axis=0)), _CLEARLY_OUTSIDE)

    # A few rows settle most pairs that are not nested.
    trial = slice(None, None, max(len(terms[0].columns) // (_TRIAL_ROWS + len(free)), 1))
    return is_inside(trial, lambda _: _CLEARLY_OUTSIDE) and is_inside(slice(None), rounding)
