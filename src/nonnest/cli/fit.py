"""`nonnest fit`: estimate models on a data file."""

import argparse
from typing import TYPE_CHECKING

from nonnest.cli.options import add_shared_arguments, outlines_of
from nonnest.errors import InputError, check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXAMPLES = """\
examples:
  nonnest fit crisis.csv --strategic "a + r ~ x1 | 0 + x2 | x3 + d | z1 + g"
  nonnest fit crisis.dta --probit "war ~ x1 + z1" --cluster dyad --bootstrap 1000 --seed 1
  nonnest fit crisis.xlsx --probit "war ~ x1" --logit "war ~ x1" --latex table.tex
  nonnest fit crisis.csv --logit "war ~ x1 + z1" --plot curve.png --along z1"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE MODEL [MODEL ...] [options]"
    parser.description = "Fit each model to the rows that all of them can use."
    add_shared_arguments(parser)
    group = parser.add_argument_group("plot")
    group.add_argument("--plot", metavar="PATH", help="draw predictions as PNG, PDF or SVG")
    group.add_argument("--along", metavar="COLUMN", help="the regressor that the plot varies")


def run(args: argparse.Namespace) -> None:
    from nonnest.cli.analysis import analyse
    from nonnest.cli.output import check_destinations, write_results

    if (args.plot is None) != (args.along is None):
        raise InputError("--plot PATH and --along COLUMN go together.")
    outlines = outlines_of(args)
    if args.plot:
        first, *others = outlines.values()
        if others:
            raise InputError("--plot draws the predictions of one model: give no more.")
        check_choice("--along", args.along, dict.fromkeys(first.variables))
    check_destinations(args)
    analysis = analyse(args, outlines)

    def plot() -> "Axes":
        (fit,) = analysis.fits
        if not fit.converged:
            raise InputError(f"A fit without a maximum has no curve. {fit.message}")
        return fit.curve(args.along, alpha=args.alpha).plot()

    write_results(args, analysis, None, plot)
