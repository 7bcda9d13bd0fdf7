"""A power study as tables and notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isnan
from typing import NamedTuple

from nonnest.comparison.record import Rule
from nonnest.report.curves import setting
from nonnest.report.document import Document, Table
from nonnest.study.checkpoint import Json
from nonnest.study.tallies import Row

_CORRECTIONS = {"bic": "the Schwarz correction", "aic": "the Akaike correction", "none": "none"}
_SHARES = ("power", "mc_se", "wrong", "neither", "failed")


class Findings(NamedTuple):
    """What a summary is written from. `axes` are the names of the grid's settings."""

    header: Json
    axes: list[str]
    rule: Rule
    rows: list[Row]
    failure_rows: list[Row]
    n_finished: int


def summarise_study(study: Findings) -> Document:
    design, rule, axes = study.header["design"], study.rule, study.axes
    first = design["models"][0]["name"]
    sides = "two-sided" if rule.alternative == "two-sided" else f"one-sided ({rule.alternative})"
    return Document(
        f"Power study: {first} against its rivals, with {design['truth']['name']} true",
        *_progress(study),
        _table(study.rows, ["rival", *axes, "test"], _SHARES),
        f"power is the share of usable replications in which the test chose {first}, wrong that "
        "in which it chose the rival, and mc_se the Monte Carlo error of power. failed is the "
        "share of all replications in which either fit failed.",
        f"Tests are {sides}, at the level {rule.alpha:g}. The correction of Vuong's and Clarke's "
        f"tests: {_CORRECTIONS[rule.correction]}.",
        *_collapses(study),
        *_failures(study),
    )


def summarise_replication(study: Findings) -> Document:
    rows, rule = study.rows, study.rule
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


def _table(rows: list[Row], labels: list[str], shares: Sequence[str]) -> Table:
    cells = [
        [setting(row[name]) for name in labels]
        + ["" if isnan(row[name]) else f"{row[name]:.3f}" for name in shares]
        for row in rows
    ]
    return Table([*labels, *shares], cells)


def _progress(study: Findings) -> Iterator[str]:
    goals = study.header["replications"]
    count = f"{min(goals):,}" + (f" to {max(goals):,}" if max(goals) > min(goals) else "")
    yield f"{count} replications a cell, from the seed {study.header['design']['seed']}."
    if study.n_finished < sum(goals):
        shard = study.header["shard"]
        yield (
            f"Incomplete: {study.n_finished:,} of {sum(goals):,} replications are here"
            + (f" (shard {shard[0]} of {shard[1]})." if shard else ".")
        )


def _collapses(study: Findings) -> Iterator[str]:
    for pair in study.header["design"]["pairs"]:
        if pair["collapsed_to"]:
            classes = " against ".join(f'"{name}"' for name in reversed(pair["collapsed_to"]))
            yield f"With {pair['rival']}, the outcome compared is {classes}."


def _failures(study: Findings) -> Iterator[str]:
    counts: dict[str, Counter[str]] = {}
    for row in study.failure_rows:
        causes = {cause: row[cause] for cause in study.header["design"]["causes"][1:] if row[cause]}
        counts.setdefault(row["model"], Counter()).update(causes)
    for model, causes_seen in counts.items():
        if causes_seen:
            listed = ", ".join(f"{cause} {count:,}" for cause, count in causes_seen.most_common())
            yield f"Failed fits of {model}, among {study.n_finished:,}: {listed}."
