"""What a table of estimates says of the models' comparison: its pairs if few, or its ranking."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import floor, log10
from typing import cast

from nonnest.comparison.compare import Comparison
from nonnest.comparison.registry import TESTS
from nonnest.comparison.results import CORRECTION_NAMES
from nonnest.report.document import Table, short_pvalue

# Up to this many models, every pair gets a row.
_MOST_PAIRED = 4
_FIGURES = ("pvalue_adjusted", "vuong_p", "clarke_p")


def verdict_blocks(comparison: Comparison, shown: Mapping[str, str]) -> list[str | Table]:
    """`shown` gives each model's heading."""
    is_paired = comparison.against is not None or len(shown) <= _MOST_PAIRED
    table, notes = (_pairs if is_paired else _ranking)(comparison, shown)
    return [table, " ".join([*_answer(comparison, shown), *notes, *_cautions(comparison)])]


def _pairs(comparison: Comparison, shown: Mapping[str, str]) -> tuple[Table, list[str]]:
    rows, remarks = [], []
    for pair, finding in zip(comparison.pairs, comparison.findings, strict=True):
        label, test = f"{shown[pair['a']]} vs {shown[pair['b']]}", pair["test"]
        preferred = shown.get(pair["preferred"] or "", "neither") if test else "no verdict"
        figures = (cast(float | None, pair.get(key)) for key in _FIGURES)
        rows.append([label, preferred, _label(test), *map(short_pvalue, figures)])
        remarks.append((label, None if test else finding.reason, pair["outcome"]))
    legend = (
        f"Each verdict rests on the test named, at the level {comparison.alpha:g}"
        + (", with p adjusted for the number of pairs by Holm's method" if len(rows) > 1 else "")
        + ". Vuong's and Clarke's (calibrated) tests are for reference; correction: "
        f"{CORRECTION_NAMES[comparison.correction]}."
    )
    headers = ["Pair", "Preferred", "Test", "p", "Vuong p", "Clarke p"]
    return Table(headers, rows), [legend, *_remarks(remarks)]


def _ranking(comparison: Comparison, shown: Mapping[str, str]) -> tuple[Table, list[str]]:
    places, level = comparison.ranking, _level(comparison)
    gaps = sorted(abs(place["gap"]) for place in places if place["gap"])
    # Two digits of the middle gap.
    style = f"z.{min(max(1 - floor(log10(gaps[len(gaps) // 2])), 3), 8) if gaps else 3}f"
    rows = [
        [
            shown[place["name"]],
            "" if place["gap"] is None else format(place["gap"], style),
            ""
            if place["lower"] is None
            else f"{place['lower']:{style}} to {place['upper']:{style}}",
            _label(place["test"]),
            short_pvalue(place["pvalue"]),
            "yes" if place["in_set"] else "no",
        ]
        for place in places
    ]
    legend = (
        f"The gap is a model's log-likelihood a row less that of {rows[0][0]}, without what "
        "estimation adds, and p is for that pair alone."
    )
    remarks = [(f"{rows[0][0]} vs {shown[p['name']]}", p["reason"], p["outcome"]) for p in places]
    headers = ["Model", "Gap", f"{level} interval", "Test", "p", "May be best"]
    return Table(headers, rows), [legend, *_remarks(remarks)]


def _answer(comparison: Comparison, shown: Mapping[str, str]) -> Iterator[str]:
    if len(shown) == 2 or comparison.against is not None:
        return
    if comparison.best:
        yield f"Model {shown[comparison.best]} beats each rival at the level {comparison.alpha:g}."
    else:
        members = ", ".join(shown[name] for name in comparison.confidence_set)
        yield f"No model beats every rival. The {_level(comparison)} confidence set is {members}."


def _remarks(pairs: list[tuple[str, str | None, str | None]]) -> Iterator[str]:
    """Each reason for no verdict, and each collapsed outcome, once with the pairs that share it."""
    shared: dict[str, list[str]] = {}
    for label, reason, outcome in pairs:
        if reason or outcome:
            shared.setdefault(reason or f"compared on {outcome}.", []).append(label)
    return (f"{', '.join(labels)}: {remark}" for remark, labels in shared.items())


def _cautions(comparison: Comparison) -> Iterator[str]:
    if comparison.n_clusters:
        by = f" by {comparison.cluster_name}" if comparison.cluster_name else ""
        yield f"The tests use {comparison.n_clusters:,} clusters{by}."
    if len({model["group"] for model in comparison.models}) > 1:
        yield "Log-likelihood, AIC and BIC compare only models of the same outcome."


def _level(comparison: Comparison) -> str:
    return f"{100 * (1 - comparison.alpha):.6g}%"


def _label(test: str | None) -> str:
    return TESTS[test].label if test else ""
