"""The report of `compare`: the models, the verdicts, then each pair's tests."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nonnest.comparison.results import CORRECTION_NAMES, DifferenceResult, pvalue_text
from nonnest.comparison.verdict import Finding
from nonnest.report.document import Document, Table

_PUBLISHED = (
    "Vuong's and Clarke's figures are for reference, and no verdict rests on them where a better "
    "test applies. Their corrections state a preference for the smaller model. Clarke's binomial "
    "p-value, as published, ignores that the parameters were estimated and is far too small."
)


def summarise_comparison(
    alpha: float,
    best: str | None,
    models: list[dict[str, Any]],
    pairs: list[dict[str, Any]],
    findings: list[Finding],
) -> Document:
    level = f"Verdicts at the {100 * alpha:.6g}% level"
    if sum(finding.pvalue is not None for finding in findings) > 1:
        level += ", with p-values adjusted for the number of pairs by Holm's method"
    blocks: list[str | Table] = [*_models(models), f"{level}:"]
    blocks += [pair["verdict"] for pair in pairs]
    if best and len(models) > 2:
        blocks.append(f"Model {best} is preferred to every other.")
    for finding in findings:
        blocks += _pair(finding) if finding.rows else ()
    if any(correction for finding in findings for _, correction in finding.results):
        blocks.append(_PUBLISHED)
    return Document(f"{len(models)} models of {models[0]['nobs']:,.12g} observations", *blocks)


def _models(models: list[dict[str, Any]]) -> Iterator[str | Table]:
    columns = {
        "name": ("", ""),
        "model": ("model", ""),
        "n_params": ("params", ""),
        "llf": ("log-lik", ".2f"),
        "aic": ("AIC", ".2f"),
        "bic": ("BIC", ".2f"),
        "akaike_weight": ("weight", ".3f"),
        "chi2_p": ("chi2 p", ".3g"),
    }
    if any(model["status"] != "converged" for model in models):
        columns["status"] = ("status", "")
    shown = [key for key in columns if any(model[key] is not None for model in models)]
    rows = [
        ["" if m[key] is None else format(m[key], columns[key][1]) for key in shown] for m in models
    ]
    yield Table([columns[key][0] for key in shown], rows)
    groups: dict[int, list[str]] = {}
    for model in models:
        groups.setdefault(model["group"], []).append(model["name"])
    if len(groups) > 1:
        listed = " and ".join(f"({', '.join(names)})" for names in groups.values())
        yield (
            "Log-likelihood, AIC, BIC and Akaike weight compare only models of the same outcome: "
            f"{listed}."
        )


def _pair(finding: Finding) -> Iterator[str | Table]:
    a, b = finding.names
    result = finding.decisive
    kind = {
        "a in b": f"{a} is nested in {b}",
        "b in a": f"{b} is nested in {a}",
        "identical": "the same model",
        "unknown": "taken to be non-nested",
        "collapsed": f"collapsed to {finding.outcome}",
    }.get(finding.relation, finding.relation)
    text = f"{a} against {b}: {kind}."
    if result and result.n_clusters:
        text += f" {result.n_clusters:,} clusters."
    if isinstance(result, DifferenceResult):
        text += f" Log-likelihood of {a} less {b}: {result.interval_text}."
    yield " ".join([text, *(result.notes if result else ())])
    rows = [
        [r.heading, CORRECTION_NAMES.get(name or "", ""), r.statistic_text, pvalue_text(r.pvalue)]
        for (_, name), r in finding.results.items()
    ]
    yield Table(["test", "correction", "statistic", "p"], rows)
