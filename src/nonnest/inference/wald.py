"""Wald tests, from estimates and their covariance."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from nonnest._typing import Floats
from nonnest.errors import InputError, suggestion
from nonnest.inference.covariance import square_root

# Text, a list of texts, a matrix R, or a pair (R, q) for R @ params = q.
Hypothesis: TypeAlias = str | Iterable[str] | ArrayLike | tuple[ArrayLike, ArrayLike]

_MAX_TEXT = 100_000
_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class WaldTest:
    """A test of `df` linear restrictions. Under them, `statistic` is chi-squared."""

    statistic: float
    pvalue: float
    df: int

    def __str__(self) -> str:
        return f"Wald test: chi2({self.df}) = {self.statistic:.4g}, p = {self.pvalue:.3g}"


def wald_test(
    params: Floats, cov: Floats, names: Sequence[str], hypothesis: Hypothesis, jacobian: Floats
) -> WaldTest:
    """Test linear restrictions. `cov` is in coordinates in which `params` have this `jacobian`."""
    matrix, values = _restrictions(hypothesis, names)
    # Working in standard errors makes the rank independent of the regressors' units.
    sizes = np.sqrt(cov.diagonal())
    loadings = matrix @ jacobian * sizes
    lengths = np.linalg.norm(loadings, axis=1)
    if not lengths.all() or len(matrix) > len(params):
        raise InputError("hypothesis has an empty or redundant restriction. Leave it out.")
    root = square_root(cov / np.outer(sizes, sizes))
    directions, spreads, _ = np.linalg.svd(loadings / lengths[:, None] @ root, full_matrices=False)
    if spreads[-1] <= _RANK_TOLERANCE * spreads[0]:
        raise InputError(
            "hypothesis has a redundant restriction, or more than the clusters can support. "
            "Test fewer at once."
        )
    gaps = (matrix @ params - values) / lengths @ directions / spreads
    statistic = float(gaps @ gaps)
    return WaldTest(statistic, float(chdtrc(len(matrix), statistic)), len(matrix))


def _restrictions(hypothesis: object, names: Sequence[str]) -> tuple[Floats, Floats]:
    parts = list(hypothesis) if np.iterable(hypothesis) else []
    if parts and all(isinstance(part, str) for part in parts):
        forms = _parse(hypothesis if isinstance(hypothesis, str) else ", ".join(parts), names)
        return forms[:, :-1], -forms[:, -1]
    is_pair = isinstance(hypothesis, tuple) and len(parts) == 2 and np.iterable(parts[0])
    matrix, values = parts if is_pair else (hypothesis, 0.0)
    try:
        matrix = np.atleast_2d(np.asarray_chkfinite(matrix, float))
        values = np.broadcast_to(np.asarray_chkfinite(values, float), len(matrix))
        if matrix.size and matrix.shape[1:] == (len(names),):
            return matrix, values
    except (TypeError, ValueError):
        pass
    raise InputError(
        f'hypothesis must be text such as "{names[-1]} = 0", a finite matrix R with {len(names)} '
        "columns, or a pair (R, q) with a value for each row of R."
    )


def _parse(text: str, names: Sequence[str]) -> Floats:
    """A row for each restriction: coefficients on (params, 1) whose sum is zero.

    formulaic's LinearConstraints cannot read "a = -1", "1e-3" or "a = b = 0", so Python parses.
    """
    if len(text) > _MAX_TEXT:
        raise InputError(f"hypothesis can have at most {_MAX_TEXT:,} characters. Pass a matrix.")
    # Names such as "u11:g[T.a]" are not Python, so they give way to "_[position]".
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    code = re.sub(
        rf"(?<![\w.:])(?:{longest_first})(?![\w.:\[])",
        lambda match: f"_[{names.index(match[0])}]",
        text,
    )
    if unknown := re.search(r"(?<![\w.])(?!_\[)[^\W\d][^\s=,+*/-]*", code):
        raise InputError(
            f"hypothesis names {unknown[0]!r}, which is not a parameter."
            f"{suggestion(unknown[0], names)} The parameters are {', '.join(names)}."
        )
    basis = np.eye(len(names) + 1)
    forms = []
    try:
        for equation in code.split(","):
            sides = equation.split("=") if "=" in equation else [equation, "0"]
            terms = [_linear(ast.parse(side.strip(), mode="eval").body, basis) for side in sides]
            forms += list(np.diff(np.asarray_chkfinite(terms), axis=0))
    except (SyntaxError, ValueError, OverflowError, IndexError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read the hypothesis {text!r}. Write linear equations in the parameters, "
            f'separated by commas, such as "2 * {names[0]} = 1".'
        ) from None
    return np.array(forms)


def _linear(node: ast.expr, basis: Floats) -> Floats:
    match node:
        case ast.Constant(int() | float() as number):
            return basis[-1] * float(number)
        case ast.Subscript(ast.Name("_"), ast.Constant(int() as position)):
            return basis[position]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, basis) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            a, b = _linear(left, basis), _linear(right, basis)
            match operator:
                case ast.Add():
                    return a + b
                case ast.Sub():
                    return a - b
                case ast.Mult() if not (a[:-1].any() and b[:-1].any()):
                    return a * b[-1] if a[:-1].any() else b * a[-1]
                case ast.Div() if b[-1] and not b[:-1].any():
                    return a / b[-1]
    raise ValueError("not linear")
