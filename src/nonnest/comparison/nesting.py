"""Whether one model is a special case of another, from their structure and never their names.

One model lies within another of its family when the other's columns can form every one of its
terms. Across families, it must lie within one of the other's declared reductions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nonnest._typing import Booleans, Floats, Integers
from nonnest.estimation.squares import triangle
from nonnest.families.structure import FittedMean, Signs, Structure, Term

_ROUNDING, _CLEARLY_OUTSIDE = 1e-11, 1e-6
_TRIAL_ROWS = 256


def relate(
    a: Structure, b: Structure, weights: Floats | None, order: Integers | None = None
) -> str:
    """One of "non-nested", "a in b", "b in a", "identical" and "unknown", for the same rows.

    `order` puts b's rows in the order of a's.
    """
    if a.family == b.family:
        return _relate_in_family(a, b, weights, order)
    if any(relate(a, part, weights, order) in ("a in b", "identical") for part in b.reductions):
        return "a in b"
    if any(relate(part, b, weights, order) in ("b in a", "identical") for part in a.reductions):
        return "b in a"
    return "non-nested" if a.lists_all_reductions and b.lists_all_reductions else "unknown"


def meet_on_edge(
    a: Structure, b: Structure, weights: Floats | None, order: Integers | None
) -> bool:
    """Whether one of two nested models lies on the edge of the other's parameters."""
    pairs = [(a, part) for part in b.reductions] + [(part, b) for part in a.reductions]
    return a.edges != b.edges or (
        a.family != b.family
        and any(
            meet_on_edge(*pair, weights, order)
            and relate(*pair, weights, order) not in ("non-nested", "unknown")
            for pair in pairs
        )
    )


def _relate_in_family(
    a: Structure, b: Structure, weights: Floats | None, order: Integers | None
) -> str:
    both = _on_same_rows(a, b, weights, order)
    terms_a, terms_b = ([term for term in terms if _has_effect(term)] for terms in both)
    a_in_b = b_in_a = True
    if a.mean and b.mean and not (_has_mean(terms_a) and _has_mean(terms_b)):
        forth = slice(None) if order is None else order
        a_in_b = _can_match(b.mean, a.mean, forth if order is None else np.argsort(order))
        b_in_a = _can_match(a.mean, b.mean, forth)
        terms_a, terms_b = ([t for t in ts if "mean" not in t.signs] for ts in (terms_a, terms_b))
    b_in_a = b_in_a and _within(terms_b, terms_a)
    if a_in_b and _within(terms_a, terms_b):
        return "identical" if b_in_a else "a in b"
    return "b in a" if b_in_a else "non-nested"


def _on_same_rows(
    a: Structure, b: Structure, weights: Floats | None, order: Integers | None
) -> list[list[Term]]:
    """Both models' terms in the order of a's rows, without the values that count for nothing."""
    forth = slice(None) if order is None else order
    both = [list(a.terms), [term._replace(columns=term.columns[forth]) for term in b.terms]]
    partial = [(t.signs, t.rows) for t in a.terms if t.rows is not None]
    partial += [(t.signs, t.rows[forth]) for t in b.terms if t.rows is not None]
    for signs, rows in partial:
        both = [_only_in(rows, signs, terms) for terms in both]
    if weights is None or weights.all():
        return both
    return [[term._replace(columns=term.columns[weights > 0]) for term in terms] for terms in both]


def _only_in(rows: Booleans, quantities: Signs, terms: Sequence[Term]) -> list[Term]:
    """The terms, with those that enter only these quantities set to zero outside `rows`."""
    return [
        term._replace(columns=term.columns * rows[:, None])
        if {q for q, sign in term.signs.items() if sign} <= quantities.keys()
        else term
        for term in terms
    ]


def _has_effect(term: Term) -> bool:
    return bool(term.columns.size) and any(term.signs.values())


def _has_mean(terms: Sequence[Term]) -> bool:
    return any("mean" in term.signs for term in terms)


def _can_match(large: FittedMean, small: FittedMean, order: Integers | slice) -> bool:
    return large.n_coefficients >= small.n_coefficients and large.can_match(small.values[order])


def embed(
    small: Structure,
    large: Structure,
    weights: Floats | None,
    order: Integers | None,
    is_known: bool = True,
) -> Floats | None:
    """The affine map from the coefficients of `small` to those that make `large` the same model.

    It has a row for each free column of `large`, and a column for each of `small` and then for
    the shift. `order` puts the rows of `large` in the order of the other's, and of `weights`.
    """
    if small.family != large.family:
        maps = (embed(small, part, weights, order, False) for part in large.reductions)
        return next((found for found in maps if found is not None), None)
    own, theirs = _on_same_rows(small, large, weights, order)
    return _shares(own, theirs, is_known)


def _within(small: Sequence[Term], large: Sequence[Term]) -> bool:
    return not (small or large) or _shares(small, large) is not None


def _shares(small: Sequence[Term], large: Sequence[Term], is_known: bool = False) -> Floats | None:
    """How `large` forms each free column of `small` and the gap between offsets, if it can.

    If it `is_known` that it can, a few rows may be enough to tell how.
    """
    terms = [*small, *large]
    widths = [term.columns.shape[1] for term in terms]
    quantities = {quantity: None for term in terms for quantity in term.signs}
    signs = np.array([[term.signs.get(quantity, 0.0) for term in terms] for quantity in quantities])
    signs = np.repeat(np.linalg.qr(signs, mode="r") if len(signs) > 1 else signs, widths, axis=1)
    free = np.repeat([term.free for term in terms], widths)
    is_small = np.arange(len(free)) < sum(widths[: len(small)])
    lengths = np.concatenate([np.einsum("nk,nk->k", t.columns, t.columns) for t in terms])
    lengths = np.maximum(np.sqrt(lengths) * np.linalg.norm(signs, axis=0), 1e-300)
    offsets = lengths[~free].sum() or 1

    def solve(rows: slice) -> tuple[Floats, Floats, bool]:
        reduced = triangle([term.columns[rows] for term in terms])
        stacked = (signs[:, None, :] * reduced).reshape(-1, len(free))
        gap = stacked @ (~free * np.where(is_small, 1, -1)) / offsets
        stacked /= lengths
        span = stacked[:, free & ~is_small]
        targets = np.column_stack([stacked[:, free & is_small], gap])
        shares, _, _, sizes = np.linalg.lstsq(span, targets, rcond=1e-14)
        is_unique = bool((sizes > _CLEARLY_OUTSIDE).all())
        return shares, np.linalg.norm(span @ shares - targets, axis=0), is_unique

    # A few rows settle most pairs that are not nested.
    trial = slice(None, None, max(len(terms[0].columns) // (_TRIAL_ROWS + len(free)), 1))
    shares, misses, is_unique = solve(trial)
    if trial.step > 1 and (misses <= _CLEARLY_OUTSIDE).all() and not (is_known and is_unique):
        shares, misses, _ = solve(slice(None))
    rounding = np.minimum(_ROUNDING * (1 + np.abs(shares).sum(axis=0)), _CLEARLY_OUTSIDE)
    if not (misses <= rounding).all():
        return None
    return shares * np.append(lengths[free & is_small], offsets) / lengths[free & ~is_small, None]
