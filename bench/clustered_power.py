"""Power for clustered data: `power` from one large pilot, against a plain loop over `compare`.

Run it from bench/: python clustered_power.py [replications of the loop] [designs]
"""

import sys
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import special, stats

import nonnest
from nonnest import Outline

PILOT_ROWS = 200_000
UNEQUAL = np.round(3 * np.exp(3 * np.arange(30) / 30)).astype(int)


def clustered(rng, sizes, share):
    """Standard normals, of whose variance each cluster has `share` in common; z is like x."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    shared, own = rng.normal(size=(5, len(sizes)))[:, group], rng.normal(size=(5, len(group)))
    x, other, w, e, v = share**0.5 * shared + (1 - share) ** 0.5 * own
    return pd.DataFrame(
        {"x": x, "z": 0.7 * x + 0.51**0.5 * other, "w": w, "e": e, "v": v, "g": group}
    )


@nonnest.density_model(draw=lambda rng, log_mean: rng.poisson(np.exp(log_mean)))
def Poisson(y, log_mean):
    return y * log_mean - np.exp(log_mean) - special.gammaln(y + 1)


def game(d):
    resists = 0.5 * d.w + d.v > 0
    p = special.ndtr(0.5 * d.w.to_numpy())
    return (p * 1.5 * d.x + d.e > 0) * (1 + resists)


def surveyed(d):
    """Large x are undersampled, and weigh more."""
    return np.exp(0.5 * d.x + 0.5 * d.w)


# Each is the outcome, the truth, the rival, the clusters' sizes and their share of every variance.
DESIGNS = {
    "probit": (lambda d: 0.45 * d.x + d.e > 0, ("probit", "x"), ("probit", "z"), [20] * 30, 0.5),
    "weak clusters": (
        lambda d: 0.45 * d.x + d.e > 0,
        ("probit", "x"),
        ("probit", "z"),
        [20] * 30,
        0.1,
    ),
    "unequal": (lambda d: 0.7 * d.x + d.e > 0, ("probit", "x"), ("probit", "z"), UNEQUAL, 0.5),
    "pairs": (lambda d: 0.4 * d.x + d.e > 0, ("probit", "x"), ("probit", "z"), [2] * 300, 0.8),
    "rare": (lambda d: 0.7 * d.x + d.e > 2, ("probit", "x"), ("probit", "z"), [20] * 50, 0.5),
    "nested": (
        lambda d: 0.5 * d.x + 0.25 * d.w + d.e > 0,
        ("probit", "x + w"),
        ("probit", "x"),
        [20] * 30,
        0.5,
    ),
    "linear": (lambda d: 0.5 * d.x + d.e, ("linear", "x"), ("linear", "z"), [20] * 30, 0.5),
    "nested lines": (
        lambda d: d.x + 0.3 * d.w + d.e,
        ("linear", "x + w"),
        ("linear", "x"),
        [25] * 12,
        0.5,
    ),
    "game": (game, ("strategic", "0 | 0 | x | w"), ("strategic", "0 | 0 | z | w"), [20] * 40, 0.5),
    "second move": (
        game,
        ("strategic", "0 | 0 | x | w"),
        ("strategic", "0 | 0 | x | 1"),
        [20] * 25,
        0.5,
    ),
    "weighted": (lambda d: 0.8 * d.x + d.e > 0, ("probit", "x"), ("probit", "z"), [10] * 60, 0.3),
    "counts": (
        lambda d: stats.poisson.ppf(stats.norm.cdf(d.e), np.exp(0.4 * d.x)),
        (Poisson, "x"),
        (Poisson, "z"),
        [20] * 30,
        0.5,
    ),
}


def fits(name, rng, sizes):
    outcome, *models, _, share = DESIGNS[name]
    data = clustered(rng, sizes, share)
    data["y"], weights = outcome(data), surveyed(data) if name == "weighted" else None
    return [Outline(kind, f"y ~ {right}").fit(data, weights, cluster="g") for kind, right in models]


def looped(name, replications):
    rng, choices = np.random.default_rng(0), []
    for _ in range(replications):
        with suppress(nonnest.InputError):  # An outcome never occurs.
            a, b = fits(name, rng, DESIGNS[name][3])
            choices.append(nonnest.compare({"a": a, "b": b}).best == "a")
    return np.mean(choices)


def from_pilot(name, **options):
    sizes = DESIGNS[name][3]
    truth, rival = fits(
        name,
        np.random.default_rng(1),
        np.resize(sizes, PILOT_ROWS * len(sizes) // sum(sizes)),
    )
    study = nonnest.power(
        truth, rival, int(sum(sizes)), 4000, tests="verdict", seed=1, n_jobs=1, **options
    )
    return study.rows()[0]["power"]


if __name__ == "__main__":
    print("| Design | Loop over `compare` | `power` | With `cluster_size=1` |\n|---|--:|--:|--:|")
    for name in sys.argv[2:] or DESIGNS:
        shares = (
            looped(name, int(sys.argv[1]) if sys.argv[1:] else 1000),
            from_pilot(name),
            from_pilot(name, cluster_size=1),
        )
        print(f"| {name} |", " | ".join(f"{share:.0%}" for share in shares), "|", flush=True)
