"""What `nonnest fit` and `nonnest compare` do before they report: read, fit and bootstrap."""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from nonnest.cli.fitting import READING, Shared, about, bind_to_common_rows, read_data
from nonnest.cli.flags import as_flag, as_labels_flag, as_model_flag
from nonnest.data.columns import listing
from nonnest.data.files.cells import ReadOptions, tidy
from nonnest.data.files.readers import encoding_note
from nonnest.data.left_sides import Numbers
from nonnest.data.syntax import left_factors
from nonnest.errors import InputError, check_count, check_share, option_spelling
from nonnest.inference.bootstrap import Bootstrap
from nonnest.inference.covariance import check_options
from nonnest.inference.fit import Fit
from nonnest.outline import Outline


@dataclass(frozen=True)
class Analysis:
    """The fitted models, and what became of the file's rows."""

    file: str
    encoding: str | None
    n_read: int
    n_used: int
    n_unvarying: int
    missing: dict[str, int]
    names: list[str]
    fits: list[Fit]
    bootstraps: list[Bootstrap | None]

    @property
    def n_dropped(self) -> int:
        return self.n_read - self.n_used

    @property
    def results(self) -> Iterator[tuple[str, Fit, Bootstrap | None]]:
        return zip(self.names, self.fits, self.bootstraps, strict=True)

    def describe_rows(self) -> str:
        counts = f"{self.n_read:,} rows read, {self.n_used:,} used, {self.n_dropped:,} dropped"
        causes = ", ".join(f"{name}: {count:,}" for name, count in self.missing.items())
        reasons = {
            f"as incomplete (missing {causes})": self.n_dropped - self.n_unvarying,
            "in units whose outcome never varies": self.n_unvarying,
        }
        if all(reasons.values()):
            counts += ": " + " and ".join(f"{n:,} {reason}" for reason, n in reasons.items())
        else:
            counts += "".join(f" {reason}" for reason, n in reasons.items() if n)
        return f"{counts}. {encoding_note(self.encoding)}" if self.encoding else f"{counts}."


def analyse(args: argparse.Namespace, outlines: Mapping[str, Outline]) -> Analysis:
    _check_options(args)
    has_labels = any(outline.order for outline in outlines.values())
    option_spelling.set(as_labels_flag if has_labels and not args.order else as_model_flag)
    shared = Shared(args.weights, args.weight_type, args.cluster)
    reading = ReadOptions(**{name: getattr(args, name) for name in READING})
    data = read_data(args.file, list(outlines.values()), shared, reading)
    encoding = data.attrs.pop("encoding", None)
    for order in args.order:
        outlines = _with_order(outlines, order, data)
    models, rows, n_unvarying = bind_to_common_rows(outlines, data, shared)

    fits = []
    options = {"cov_type": args.cov_type, "cluster": args.cluster, "n_jobs": args.jobs}
    for name, model in models.items():
        with about(name):
            fits.append(model.fit(**options, **outlines[name].fit_options))
    option_spelling.set(as_flag)
    regressors = [name for outline in outlines.values() for name in outline.variables]
    missing = _causes(data, rows, list(dict.fromkeys(regressors + shared.columns)), n_unvarying)
    counts = len(data), len(rows), n_unvarying
    return Analysis(args.file, encoding, *counts, missing, list(models), fits, [None] * len(fits))


def with_bootstraps(analysis: Analysis, args: argparse.Namespace) -> Analysis:
    """The slow part, which should follow everything that may refuse the input."""
    bootstraps = list(analysis.bootstraps)
    for number, (name, fit, _) in enumerate(analysis.results):
        if args.bootstrap is not None and fit.converged:
            with about(name):
                bootstraps[number] = fit.bootstrap(args.bootstrap, seed=args.seed, n_jobs=args.jobs)
    return replace(analysis, bootstraps=bootstraps)


def _check_options(args: argparse.Namespace) -> None:
    check_share("--alpha", args.alpha)
    if args.bootstrap is not None:
        check_count("--bootstrap", args.bootstrap, 2)
    elif args.seed is not None:
        raise InputError("--seed is for the bootstrap: add --bootstrap DRAWS, or leave it out.")
    check_options(args.cov_type, args.cluster)


def _causes(
    data: pd.DataFrame, used: pd.DataFrame, columns: list[str], n_unvarying: int
) -> dict[str, int]:
    """The gaps of each column in the rows that were dropped."""
    if len(used) == len(data):
        return {}
    gaps = data[columns].drop(used.index).isna()
    counts = {**gaps.sum(), "the outcome": (~gaps.any(axis=1)).sum() - n_unvarying}
    return {name: int(count) for name, count in counts.items() if count > 0}


def _with_order(
    outlines: Mapping[str, Outline], order: list[str], data: pd.DataFrame
) -> dict[str, Outline]:
    """Give an order to the models whose outcome column matches its values best."""
    ordered: dict[float, dict[str, Outline]] = {}
    for name, outline in outlines.items():
        response = left_factors(outline.response)[0].expr
        left = outline.kind.reading(outline.formula, None, **outline.options).outcomes or Numbers()
        if response not in data or (isinstance(left, Numbers) and not left.binary):
            continue
        values = {_spelling(value): value for value in data[response].dropna().unique().tolist()}
        share = len(values.keys() & map(_spelling, order)) / max(len(values), len(order), 1)
        options = outline.given | {"order": [values.get(_spelling(word), word) for word in order]}
        ordered.setdefault(share, {})[name] = Outline(outline.kind, outline.formula, **options)
    if max(ordered, default=0) <= 0.5:
        raise InputError(
            f"No model's outcome holds the values of --order: {listing(order)}. To give words to "
            "numbered outcomes, put --labels after their model."
        )
    return {**outlines, **ordered[max(ordered)]}


def _spelling(value: object) -> str:
    """One spelling for a label in the data and on the command line, where 2.0 is typed as 2."""
    return tidy(value).removesuffix(".0")
