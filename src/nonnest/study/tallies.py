"""From the records of one cell to rows of results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from nonnest.comparison.record import Rule
from nonnest.study import matchups, rates
from nonnest.study.checkpoint import Json

Row: TypeAlias = dict[str, Any]

CHOICES = {"power": 1, "wrong": -1, "neither": 0}
# Deciding copies the records, which must not double the memory that they take.
_RECORDS_AT_ONCE = 2**14


def numbers_of(records: np.ndarray, pair: int) -> dict[str, np.ndarray]:
    """What was kept of a pair, in the replications in which its fits could be compared."""
    prefix = f"{pair}."
    kept = usable(records, pair)
    names = [name for name in records.dtype.names or () if name.startswith(prefix)]
    return {name.removeprefix(prefix): records[name][kept] for name in names}


def usable(records: np.ndarray, pair: int) -> np.ndarray:
    return np.isfinite(records[f"{pair}.lr"])


def _in_parts(records: np.ndarray, pair: int) -> Iterator[dict[str, np.ndarray]]:
    for start in range(0, len(records), _RECORDS_AT_ONCE):
        numbers = numbers_of(records[start : start + _RECORDS_AT_ONCE], pair)
        if len(numbers["lr"]):
            yield numbers


def choice_rows(
    records: np.ndarray, pair: int, test_names: Mapping[str, str], rule: Rule, level: float
) -> Iterator[Row]:
    """For each test, how often it chose each way: among usable replications, and among all."""
    total, tallies = len(records), np.zeros((len(test_names), len(CHOICES)), int)
    for numbers in _in_parts(records, pair):
        for tally, label in zip(tallies, test_names, strict=True):
            chosen = matchups.choices(numbers, test_names, label, rule)
            tally += [np.count_nonzero(chosen == code) for code in CHOICES.values()]
    for label, totals in zip(test_names, tallies.tolist(), strict=True):
        counts, n_usable = dict(zip(CHOICES, totals, strict=True)), sum(totals)
        shares = {name: (count, n_usable) for name, count in counts.items()}
        shares["failed"] = (total - n_usable, total)
        of_all = {f"{name}_all": (count, total) for name, count in counts.items()}
        row: Row = {"test": label} | {name: rates.share(*share) for name, share in shares.items()}
        row["mc_se"] = rates.standard_error(*shares["power"])
        row |= {"usable": n_usable, "replications": total}
        row |= {name: rates.share(*share) for name, share in of_all.items()}
        for name, (count, among) in (shares | of_all).items():
            row[f"{name}_low"], row[f"{name}_high"] = rates.wilson(count, among, level)
        yield row


def count_untested(
    records: np.ndarray, pair: int, test_names: Mapping[str, str], rule: Rule
) -> Iterator[tuple[str, int]]:
    """For each built-in test, the usable replications in which it has no statistic."""
    for numbers in _in_parts(records, pair):
        for label in (label for label, name in test_names.items() if name != matchups.OWN):
            yield label, int(np.isnan(matchups.statistics(numbers, test_names, label, rule)).sum())


def failure_rows(records: np.ndarray, design: Json) -> Iterator[Row]:
    causes = design["causes"]
    for model, status in zip(design["models"], records["status"].T, strict=True):
        counts = np.bincount(status, minlength=len(causes)).tolist()
        row = {"model": model["name"], "replications": len(records)}
        yield row | {"failed": sum(counts[1:])} | dict(zip(causes[1:], counts[1:], strict=True))


def effort_rows(records: np.ndarray, design: Json) -> Iterator[Row]:
    for j, model in enumerate(design["models"]):
        totals = {name: int(records[name][:, j].sum()) for name in ("evaluations", "iterations")}
        yield {"model": model["name"], "fits": len(records)} | totals


def estimate_rows(
    records: np.ndarray, names: Sequence[str], truth: Sequence[float], level: float
) -> Iterator[Row]:
    """How well the truth's converged fits recover each parameter."""
    kept = records["status"][:, 0] == 0
    count, z = int(kept.sum()), NormalDist().inv_cdf((1 + level) / 2)
    estimates, errors = records["params"][kept].T, records["bse"][kept].T
    for name, true, estimate, bse in zip(names, truth, estimates, errors, strict=True):
        miss = estimate - true
        covered = np.nan if np.isnan(bse).all() else int((np.abs(miss) <= z * bse).sum())
        yield {
            "parameter": name,
            "true": true,
            "bias": rates.share(miss.sum(), count),
            "rmse": rates.share(miss @ miss, count) ** 0.5,
            "coverage": rates.share(covered, count),
            "bias_mc_se": miss.std(ddof=1) / count**0.5 if count > 1 else np.nan,
            "coverage_mc_se": rates.standard_error(covered, count),
            "usable": count,
        }


def size_row(curve: Sequence[Row], target: float, column: str) -> Row:
    """The sample size at which a power curve, and each edge of its band, reaches `target`."""
    curve = sorted(curve, key=lambda row: row["n"])
    sizes = [row["n"] for row in curve]
    counts = np.array([max(row["replications"], 1) for row in curve])

    def crossing(name: str, margin: np.ndarray | float = 0.0) -> float:
        powers = np.clip(np.nan_to_num([row[name] for row in curve]), margin, 1 - margin)
        return float(np.ceil(rates.crossing(sizes, powers, target)))

    # An estimate of 0 or 1 has no probit, and is as likely half a replication short of it.
    n = crossing(column, np.minimum(0.5 / counts, min(target, 1 - target) / 2))
    low, high = crossing(f"{column}_high"), crossing(f"{column}_low")
    note = f"at most {sizes[0]}" if n == 0 else f"more than {sizes[-1]}" if n == np.inf else ""
    return {
        "n": np.nan if note else n,
        "n_low": min(low, sizes[-1]),
        "n_high": max(high, sizes[0]),
        "note": note,
    }
