"""All that decides which tests apply to a pair of models, in one comparison or in a study."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Traits(NamedTuple):
    """One model of a pair.

    `failure` says why there is no interior maximum, which rules out every test. `off_peak` says
    why the estimates are not that maximum, which rules out the tests that assume they are.
    """

    name: str
    has_scores: bool = True
    counts_params: bool = True
    failure: str | None = None
    off_peak: str | None = None
    is_robust: bool = False
    errors_known: bool = False


@dataclass(frozen=True)
class Circumstances:
    """A pair without its data. `relation` is that of `nesting.relate`.

    `is_on_edge`: the smaller of a nested pair has a parameter at the edge of its range.
    `is_least_squares`: both are least-squares fits, with their chi-squares on one scale.
    `estimates_differ`: these are fits of one model that are not at one maximum.
    """

    models: tuple[Traits, Traits]
    relation: str
    is_collapsed: bool = False
    is_clustered: bool = False
    is_on_edge: bool = False
    is_least_squares: bool = False
    estimates_differ: bool = False

    @property
    def is_nested(self) -> bool:
        return self.relation in ("a in b", "b in a")

    @property
    def is_robust(self) -> bool:
        """Whether the user has asked, by clusters or by `cov_type`, not to trust the models."""
        return self.is_clustered or any(model.is_robust for model in self.models)

    @property
    def has_scores(self) -> bool:
        return all(model.has_scores for model in self.models)

    @property
    def is_off_peak(self) -> bool:
        return any(model.off_peak for model in self.models)

    @property
    def counts_params(self) -> bool:
        return all(model.counts_params for model in self.models)

    @property
    def cautions(self) -> tuple[str, ...]:
        """What to bear in mind of a test for non-nested models that is allowed to run."""
        notes = [
            f"Model {model.name} is not at the maximum of its likelihood: {model.off_peak}."
            for model in self.models
            if model.off_peak
        ]
        if self.is_on_edge:
            notes.append("One model is a limit of the other, so they are nested: see lr_test.")
        return tuple(notes)
