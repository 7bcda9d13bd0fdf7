"""The report of `compare`: the models, the verdicts, then each pair's tests."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nonnest.comparison.result_summary import CORRECTION_NAMES, heading, interval, pvalue, statistic
from nonnest.comparison.results import DifferenceResult
from nonnest.report.document import Document, Table

if TYPE_CHECKING:
    from nonnest.comparison.compare import Comparison
    from nonnest.comparison.verdict import Finding

_PUBLISHED = (
    "Vuong's and Clarke's figures are for reference, and no verdict rests on them where a better "
    "test applies. Their corrections state a preference for the smaller model. Clarke's binomial "
    "p-value, as published, ignores that the parameters were estimated and is far too small."
)


def summarise_comparison(comparison: Comparison) -> Document:
    models, findings = comparison.models, comparison.findings
    level = f"Verdicts at the {100 * comparison.alpha:.6g}% level"
    if sum(finding.pvalue is not None for finding in findings) > 1:
        level += ", with p-values adjusted for the number of pairs by Holm's method"
    blocks: list[str | Table] = [*_models(models), f"{level}:"]
    blocks += [pair["verdict"] for pair in comparison.pairs]
    if comparison.best and len(models) > 2:
        blocks.append(f"Model {comparison.best} is preferred to every other.")
    for finding in findings:
        blocks += _pair(finding) if finding.rows else ()
    if any(finding.vuong for finding in findings):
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
        text += f" Log-likelihood of {a} less {b}: {interval(result)}."
    yield " ".join([text, *(result.notes if result else ())])
    rows = []
    if result:
        rows.append([heading(result.test), "", statistic(result), pvalue(result.pvalue), ""])
    if finding.variance_p is not None:
        rows.append([heading("variance"), "", "", pvalue(finding.variance_p), ""])
    for name, vuong in finding.vuong.items():
        rows.append(
            [heading("vuong"), CORRECTION_NAMES[name], statistic(vuong), pvalue(vuong.pvalue), ""]
        )
    for name, clarke in finding.clarke.items():
        calibrated = None if clarke.z is None else clarke.pvalue
        figures = statistic(clarke), pvalue(calibrated), pvalue(clarke.pvalue_binomial)
        rows.append([heading("clarke"), CORRECTION_NAMES[name], *figures])
    headers = ["test", "correction", "statistic", "p", "binomial p"]
    kept = range(5) if finding.vuong else (0, 2, 3)
    yield Table([headers[j] for j in kept], [[row[j] for j in kept] for row in rows])
