"""From the command line's file and models to fits on the rows that all of them can use."""

import argparse
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

import nonnest
from nonnest.cli.options import KINDS, Request
from nonnest.cli.wording import errors_worded
from nonnest.data.files import cells
from nonnest.data.files.readers import read_table
from nonnest.data.formula import split
from nonnest.data.frames import listing
from nonnest.data.safe_formula import check_formula, factors_of
from nonnest.data.syntax import left_factors
from nonnest.errors import InputError, check_count, check_share


@dataclass(frozen=True)
class Analysis:
    """The fitted models, and what became of the file's rows."""

    file: str
    n_read: int
    n_used: int
    missing: dict[str, int]
    names: list[str]
    fits: list[Any]
    bootstraps: list[Any]

    @property
    def n_dropped(self) -> int:
        return self.n_read - self.n_used

    def describe_rows(self) -> str:
        counts = f"{self.n_read:,} rows read, {self.n_used:,} used, {self.n_dropped:,} dropped"
        if not self.n_dropped:
            return f"{counts}."
        causes = ", ".join(f"{name}: {count:,}" for name, count in self.missing.items())
        return f"{counts} as incomplete (missing {causes})."


def analyse(args: argparse.Namespace) -> Analysis:
    _check_options(args)
    requests = _with_shared_options(args)
    names = _names(requests)
    columns, regressors = _columns(requests, args)
    missing = (cells.MISSING | set(args.missing)) - set(args.keep)
    options = {name: getattr(args, name) for name in ("sheet", "decimal", "encoding")}
    data = read_table(args.file, columns, missing=missing, **options)
    _assign_orders(requests, args.order, data)
    for request in requests:  # --order vouches for the labels of an outcome.
        factors = factors_of(request.formula, with_left="order" not in request.options)
        cells.settle_labels(data, factors + factors_of(request.options.get("scale", "0")))

    gaps = {name: int(count) for name, count in data[regressors].isna().sum().items() if count}
    complete = data.dropna(subset=list(gaps)) if gaps else data
    if complete.empty:
        worst = max(gaps, key=gaps.__getitem__)
        raise InputError(f"No row is complete: {worst!r} is missing in {gaps[worst]:,} rows.")
    models = _models_on_common_rows(names, requests, complete, args.weights)
    n_used = len(models[0].source.labels)
    if n_used < len(complete):
        gaps["the outcome"] = len(complete) - n_used

    fits, bootstraps = [], []
    for name, request, model in zip(names, requests, models, strict=True):
        with _about(name):
            fits.append(_fit(model, request, args))
            bootstraps.append(_bootstrap(fits[-1], args))
    return Analysis(args.file, len(data), n_used, gaps, names, fits, bootstraps)


def _check_options(args: argparse.Namespace) -> None:
    if not args.models:
        flags = ", ".join(f"--{kind}" for kind in KINDS)
        raise InputError(f"Give a model, with one of {flags} and its formula.")
    check_share("--alpha", args.alpha)
    if args.bootstrap is not None:
        check_count("--bootstrap", args.bootstrap, 2)
        if any(request.kind == "linear" for request in args.models):
            raise InputError("--linear has no bootstrap: use --cov-type robust or --cluster.")
    elif args.seed is not None:
        raise InputError("--seed is for the bootstrap: add --bootstrap DRAWS, or leave it out.")
    if args.cluster and args.cov_type:
        raise InputError("--cluster sets the standard errors, so leave out --cov-type.")


def _with_shared_options(args: argparse.Namespace) -> list[Request]:
    for action, value in args.shared:
        takers = [request for request in args.models if request.kind in action.const]
        if not takers:
            raise InputError(f"None of the models takes {action.option_strings[0]}.")
        for request in takers:
            request.options.setdefault(action.dest, value)
    return args.models


def _names(requests: list[Request]) -> list[str]:
    """The names given; otherwise the kinds, numbered where a kind repeats."""
    totals, seen = Counter(request.kind for request in requests), Counter[str]()
    names = []
    for request in requests:
        seen[request.kind] += 1
        number = f" {seen[request.kind]}" if totals[request.kind] > 1 else ""
        names.append(request.options.get("name", request.kind + number))
    if len(set(names)) < len(names):
        raise InputError(f"Each model needs its own --name, but they are {listing(names)}.")
    return names


def _columns(requests: list[Request], args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """All the columns to read, and those in which a gap always makes the row incomplete."""
    parts = []
    for request in requests:
        left, right = split(request.formula)
        if not right:
            shape = KINDS[request.kind]
            raise InputError(f"--{request.kind} takes a formula like {shape}, not {left!r}.")
        parts += [*right, request.options.get("scale", "0")]
    named = [args.weights, args.cluster, *(request.options.get("sigma") for request in requests)]
    regressors = [name for part in parts for name in check_formula(part)]
    regressors += [name for name in named if name is not None]
    everything = [name for request in requests for name in check_formula(request.formula)]
    return list(dict.fromkeys(everything + regressors)), list(dict.fromkeys(regressors))


def _assign_orders(requests: list[Request], orders: list[list[str]], data: pd.DataFrame) -> None:
    """Give each order to the models whose outcome column holds mostly its labels."""
    for order in orders:
        used = False
        for request in requests:
            response = left_factors(split(request.formula)[0])[0].expr
            if request.kind == "linear" or response not in data:
                continue
            values = {_spelling(value): value for value in data[response].dropna().unique()}
            labels = [values.get(_spelling(word), word) for word in order]
            if 2 * len(values.keys() & map(_spelling, order)) > max(len(values), len(order)):
                request.options["order"], used = labels, True
        if not used:
            raise InputError(f"No model's outcome has the labels of --order: {listing(order)}.")


def _spelling(value: object) -> str:
    """One spelling for a label in the data and on the command line, where 2.0 is typed as 2."""
    return cells.tidy(value).removesuffix(".0")


def _models_on_common_rows(
    names: list[str], requests: list[Request], data: pd.DataFrame, weights: str | None
) -> list[Any]:
    def build(name: str, request: Request, rows: pd.DataFrame) -> Any:
        options = {
            "outcome" if key == "leaf" else key: value
            for key, value in request.options.items()
            if key not in ("name", "penalty")
        }
        with _about(name):
            kind = getattr(nonnest, request.kind.capitalize())
            return kind.from_formula(request.formula, rows, weights=weights, **options)

    models = [build(name, request, data) for name, request in zip(names, requests, strict=True)]
    # Only a model knows whether an empty move was unreached or is missing.
    kept = [model.source.positions for model in models if model.source.n_dropped]
    if not kept:
        return models
    common = data.take(reduce(np.intersect1d, kept))
    return [build(name, request, common) for name, request in zip(names, requests, strict=True)]


def _fit(model: Any, request: Request, args: argparse.Namespace) -> Any:
    options = {"cov_type": args.cov_type, "cluster": args.cluster}
    if request.kind != "linear":
        options |= {"penalty": request.options.get("penalty"), "n_jobs": args.jobs}
    return model.fit(**options)


def _bootstrap(fit: Any, args: argparse.Namespace) -> Any:
    if args.bootstrap is None or not fit.converged:
        return None
    return fit.bootstrap(args.bootstrap, seed=args.seed, n_jobs=args.jobs)


def _about(name: str) -> AbstractContextManager[None]:
    """Say which model an error concerns."""
    return errors_worded(lambda message: f"{name}: {message}")
