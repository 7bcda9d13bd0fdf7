from collections.abc import Sequence

from nonnest._core.search import Search
from nonnest._typing import Floats, Integers, LeafSets

class Batch:
    def __init__(
        self,
        search: Search,
        matrices: Sequence[Floats],
        leaves: LeafSets,
        rows: Integers | None,
        weights: Floats | None,
        responses: Floats | None,
    ) -> None: ...
    def evaluate_at(self, params: Floats, leaves: LeafSets) -> tuple[Floats, Floats, Floats]: ...
    def run(
        self, start: Floats, explore: bool, leaf_views: list[LeafSets], derivatives: bool
    ) -> tuple[Floats, Integers, list[tuple[Floats, Floats | None, Floats | None]]]: ...
