"""All that decides which tests apply to a pair of models, in one comparison or in a study."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from nonnest.comparison.restriction import Restriction
from nonnest.errors import option

Item = TypeVar("Item")


class Traits(NamedTuple):
    """One model of a pair.

    `failure` says why no test can use the fit. `limit` says why it has no interior maximum, though
    it has reached the supremum of its likelihood. `off_peak` says why the estimates are neither.
    """

    name: str
    has_scores: bool = True
    counts_params: bool = True
    failure: str | None = None
    limit: str | None = None
    off_peak: str | None = None
    is_penalised: bool = False
    is_robust: bool = False
    errors_known: bool = False
    has_jump: bool = False


@dataclass(frozen=True)
class Circumstances:
    """A pair without its data. `relation` is that of `nesting.relate`.

    `is_on_edge`: the smaller of a nested pair has a parameter at the edge of its range.
    `support_moves`: there, the larger model's density jumps at a place that it estimates.
    `is_least_squares`: both are least-squares fits, with their chi-squares on one scale.
    `estimates_differ`: these are fits of one model that are not at one maximum.
    `limits_differ`: one fit predicts with certainty some rows that the other does not.
    `cluster_fault`: why the clusters cannot test what sets the models apart.
    `restriction`: how to evaluate the larger of a nested pair where it equals the smaller.
    """

    models: tuple[Traits, Traits]
    relation: str
    is_collapsed: bool = False
    is_clustered: bool = False
    is_on_edge: bool = False
    is_least_squares: bool = False
    estimates_differ: bool = False
    limits_differ: bool = False
    cluster_fault: str | None = None
    has_sampling_weights: bool = False
    restriction: Restriction | None = None
    support_moves: bool = False

    @property
    def needs_pair(self) -> bool:
        """Whether each data set must go through `Pair`, which searches for the restriction."""
        return self.restriction is not None and self.restriction.embedding is None

    @property
    def undetermined(self) -> tuple[str, ...] | None:
        return self.restriction.undetermined if self.restriction else None

    def by_size(self, both: tuple[Item, Item]) -> tuple[Item, Item]:
        """Something of each model of a nested pair, the smaller model's first."""
        return (both[1], both[0]) if self.relation == "b in a" else both

    @property
    def undetermined_reason(self) -> str:
        small, large = self.by_size(self.models)
        names = ", ".join(self.undetermined or ()) or "some of its parameters"
        cause = (
            f"Where model {large.name} reduces to model {small.name}, nothing determines {names}. "
            "Its search could then fit noise, which the usual laws do not allow for."
        )
        if self.restriction and self.restriction.is_bounded:
            return f"{cause} Use the verdict of compare, which does."
        if self.undetermined:
            return f"{cause} Give the curve {option('bounds')} with finite limits for {names}."
        return (
            f"{cause} Write the added term with a height of its own, and give {option('bounds')}."
        )

    @property
    def is_nested(self) -> bool:
        return self.relation in ("a in b", "b in a")

    @property
    def is_robust(self) -> bool:
        """Whether the user has asked, by the sampling or by `cov_type`, not to trust the models."""
        return (
            self.is_clustered
            or self.has_sampling_weights
            or any(model.is_robust for model in self.models)
        )

    @property
    def has_scores(self) -> bool:
        return all(model.has_scores for model in self.models)

    @property
    def is_penalised(self) -> bool:
        return any(model.is_penalised for model in self.models)

    @property
    def counts_params(self) -> bool:
        return all(model.counts_params for model in self.models)

    @property
    def cautions(self) -> tuple[str, ...]:
        """What to bear in mind of a test that is allowed to run."""
        notes = [
            f"Model {model.name} is not at the maximum of its likelihood: {model.off_peak}."
            for model in self.models
            if model.off_peak
        ]
        notes += [
            f"{model.limit} Its supremum is compared." for model in self.models if model.limit
        ]
        if self.undetermined is not None:
            notes.append(f"This p-value is too small. {self.undetermined_reason}")
        return tuple(notes)
