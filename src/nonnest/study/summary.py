"""A power study as tables and notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isnan
from typing import TYPE_CHECKING, Any

from nonnest.report.document import Document, Table

if TYPE_CHECKING:
    from nonnest.study.results import Study

_CORRECTIONS = {"bic": "the Schwarz correction", "aic": "the Akaike correction", "none": "none"}
_SHARES = ("power", "mc_se", "wrong", "neither", "failed")


def summarise_study(study: Study, changes: dict[str, Any]) -> Document:
    design, rule, axes = study.design, study.rule(**changes), list(study.cells[0])
    first = design["models"][0]["name"]
    sides = "two-sided" if rule.alternative == "two-sided" else f"one-sided ({rule.alternative})"
    return Document(
        f"Power study: {first} against its rivals, with {design['truth']['name']} true",
        *_progress(study),
        _table(study.rows(**changes), ["rival", *axes, "test"], _SHARES),
        f"power is the share of usable replications in which the test chose {first}, wrong that "
        "in which it chose the rival, and mc_se the Monte Carlo error of power. failed is the "
        "share of all replications in which either fit failed.",
        f"Tests are {sides}, at the level {rule.alpha:g}. The correction of Vuong's and Clarke's "
        f"tests: {_CORRECTIONS[rule.correction]}.",
        *_collapses(study),
        *_failures(study),
    )


def summarise_replication(study: Study, changes: dict[str, Any]) -> Document:
    rows, rule = study.rows(**changes), study.rule(**changes)
    level = rule.alpha / 2 if rule.alternative == "two-sided" else rule.alpha
    blocks: list[str | Table] = []
    for number, rival in enumerate(("selection", "probit"), 1):
        own = [row for row in rows if row["rival"] == rival]
        blocks += [
            f"Table {number}: the strategic model against the {rival} model",
            _table(own, ["n", "error_sd", "test"], ["published", *_SHARES]),
        ]
    if gaps := [abs(row["power"] - row["published"]) for row in rows if row["usable"]]:
        blocks.append(
            f"Power differs from the published figure by {sum(gaps) / len(gaps):.4f} on average, "
            f"and by {max(gaps):.4f} at most."
        )
    return Document(
        "Clarke and Signorino's Monte Carlo study",
        *_progress(study),
        *blocks,
        f"power is the share of usable replications in which a one-sided test at "
        f"{level:g} chose the strategic model, wrong that in which its "
        "mirror image chose the rival, and mc_se the Monte Carlo error of power. failed is the "
        "share of all replications in which either fit had no interior maximum.",
        *_failures(study),
    )


def setting(value: float | str) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _table(rows: list[dict[str, Any]], labels: list[str], shares: Sequence[str]) -> Table:
    cells = [
        [setting(row[name]) for name in labels]
        + ["" if isnan(row[name]) else f"{row[name]:.3f}" for name in shares]
        for row in rows
    ]
    return Table([*labels, *shares], cells)


def _progress(study: Study) -> Iterator[str]:
    goals = study.header["replications"]
    count = f"{min(goals):,}" + (f" to {max(goals):,}" if max(goals) > min(goals) else "")
    yield f"{count} replications a cell, from the seed {study.seed}."
    if not study.complete:
        shard = study.header["shard"]
        yield (
            f"Incomplete: {study.n_finished:,} of {study.n_planned:,} replications are here"
            + (f" (shard {shard[0]} of {shard[1]})." if shard else ".")
        )


def _collapses(study: Study) -> Iterator[str]:
    for pair in study.design["pairs"]:
        if pair["collapsed_to"]:
            classes = " against ".join(f'"{name}"' for name in reversed(pair["collapsed_to"]))
            yield f"With {pair['rival']}, the outcome compared is {classes}."


def _failures(study: Study) -> Iterator[str]:
    counts: dict[str, Counter[str]] = {}
    for row in study.failure_rows():
        causes = {cause: row[cause] for cause in study.design["causes"][1:] if row[cause]}
        counts.setdefault(row["model"], Counter()).update(causes)
    for model, causes_seen in counts.items():
        if causes_seen:
            listed = ", ".join(f"{cause} {count:,}" for cause, count in causes_seen.most_common())
            yield f"Failed fits of {model}, among {study.n_finished:,}: {listed}."
