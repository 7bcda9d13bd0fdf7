"""A model without data."""

from __future__ import annotations

import inspect
import re
from typing import Any

import numpy as np

from nonnest.data.arrays import Named
from nonnest.data.formula import split, split_at
from nonnest.errors import InputError, check_choice, suggestion
from nonnest.games.strategic import Strategic
from nonnest.models.binary import Logit, Probit
from nonnest.models.least_squares import Linear
from nonnest.models.selection import Selection
from nonnest.study.distributions import Columns
from nonnest.study.terms import INTERCEPT, is_plain

KINDS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Strategic, Selection, Probit, Logit, Linear)
}
_N_PARTS = {Selection: 2, Probit: 1, Logit: 1}
_PLACEHOLDER = "_outcome"


class Outline:
    """A model without data, for `power`: its kind, and the right side of its formula.

    >>> Outline("strategic", "0 | 0 + x_cap | 0 + x_war | z", link="logit")
    >>> Outline(nonnest.Probit, "x_cap + x_war + z", outcome="war")

    The options are those of the model's `from_formula`, and the `penalty` of its `fit`. For a
    probit or logit, `outcome` is the truth's outcome that counts as 1: by default, its last.
    """

    def __init__(self, model: str | type, formula: str = "", **options: Any) -> None:
        if not (isinstance(model, type) and model in KINDS.values()):
            check_choice("An outline's model", model, KINDS)
        self.kind: Any = KINDS[model] if isinstance(model, str) else model
        left, self._parts = split(formula)
        if left and self._parts:
            raise InputError(
                f"An outline has no left side, since a study simulates the outcomes: leave "
                f"{left!r} out. To say which outcome a binary model counts as 1, use outcome=."
            )
        if left:
            self._parts = split(f"~ {left}")[1]
        known = _option_names(self.kind)
        if unknown := [name for name in options if name not in known]:
            raise InputError(
                f"An outline of {self.kind.__name__} has no option {unknown[0]!r}."
                f"{suggestion(unknown[0], known)}"
            )
        self.penalty = options.pop("penalty", None)
        self.outcome = options.pop("outcome", None) if self.kind in (Probit, Logit) else None
        self.options = options

    @property
    def formula(self) -> str:
        return " | ".join(self._parts)

    @property
    def variables(self) -> list[str]:
        """The names in its formulas that may be columns."""
        from nonnest.data import syntax

        scale = self.options.get("scale", ())
        scales = scale.values() if isinstance(scale, dict) else np.ravel(scale).tolist()
        parts = list(self._parts)
        for formula in (text for text in scales if isinstance(text, str)):
            parts += split_at(formula.strip().removeprefix("~"), "|")
        factors = (f for part in parts for term in syntax.parse(part) for f in term.factors)
        return [name for factor in factors for name in syntax.names_in(factor).values]

    def __repr__(self) -> str:
        given = self.options | {"outcome": self.outcome, "penalty": self.penalty}
        options = "".join(f", {k}={v!r}" for k, v in given.items() if v is not None)
        return f"Outline({self.kind.__name__.lower()!r}, {self.formula!r}{options})"

    def build(self, columns: Columns) -> Any:
        """The model on these rows, with outcomes that only hold a place."""
        if not columns:
            raise InputError(f"{self!r} has no columns to use. Describe them with regressors=.")
        n_rows = len(next(iter(columns.values())))
        y = np.full(n_rows, next(iter(self.options.get("observed") or [0])))
        names = [_plain_names(part, columns) for part in self._parts]
        if None in names or not self._takes_matrices():
            import pandas as pd

            formula = f"{_PLACEHOLDER} ~ {self.formula}" if self._parts else _PLACEHOLDER
            frame = pd.DataFrame(columns | {_PLACEHOLDER: y}, copy=False)
            return self.kind.from_formula(formula, frame, **self.options)
        # Plain columns need neither pandas nor formulaic, which take most of a second to load.
        table = columns | {INTERCEPT: np.ones(n_rows)}
        matrices = [
            Named(np.array([table[name] for name in part], float).T, part) if part else None
            for part in names
        ]
        arguments = [matrices] if self.kind is Strategic else matrices
        return self.kind(y, *arguments, **self.options)

    def _takes_matrices(self) -> bool:
        if self.kind is Strategic:
            return len(self._parts) == 4 and not {"tree", "scale"} & self.options.keys()
        return len(self._parts) == _N_PARTS.get(self.kind)


def _option_names(kind: Any) -> set[str]:
    if kind is Strategic:
        return {*inspect.signature(kind).parameters, "penalty"} - {"y", "payoffs", "weights"}
    if kind is Linear:
        return set()
    return {"penalty"} if kind is Selection else {"penalty", "outcome"}


def _plain_names(part: str, columns: Columns) -> tuple[str, ...] | None:
    """The columns of a part that only adds up numeric columns; None for any other."""
    terms = re.split(r"\s*\+\s*", part)
    intercept = () if terms[0] == "0" else (INTERCEPT,)
    names = terms[1:] if terms[0] in ("0", "1") else terms
    if len({*names}) == len(names) and all(is_plain(name, columns) for name in names):
        return (*intercept, *names)
    return None
