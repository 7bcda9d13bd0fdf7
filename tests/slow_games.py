"""Random games, and their probabilities straight from the definition, in 80 digits."""

from dataclasses import dataclass, field
from itertools import pairwise

import mpmath
import numpy as np

import nonnest

mp = mpmath.mp.clone()
mp.dps = 80
STEP = mp.mpf(10) ** -20


@dataclass
class SlowGame:
    """`shape` is a leaf's number or (player, *moves). Payoffs are by (player, leaf)."""

    shape: tuple
    n_rows: int
    link: str = "probit"
    errors: str = "agent"
    matrices: dict = field(default_factory=dict)
    numbers: dict = field(default_factory=dict)
    scales: dict = field(default_factory=dict)  # By player, or under None for all.

    def model(self, y=None, **options):
        y = np.zeros(self.n_rows, int) if y is None else y
        payoffs = {f"{player}(end {leaf})": x for (player, leaf), x in self.matrices.items()}
        scale = self.scales.get(None, self.scales or None)
        tree = self._tree(self.shape)
        return nonnest.Strategic(y, payoffs, tree, self.link, self.errors, scale, **options)

    def log_probability(self, coefficients, row, leaves):
        """`coefficients` maps each parameter's name to its value."""

        def index(name, x):
            terms = enumerate(x[row], 1)
            return sum(coefficients[f"{name}:x{j}"] * mp.mpf(value) for j, value in terms)

        payoffs = {place: mp.mpf(number) for place, number in self.numbers.items()}
        for (player, leaf), x in self.matrices.items():
            payoffs[player, leaf] = index(f"{player}(end {leaf})", x)
        scales = {
            player: mp.exp(index(f"scale({player})" if player else "scale", x))
            for player, x in self.scales.items()
        }
        reach = self._reach(self.shape, payoffs, scales)
        return mp.log(sum(reach[leaf] for leaf in leaves))

    def _reach(self, shape, payoffs, scales):
        if isinstance(shape, int):
            return {shape: mp.one}
        player, *moves = shape
        sides = [self._reach(move, payoffs, scales) for move in moves]
        values = [
            sum(chance * payoffs.get((player, leaf), 0) for leaf, chance in side.items())
            for side in sides
        ]
        sigma = scales.get(player, scales.get(None, 1))
        if self.errors == "private":
            sigma *= mp.sqrt(sum(chance**2 for side in sides for chance in side.values()) / 2)
        taken = _choose([value / sigma for value in values], self.link)
        return {leaf: p * side[leaf] for p, side in zip(taken, sides, strict=True) for leaf in side}

    def _tree(self, shape):
        if isinstance(shape, int):
            written = dict.fromkeys(self.matrices, ...) | self.numbers
            own = {player: payoff for (player, leaf), payoff in written.items() if leaf == shape}
            return nonnest.Leaf(f"end {shape}", own)
        player, *moves = shape
        return nonnest.Node(player, {f"move {j}": self._tree(move) for j, move in enumerate(moves)})


def _choose(values, link):
    if link == "logit":
        return [mp.exp(own) / mp.fsum(map(mp.exp, values)) for own in values]
    if len(values) == 2:
        return [mp.ncdf(values[0] - values[1]), mp.ncdf(values[1] - values[0])]
    # Each move has a normal error of variance 1/2. Sum over that of the one taken, on a grid.
    grid = [mp.mpf(k) / 3 for k in range(-27, 28)]
    return [
        mp.fsum(
            mp.npdf(e) * mp.fprod(mp.ncdf(e + mp.sqrt(2) * (own - values[j - k])) for k in (1, 2))
            for e in grid
        )
        / 3
        for j, own in enumerate(values)
    ]


def random_game(rng, n_nodes, n_rows, most_moves=2):
    """An identified game of n_nodes + 1 leaves, with a random link, errors and scale."""
    weighed = {}

    def grow(leaves):
        if len(leaves) == 1:
            return leaves[0]
        player, cuts = str(rng.choice(list("ABC"))), {0, rng.integers(1, len(leaves)), len(leaves)}
        while len(cuts) <= min(most_moves, len(leaves)):
            cuts.add(rng.integers(1, len(leaves)))
        weighed.update({(player, leaf): None for leaf in leaves})
        return player, *(grow(leaves[start:stop]) for start, stop in pairwise(sorted(cuts)))

    allowed = [("probit", "agent"), ("logit", "agent"), ("probit", "private")]
    allowed = {2: allowed, 3: allowed[:2]}.get(most_moves, allowed[1:2])
    link, errors = allowed[rng.integers(len(allowed))]
    game = SlowGame(grow(range(n_nodes + 1)), n_rows, link, errors)
    for number, place in enumerate(weighed):
        kind = rng.random()
        if kind < 0.6 or number == 0:
            game.matrices[place] = rng.normal(size=(n_rows, rng.integers(1, 3)))
        elif kind < 0.8:
            game.numbers[place] = rng.uniform(-0.5, 0.5)
    players = list(dict.fromkeys(player for player, _ in game.matrices))
    scaled = [[], [None], players[:2] if len(players) > 1 else []][rng.integers(3)]
    game.scales = {player: rng.uniform(-0.5, 0.5, (n_rows, 1)) for player in scaled}
    return game


def differences(function, point, u, v):
    """A function's value, its slope along u, and its second derivative along u and v."""

    def at(a, b):
        steps = zip(point, u, v, strict=True)
        return function([mp.mpf(x) + STEP * a * du + STEP * b * dv for x, du, dv in steps])

    corners = at(1, 1), at(1, -1), at(-1, 1), at(-1, -1)
    weights = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, -1, 1]]).tolist()
    return [float(mp.fdot(row, corners) / 4 / STEP**order) for order, row in enumerate(weights)]
