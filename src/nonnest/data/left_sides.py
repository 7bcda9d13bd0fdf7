"""What a kind of model expects on the left of its formula. This loads no pandas."""

from enum import Enum
from typing import NamedTuple, TypeAlias

from nonnest.families.outcomes import Outcomes


class Numbers(NamedTuple):
    """A numeric column for each of `names`. Several give y the shape (rows, columns).

    The one named `binary` is read as a probit's outcome is, and is the row's outcome code. If it
    `selects`, the others are needed only where it is 1, and are NaN wherever it is 0.
    """

    names: tuple[str, ...] = ("y",)
    binary: str | None = None
    selects: bool = False


class Levels(Enum):
    """One column, whose values in the kept rows are the outcomes.

    ORDERED ones must come with an order, and their cut points take the place of the first part's
    intercept. UNORDERED ones take a part for each outcome after the first, or one part for all.
    """

    ORDERED = "ordered"
    UNORDERED = "unordered"


LeftSide: TypeAlias = Outcomes | Numbers | Levels
