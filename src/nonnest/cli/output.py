"""Writing the results of `nonnest fit` and `nonnest compare`."""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from nonnest import __version__
from nonnest.cli.destinations import check_paths, write_text
from nonnest.cli.options import STYLES
from nonnest.cli.wording import as_flags
from nonnest.comparison.table import table
from nonnest.errors import InputError
from nonnest.report.document import Document
from nonnest.report.tables import csv_text

if TYPE_CHECKING:
    from nonnest.cli.analysis import Analysis
    from nonnest.comparison.compare import Comparison


def check_destinations(args: argparse.Namespace) -> None:
    """Refuse, before any work is done, outputs that cannot all be written."""
    paths = [getattr(args, style) for style in STYLES]
    if paths.count("-") > 1:
        raise InputError("Only one format can go to standard output: give the others a PATH.")
    if args.stars and not (args.latex or args.markdown or args.html):
        raise InputError("--stars is for tables: add --latex, --markdown or --html.")
    check_paths(paths, args.plot, [args.file])


def write_results(
    args: argparse.Namespace, analysis: Analysis, comparison: Comparison | None = None
) -> None:
    """Write each format asked for, and the text unless one of them takes its place."""
    paths = {style: getattr(args, style) for style in STYLES if getattr(args, style) is not None}
    contents = {path: _content(style, args, analysis, comparison) for style, path in paths.items()}
    # Standard output comes last, since its reader may leave early.
    for path in sorted(contents, key=lambda path: path == "-"):
        write_text(path, contents[path])
    if "-" not in contents:
        print(as_flags("\n\n".join(_paragraphs(analysis, comparison, args.alpha))))
    elif args.csv == "-" and analysis.n_dropped:
        print(analysis.describe_rows(), file=sys.stderr)


def _content(
    style: str, args: argparse.Namespace, analysis: Analysis, comparison: Comparison | None
) -> str:
    if style == "json":
        record = _record(analysis, comparison, args.alpha)
        return json.dumps(_plain(record), indent=2, allow_nan=False) + "\n"
    if style == "csv" and comparison is not None:
        return csv_text(comparison.to_frame().map(_worded))
    if style == "csv":
        rows = [
            {"model": model["name"], "status": model["status"], **parameter}
            for model in _models(analysis, args.alpha)
            for parameter in model["parameters"]
        ]
        return csv_text(pd.DataFrame(rows))
    document = table(
        *analysis.fits,
        names=analysis.names,
        tests=False if comparison is None else comparison,
        bootstraps=analysis.bootstraps,
        stars=args.stars,
    )
    blocks = [as_flags(block) if isinstance(block, str) else block for block in document.blocks]
    return getattr(Document(*blocks, analysis.describe_rows()), f"as_{style}")() + "\n"


def _paragraphs(analysis: Analysis, comparison: Comparison | None, alpha: float) -> Iterator[str]:
    yield analysis.describe_rows()
    if comparison is not None:
        yield str(comparison)
    for name, fit, bootstrap in zip(
        analysis.names, analysis.fits, analysis.bootstraps, strict=True
    ):
        if comparison is None:
            yield f"[{name}] {fit.summary(alpha)}"
        if bootstrap is not None:
            yield f"[{name}] {bootstrap.summary(alpha)}"


def _record(analysis: Analysis, comparison: Comparison | None, alpha: float) -> dict[str, Any]:
    record = {
        "version": __version__,
        "file": analysis.file,
        "rows": {
            "read": analysis.n_read,
            "used": analysis.n_used,
            "dropped": analysis.n_dropped,
            "missing": analysis.missing,
        },
        "alpha": alpha,
        "models": list(_models(analysis, alpha)),
    }
    return record if comparison is None else record | {"comparison": comparison.to_dict()}


def _models(analysis: Analysis, alpha: float) -> Iterator[dict[str, Any]]:
    facts = ("status", "message", "nobs", "n_params", "llf", "aic", "bic", "cov_type")
    for name, fit, draws in zip(analysis.names, analysis.fits, analysis.bootstraps, strict=True):
        columns = {"name": fit.param_names, "estimate": fit.params, "se": fit.bse}
        columns["pvalue"] = fit.pvalues
        columns["lower"], columns["upper"] = fit.conf_int(alpha).T
        bootstrap = None
        if draws is not None:
            columns["bootstrap_se"] = draws.bse
            columns["bootstrap_lower"], columns["bootstrap_upper"] = draws.conf_int(alpha).T
            bootstrap = {"draws": len(draws.draws), "failed": draws.n_failed, "seed": draws.seed}
        yield {
            "name": name,
            "model": fit.model.title,
            "formula": fit.model.source.formula,
            **{fact: getattr(fit, fact) for fact in facts},
            "penalty": fit.penalty,
            "bootstrap": bootstrap,
            "parameters": [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ],
        }


def _plain(value: Any) -> Any:
    """Built-in types only, with null for the numbers that JSON lacks."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else _worded(value)


def _worded(value: Any) -> Any:
    return as_flags(value) if isinstance(value, str) else value
