"""The strategic model: players who choose by expected payoff, with error, on a game tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nonnest._core.evaluation import check_params
from nonnest._typing import Floats, Integers
from nonnest.data.arrays import Named
from nonnest.data.formula import split, split_at
from nonnest.errors import InputError, check_choice
from nonnest.estimation.specification import Equation
from nonnest.games.game import Game
from nonnest.games.identification import check_game
from nonnest.games.induction import Index
from nonnest.games.named_trees import find_game
from nonnest.games.observation import observed_codes, observed_outcomes, observed_values
from nonnest.games.payoffs import fixed_values, in_order, is_absent, lay_out_payoffs
from nonnest.games.tree import Node
from nonnest.models.base import Model

if TYPE_CHECKING:
    from nonnest.report.tree import Drawing

_ERRORS = {"agent": "agent errors", "private": "private information"}


class Strategic(Model):
    """A game in which a player takes the second move with probability F(D / sigma).

    D is the expected payoff of the second move less that of the first, given how later movers
    choose.

    Parameters
    ----------
    y
        The leaf at which each game ended, numbered from 0, left to right.
    payoffs
        A matrix, a number or None (zero) for each payoff that the tree does not fix: a list,
        by player and then by leaf, or a dict by name. The default tree has four: player 1's
        status quo, capitulation and war (u11, u13, u14), then player 2's war (u24).
    tree
        "12", "122", "123" or a `Node`.
    link
        F: "probit" or "logit".
    errors
        "agent" puts an error on each move. "private" (probit only) puts one on each payoff.
    scale
        Regressors of log sigma: a matrix for all players, or a list or dict with one a player.
    outcome
        A leaf, by number or name. y is then 1 where the game ended there, and 0 elsewhere.
    observed
        The leaves that each value of y stands for, such as {0: [0], 1: [1, 2], 2: [2]}.
    fixed
        Numbers for payoffs that are otherwise zero: a list like `payoffs`, or a dict by name.
    weights
        Frequency weights.
    """

    _y_values: list[Any] | None = None

    def __init__(
        self,
        y: Any,
        payoffs: Sequence[Any] | Mapping[str, Any],
        tree: str | Node = "12",
        link: str = "probit",
        errors: str = "agent",
        scale: Any = None,
        outcome: int | str | None = None,
        observed: Mapping[Any, Any] | None = None,
        fixed: Sequence[float | None] | Mapping[str, float] | None = None,
        weights: Any = None,
    ) -> None:
        check_choice("link", link, ("probit", "logit"))
        check_choice("errors", errors, _ERRORS)
        if errors == "private" and link != "probit":
            raise InputError(
                "errors='private' needs link='probit': only normal errors stay in their family "
                "when payoffs are averaged. Change one of the two."
            )
        self.game = game = find_game(tree)
        self.link, self.errors = link, errors
        self.title = f"Strategic ({link}, {_ERRORS[errors]})"
        outcomes = observed_outcomes(game, outcome, observed)
        if observed is not None:
            y = observed_codes(y, observed)
            self._y_values = observed_values(observed)
        payoffs = in_order("payoffs", payoffs, game.payoff_names, complete=True)
        scales = _scale_list(game, scale)
        values = fixed_values(game, payoffs, fixed)
        scaled = tuple([not is_absent(matrix) for matrix in scales])
        self.layout = lay_out_payoffs(game, link, errors == "private", values, scaled)
        matrices = (*payoffs, *scales)
        equations = [
            Equation(name, None if position is None else matrices[position], constant, stage)
            for name, position, constant, stage in self.layout.recipes
        ]
        super().__init__(self.layout.family, outcomes, y, equations, weights)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        weights: Any = None,
        order: Sequence[Any] | None = None,
        *,
        tree: str | Node = "12",
        scale: str | Mapping[Any, str] | None = None,
        outcome: int | str | None = None,
        observed: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> Self:
        """The model of a formula such as "y ~ x1 | 0 | x2 | z", with a part for each payoff.

        A tree that holds its own formulas needs only the left side. `scale` is the right side
        of a formula, or one a player, separated by `|` or in a dict. `order` lists the labels
        of y, leaf by leaf. The other options are the constructor's.
        """
        from nonnest.data.formula_rows import read

        game = find_game(tree)
        outcomes = observed_outcomes(game, outcome, observed)
        y_values = None if observed is None else observed_values(observed)
        if y_values is not None and len(split_at(split(formula)[0], "+")) == 1:
            if order is not None:
                raise InputError("observed already gives each label its meaning. Leave out order.")
            order = y_values
        scale_parts = _scale_parts(game, scale)
        whole = _whole_formula(game, formula)
        coding = game.labels if outcomes is game.outcomes else ()
        source = read(
            whole, data, outcomes, extra=scale_parts, weights=weights, order=order, coding=coding
        )
        n_payoffs = len(game.payoff_names)
        scales = source.parts[n_payoffs:]
        model = cls(
            _as_recorded(source.y, y_values),
            source.parts[:n_payoffs],
            tree=tree,
            scale=scales[0] if len(scales) == 1 else scales or None,
            outcome=outcome,
            observed=observed,
            weights=source.weights,
            **options,
        )
        model.source, source.parts = source, []
        return model

    @property
    def tree(self) -> Node:
        return self.game.tree

    def check_identified(self) -> None:
        """Raise an InputError that names any regressor which no data could identify."""
        super().check_identified()
        check_game(self, self.game, self.layout)

    def simulate(self, params: ArrayLike, seed: Any = None) -> Any:
        """New values of y for the model's rows. `seed` may be a NumPy Generator."""
        return _as_recorded(super().simulate(params, seed), self._y_values)

    def matrices_for(self, new: Any) -> list[Floats]:
        """Each equation's regressors for new rows.

        A formula's model takes a frame. Any other takes the payoffs' matrices and then the
        scales', in a list or in a dict by the equations' names.
        """
        if self.source is None and isinstance(new, Mapping):
            names = [block.name for block in self.equations if block.columns]
            given = {name: x for name, x in new.items() if np.ndim(x)}
            new = in_order("new", given, names, complete=True)
        return super().matrices_for(new)

    def draw_tree(self, params: Any = None, new: Any = None) -> Drawing:
        """The tree, to print or plot, with its payoffs or its probabilities at `params`.

        Probabilities are averages over the model's rows, or over `new` rows.
        """
        from nonnest.report.tree import Drawing

        if params is not None:
            return Drawing(self.tree, log_probabilities=self._log_leaf_shares(params, new))
        if new is not None:
            raise InputError("Probabilities for new rows need params. Use a fit's draw_tree.")
        terms = [" + ".join(block.columns) for block in self.equations]
        payoffs: list[list[tuple[str, str | float]]] = [[] for _ in self.tree.leaf_names]
        for (player, leaf), payoff in sorted(self.layout.payoffs.items()):
            shown = terms[payoff.number] if isinstance(payoff, Index) else payoff
            payoffs[leaf].append((self.game.players[player], shown))
        return Drawing(self.tree, payoffs=payoffs)

    def _log_leaf_shares(self, params: Any, new: Any) -> Floats:
        from scipy.special import logsumexp

        matrices = self.matrices() if new is None else self.matrices_for(new)
        indices = self.specification.indices(matrices, check_params(self.likelihood, params))
        n_rows = indices.shape[1]
        if n_rows == 0:
            raise InputError("data has no rows.")
        weights = self.weights if new is None else None
        shares = np.empty(len(self.tree.leaf_names))
        for leaf in range(len(shares)):
            leaves = np.full(n_rows, 1 << leaf, dtype=np.uint64)
            shares[leaf] = logsumexp(
                self.layout.family.derivatives(indices, leaves, 0)[0], b=weights
            )
        return shares - logsumexp(shares)


def _as_recorded(codes: Integers, values: list[Any] | None) -> Any:
    """The values of y that codes stand for. NumPy would turn a mix of types into text."""
    if values is None:
        return codes
    alike = len(set(map(type, values))) == 1 and np.isscalar(values[0])
    return (np.array(values) if alike else np.fromiter(values, object))[codes]


def _scale_list(game: Game, scale: Any) -> Sequence[Any]:
    """No matrices, one for all, or one a player."""
    if scale is None:
        return ()
    if isinstance(scale, list | tuple | Mapping) and not isinstance(scale, Named):
        return in_order("scale, for one equation a player,", scale, game.players, complete=False)
    return (scale,)


def _scale_parts(game: Game, scale: object) -> list[str]:
    if isinstance(scale, str):
        parts = split(f"y ~ {scale.strip().removeprefix('~')}")[1]
        scale = parts[0] if len(parts) == 1 else parts
    parts = ["0" if part is None else part for part in _scale_list(game, scale)]
    if not all(isinstance(part, str) for part in parts):
        raise InputError("With a formula, scale must be one too, such as '0 + z' or '1 | 1'.")
    return parts


def _whole_formula(game: Game, formula: str) -> str:
    """The user's formula, with the parts that the tree holds put in their places."""
    left, parts = split(formula)
    wanted = [slot.name for slot in game.open_slots if slot.written is ...]
    if parts and not wanted:
        raise InputError(f"The tree holds every payoff, so the formula is just {left!r}.")
    if len(parts) != len(wanted):
        raise InputError(
            f"This tree needs {len(wanted)} parts after ~, separated by |, for "
            f"{', '.join(wanted)}; the formula has {len(parts)}. Write 0 for a payoff of zero."
        )
    if len(wanted) == len(game.open_slots):
        return formula
    given = dict(zip(wanted, parts, strict=True))
    right = [given.get(slot.name, str(slot.written)) for slot in game.open_slots]
    for slot, part in zip(game.open_slots, right, strict=True):
        if len(split(f"y ~ {part}")[1]) != 1:
            raise InputError(f"The payoff {slot.name} must be a single part, without |.")
    return f"{left} ~ {' | '.join(right)}"
