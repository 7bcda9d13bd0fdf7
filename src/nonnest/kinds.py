"""The registry of the kinds of model that outlines, flags and study files can name."""

from nonnest.games.strategic import Strategic
from nonnest.models.base import Model
from nonnest.models.binary import Logit, Probit
from nonnest.models.linear import Linear
from nonnest.models.selection import Selection

KINDS: dict[str, type[Model]] = {
    kind.__name__.lower(): kind for kind in (Strategic, Selection, Probit, Logit, Linear)
}
