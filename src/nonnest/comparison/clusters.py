"""The clusters of a comparison: one set for every fit, and what they cannot test."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Integers
from nonnest.comparison.alignment import in_order, row_order
from nonnest.comparison.candidates import Candidate, Cluster
from nonnest.comparison.circumstances import Circumstances
from nonnest.errors import InputError, option
from nonnest.inference.covariance import cluster_codes

# So few parameters of single clusters cannot move a statistic past its critical value.
_HARMLESS = 2


def share_clusters(fits: Sequence[Candidate], cluster: Cluster) -> list[Candidate]:
    """The fits, each with the clusters asked for, or else those that any was made with."""
    if cluster is None:
        if refusal := next((fit.cluster_refusal for fit in fits if fit.cluster_refusal), None):
            raise InputError(refusal)
        holder = next((fit for fit in fits if fit.clusters is not None), None)
        if holder is None or all(fit.clusters is holder.clusters for fit in fits):
            return list(fits)
        codes, name = holder.clusters, next((f.cluster_name for f in fits if f.cluster_name), None)
    else:
        holder, labels = _look_up(fits, cluster)
        weighted = next((fit for fit in (holder, *fits) if fit.weights is not None), holder)
        weights = in_order(weighted.weights, row_order(holder, weighted))
        codes = cluster_codes(labels, len(holder.llobs), weights)
        title = cluster if isinstance(cluster, str) else getattr(cluster, "name", None)
        name = None if title is None else str(title)
    assert codes is not None
    shared = [copy(fit) for fit in fits]
    for fit, original in zip(shared, fits, strict=True):
        own = codes if original is holder else in_order(codes, row_order(original, holder))
        if cluster is None and fit.clusters is not None and not _same_groups(fit.clusters, own):
            raise InputError(
                f"The fits have different clusters. Say which to use, with {option('cluster')}."
            )
        fit.clusters, fit.cluster_name, fit.cluster_refusal = own, name, None
        vars(fit).pop("cluster_params", None)
    return shared


def cluster_fault(a: Candidate, b: Candidate, circumstances: Circumstances) -> str | None:
    """Why clustered tests cannot judge a pair, if they cannot.

    A parameter that one cluster determines alone, such as its dummy, absorbs that cluster's error.
    Nothing is then left to show how much of its gain is chance.
    """
    extra = abs((a.n_params or 0) - (b.n_params or 0)) if circumstances.is_nested else 0
    if circumstances.has_scores and (more := a.cluster_params - b.cluster_params):
        name = circumstances.models[more < 0].name
        if abs(more) > _HARMLESS or abs(more) == extra:
            return (
                f"Model {name} has more parameters than its rival that each belong to one cluster, "
                "such as the clusters' own dummies. No clustered test of "
                "those exists. Give both models the dummies or neither, or leave out the clusters."
            )
    assert a.clusters is not None
    if extra + 2 > (n_clusters := a.clusters.max() + 1) and extra:
        return (
            f"No test of {extra} added parameters exists with {n_clusters} clusters: it needs "
            f"{extra + 2}. Add fewer terms at a time, or use more clusters."
        )
    return None


def _look_up(fits: Sequence[Candidate], cluster: ArrayLike) -> tuple[Candidate, ArrayLike]:
    """A name may be in any fit's data, and a vector may cover the rows that they dropped."""
    refusal = None
    for fit in fits:
        try:
            if fit.origin:
                return fit, fit.origin.column(cluster, "cluster")
        except InputError as error:
            refusal = error
    if refusal or isinstance(cluster, str):
        raise refusal or InputError("cluster names a column, but the fits have no data frame.")
    return fits[0], cluster


def _same_groups(first: Integers, second: Integers) -> bool:
    partner = np.zeros(first.max() + 1, np.intp)
    partner[first] = second
    return first.max() == second.max() and np.array_equal(partner[first], second)
