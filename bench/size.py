"""How often each test rejects when two models are equally good, and when one is better.

    python bench/size.py [--replications 2000] [--jobs N] [--only TEXT]

In every design f sees the regressors F and g sees G. They are equally good by symmetry, or, for a
collapsed pair, at a strength of G that a very large sample finds. A nested f sees both, and F
has no effect. For power, F's effect is raised.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import brentq

import nonnest
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import Rule
from nonnest.comparison.reduction import join
from nonnest.comparison.registry import TESTS, verdict_test
from nonnest.report.tables import render
from nonnest.special import ndtr

ADVANTAGE = 0.25  # added to F's effect, for power
CALIBRATION_ROWS = 1_000_000
COLUMNS = {
    "Vuong": ("vuong", "none"),
    "Vuong, BIC": ("vuong", "bic"),
    "Clarke, binomial": ("clarke_binomial", "none"),
    "Clarke, calibrated": ("clarke", "none"),
}


@dataclass(frozen=True)
class Design:
    kind: str
    n: int = 500
    a: float = 1.0
    kf: int = 1
    clusters: int | None = None
    heed_clusters: bool = True
    f_effect: float | None = None
    g_effect: float | None = None

    def __str__(self) -> str:
        parts = [self.kind, f"a = {self.a:g}" * (self.a != 1), f"kf = {self.kf}" * (self.kf != 1)]
        parts.append(f"n = {self.n:,}")
        if self.clusters:
            parts.append(f"{self.clusters} clusters" + " ignored" * (not self.heed_clusters))
        return ", ".join(filter(None, parts))

    def normal(self, rng, *shape):
        """Standard normal draws, of whose variance a cluster shares a half."""
        own = rng.standard_normal((self.n, *shape))
        if not self.clusters:
            return own
        return (own + rng.standard_normal((self.clusters, *shape))[self.groups]) / np.sqrt(2)

    @property
    def groups(self):
        return np.arange(self.n) % self.clusters

    def models(self, rng):
        big_f, big_g, ones = self.normal(rng, self.kf), self.normal(rng, 1), np.ones((self.n, 1))
        f, g = np.hstack([ones, big_f]), np.hstack([ones, big_g])
        signal = (self.a if self.f_effect is None else self.f_effect) * big_f.sum(1) / self.kf**0.5
        signal += (self.a if self.g_effect is None else self.g_effect) * big_g[:, 0]
        latent = signal + self.normal(rng)
        if self.kind == "linear":
            return nonnest.Linear(latent, f), nonnest.Linear(latent, g)
        if self.kind == "probit":
            return nonnest.Probit(latent > 0, f), nonnest.Probit(latent > 0, g)
        if self.kind == "nested probit":
            return nonnest.Probit(latent > 0, np.c_[g, big_f]), nonnest.Probit(latent > 0, g)
        # The signal drives player 2, whom player 1 anticipates.
        y = (0.8 - 0.6 * ndtr(signal) + self.normal(rng) > 0) * (1 + (latent > 0))
        if self.kind.startswith("collapsed"):
            rival = nonnest.Probit(y == 2, g if self.kind == "collapsed" else ones)
            return nonnest.Strategic(y, [ones, None, None, f]), rival
        return [nonnest.Strategic(y, [None, ones, ones, x]) for x in (f, g)]

    def pair(self, rng):
        fits = [m.fit() if self.kind == "linear" else m.fit("newton") for m in self.models(rng)]
        heeded = self.clusters and self.heed_clusters
        return Pair(*fits, cluster=self.groups if heeded else None)

    def balanced(self):
        """The design with the effect of G at which a collapsed pair is equally good."""
        if self.kind != "collapsed" or self.a == 0:
            return self

        def lead(effect):
            large = replace(self, n=CALIBRATION_ROWS, clusters=None, g_effect=effect)
            return large.pair(np.random.default_rng(0)).differences.mean()

        return replace(self, g_effect=brentq(lead, 0.7 * self.a, 1.3 * self.a, xtol=1e-3 * self.a))


DESIGNS = [
    Design("probit"),
    Design("probit", a=0.25),
    Design("probit", a=0.5, kf=5),
    Design("probit", a=0, kf=5),
    Design("linear", n=100),
    Design("linear", n=1000),
    Design("linear", n=250, a=0.25, kf=9),
    Design("strategic"),
    Design("strategic", a=0.5, kf=5),
    Design("collapsed"),
    Design("collapsed", a=0.25),
    Design("collapsed", a=0.5, kf=5),
    Design("collapsed", a=0, kf=5),
    Design("collapsed, empty rival", a=0),
    Design("nested probit", kf=5, f_effect=0),
    Design("probit", clusters=50, heed_clusters=False),
    Design("probit", clusters=50),
    Design("linear", clusters=50),
    Design("strategic", clusters=50),
    Design("collapsed", clusters=50),
    Design("nested probit", kf=5, f_effect=0, clusters=50),
]


def choices(design, replications, seed):
    """Each test's choice in each replication whose fits converge: 1 for f, -1 for g, or 0."""
    rng = np.random.default_rng(seed)
    first = design.pair(rng)
    verdict = verdict_test(first.circumstances)
    columns = {} if first.circumstances.is_nested else COLUMNS
    columns = columns | {"Verdict": (verdict.name, "none")}
    tests = {TESTS[test] for test, _ in columns.values()}
    pairs = (design.pair(rng) for _ in range(replications))
    numbers = join(
        [p.reduce(tests, ["none"]) for p in pairs if not verdict.objection(p.circumstances)]
    )
    return {k: TESTS[test].choices(numbers, Rule(correction=c)) for k, (test, c) in columns.items()}


def row(design, replications, seed):
    null = design.balanced()
    sizes = choices(null, replications, seed)
    effect = ADVANTAGE + (design.a if design.f_effect is None else design.f_effect)
    powers = choices(replace(null, f_effect=effect), replications // 2, seed + 1000)
    cells = {
        k: f"{100 * np.mean(sizes[k] != 0):.1f} ({np.mean(powers[k] == 1):.0%})" for k in sizes
    }
    failed = replications - len(sizes["Verdict"])
    return [str(design), *(cells.get(name) for name in (*COLUMNS, "Verdict")), failed]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", default="", help="run the designs whose name holds this text")
    args = parser.parse_args()
    rows = Parallel(args.jobs)(
        delayed(row)(design, args.replications, seed)
        for seed, design in enumerate(DESIGNS)
        if args.only in str(design)
    )
    print("Percent of true nulls rejected at a nominal 5%, with power in brackets\n")
    print(render(["Design", *COLUMNS, "Verdict", "Failed"], rows, "markdown"))


if __name__ == "__main__":
    main()
