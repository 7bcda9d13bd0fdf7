"""The report of `compare`: the answer, the models in order, and each pair on request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from nonnest.comparison.ranking import Ranking
from nonnest.comparison.registry import TESTS
from nonnest.comparison.results import CORRECTION_NAMES, DifferenceResult, NestedResult, pvalue_text
from nonnest.comparison.rivals import ModelRow
from nonnest.comparison.verdict import Finding, PairRow
from nonnest.errors import option
from nonnest.report.document import Table

Block: TypeAlias = str | Table

_MOST_RANKED, _MOST_NAMED = 40, 12
_CLASSICAL = (
    "The classical test rejects, but only by taking the model and the rows' independence on trust. "
    "The verdict does not, and so needs more than a few rows or clusters behind the added terms."
)
_PUBLISHED = (
    "Vuong's and Clarke's figures are for reference. A correction states a preference for the "
    "smaller model. Clarke's binomial p-value, as published, ignores that the parameters were "
    "estimated and is far too small."
)


def answer(ranking: Ranking) -> str:
    """Which model is best, or which may be."""
    kept, confidence = ranking.confidence_set, _percent(1 - ranking.alpha)
    if ranking.best:
        level = _percent(ranking.alpha)
        return f"Best model: {ranking.best}. It beats each rival at the {level} level."
    if len(kept) == len(ranking.names):
        members = f"holds all {len(kept)}"
    else:
        members = f"holds {len(kept)} of the {len(ranking.names)}: {_listing(kept)}"
    return (
        f"No model beats every rival; {ranking.leader} leads. The {confidence} confidence set, of "
        f"the models that may be the best, {members}."
    )


def ranking_blocks(ranking: Ranking, models: Sequence[ModelRow]) -> Iterator[Block]:
    by_name = {model["name"]: model for model in models}
    places = [ranking.place(name) for name in ranking.names[:_MOST_RANKED]]
    interval = f"{_percent(1 - ranking.alpha)} interval"
    titles = {model["model"] for model in models}
    cells = [
        {
            "": place["name"],
            "set": "*" * place["in_set"],
            "gap": _text(place["gap"], "z.3g") if place["name"] != ranking.leader else "",
            interval: _interval(place["lower"], place["upper"]),
            "p": pvalue_text(place["pvalue"]),
            **_model_cells(by_name[place["name"]], len(titles) > 1),
        }
        for place in places
    ]
    yield _table(cells)
    if hidden := len(ranking.names) - len(places):
        yield f"{hidden} more models follow these in the ranking."
    legend = (
        "A star marks the confidence set. The gap is a model's log-likelihood a row less that of "
        f"{ranking.leader}, without what estimation adds."
    )
    if tests := dict.fromkeys(TESTS[place["test"]].title for place in places if place["test"]):
        legend += f" p is for that pair alone, by {' or '.join(tests)}."
    if not ranking.best and tests:
        legend += f" The leader rules a model out at p < {ranking.cutoff(False):.2g}"
        is_nested = any(TESTS[place["test"]].needs_nesting for place in places if place["test"])
        legend += f", or {ranking.cutoff(True):.2g} if it contains it." if is_nested else "."
    yield legend
    yield from _exceptions(((p["name"], p["reason"], p["outcome"]) for p in places), ranking.leader)
    yield from _groups(models)


def model_blocks(models: Sequence[ModelRow], is_independent: bool) -> Iterator[Block]:
    """The models' own figures, for a report without a ranking.

    Akaike weights count every row as independent evidence, so with clusters or sampling weights
    they would mislead.
    """
    cells = [
        {
            "": m["name"],
            **_model_cells(m),
            "Akaike weight": _text(m["akaike_weight"] if is_independent else None, ".3f"),
        }
        for m in models
    ]
    yield _table(cells)
    yield from _groups(models)


def verdict_blocks(pairs: Sequence[PairRow], alpha: float) -> Iterator[Block]:
    """A sentence for each pair."""
    heading = f"Verdicts at the {_percent(alpha)} level"
    if sum(pair["pvalue"] is not None for pair in pairs) > 1:
        heading += f", with p-values adjusted for these {len(pairs)} pairs by Holm's method"
    yield f"{heading}:"
    yield from (pair["verdict"] for pair in pairs)


def against_blocks(name: str, pairs: Sequence[PairRow], alpha: float) -> Iterator[Block]:
    """One model against each rival, a row for each."""
    verbs = ("beats", "loses to", "cannot be told from", "has no verdict against")
    outcomes: dict[str, list[str]] = {verb: [] for verb in verbs}
    cells = []
    for pair in pairs:
        rival, preferred = pair["b"], pair["preferred"]
        verb = {name: "beats", rival: "loses to"}.get(str(preferred), "cannot be told from")
        outcomes[verb if pair["test"] else "has no verdict against"].append(rival)
        cells.append(
            {
                "rival": rival,
                "test": TESTS[pair["test"]].label if pair["test"] else "",
                f"lead of {name}": _text(pair["difference"], "z.3g"),
                f"{_percent(1 - alpha)} interval": _interval(pair["lower"], pair["upper"]),
                "adjusted p": pvalue_text(pair["pvalue_adjusted"]),
                "preferred": preferred or ("neither" if pair["test"] else "no verdict"),
            }
        )
    found = [f"{verb} {_listing(rivals)}" for verb, rivals in outcomes.items() if rivals]
    yield f"At the {_percent(alpha)} level, {name} {'; it '.join(found)}."
    yield _table(cells)
    yield (
        f"The lead is in log-likelihood a row. Holm's method adjusts p for these {len(pairs)} "
        "pairs alone."
    )
    yield from (pair["verdict"] for pair in pairs if not pair["test"])
    yield from _exceptions(((pair["b"], None, pair["outcome"]) for pair in pairs), name)


def pair_blocks(findings: Sequence[Finding]) -> Iterator[Block]:
    """Every test of each pair."""
    for finding in findings:
        if finding.results:
            yield _pair_heading(finding)
            yield _test_table(finding)
    if any(correction for finding in findings for _, correction in finding.results):
        yield _PUBLISHED


def detail_advice() -> str:
    return f"For each pair's verdict and tests, ask for the summary with {option('pairs', True)}."


def _pair_heading(finding: Finding) -> str:
    (a, b), result = finding.names, finding.decisive
    kind = {
        "a in b": f"{a} is nested in {b}",
        "b in a": f"{b} is nested in {a}",
        "identical": "the same model",
        "unknown": "taken to be non-nested",
        "collapsed": f"collapsed to {finding.outcome}",
    }.get(finding.relation, finding.relation)
    text = f"{a} against {b}: {kind}."
    if isinstance(result, DifferenceResult):
        text += f" Log-likelihood of {a} less {b}: {result.interval_text}."
    if isinstance(result, NestedResult) and not result.preferred:
        others = (each for each in finding.results.values() if isinstance(each, NestedResult))
        text += f" {_CLASSICAL}" if any(each.preferred for each in others) else ""
    return " ".join([text, *(result.notes if result else ())])


def _test_table(finding: Finding) -> Table:
    """A correction that changes nothing gets no row of its own."""
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for (_, correction), result in finding.results.items():
        test, statistic, p = key = result.heading, result.statistic_text, pvalue_text(result.pvalue)
        name = CORRECTION_NAMES[correction] if correction and correction != "none" else ""
        cells.setdefault(key, {"test": test, "correction": name, "statistic": statistic, "p": p})
    return _table(list(cells.values()))


def _model_cells(model: ModelRow, with_title: bool = True) -> dict[str, str]:
    return {
        "params": _text(model["n_params"], "d"),
        "log-lik": _text(model["llf"], ".2f"),
        "AIC": _text(model["aic"], ".1f"),
        "BIC": _text(model["bic"], ".1f"),
        "chi2 p": _text(model["chi2_p"], ".3g"),
        "status": "" if model["status"] == "converged" else model["status"],
        "model": model["model"] if with_title else "",
    }


def _exceptions(rivals: Iterable[tuple[str, str | None, str | None]], leader: str) -> Iterator[str]:
    """Each reason for no verdict, or outcome collapsed to, once, with the rivals that have it."""
    notes: dict[tuple[str, str], list[str]] = {}
    for name, reason, outcome in rivals:
        if reason:
            notes.setdefault((f"No verdict on {leader} and", f". {reason}"), []).append(name)
        elif outcome:
            notes.setdefault((f"Model {leader} meets", f" on {outcome}."), []).append(name)
    return (f"{start} {_listing(names)}{end}" for (start, end), names in notes.items())


def _groups(models: Sequence[ModelRow]) -> Iterator[str]:
    groups: dict[int, list[str]] = {}
    for model in models:
        groups.setdefault(model["group"], []).append(model["name"])
    listed = " and ".join(f"({_listing(names)})" for names in groups.values())
    if len(groups) > 1:
        yield f"Log-likelihood, AIC and BIC compare only models of the same outcome: {listed}."


def _table(cells: Sequence[dict[str, str]]) -> Table:
    """Without the columns that are empty."""
    shown = [heading for heading in cells[0] if any(row[heading] for row in cells)]
    return Table(shown, [[row[heading] for heading in shown] for row in cells])


def _listing(names: Sequence[str]) -> str:
    hidden = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {hidden} more" if hidden > 0 else "")


def _interval(lower: float | None, upper: float | None) -> str:
    return "" if lower is None else f"{lower:z.3g} to {upper:z.3g}"


def _text(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"
