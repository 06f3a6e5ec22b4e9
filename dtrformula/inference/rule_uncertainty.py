"""Bootstrap inference for a searched rule, whose unknowns converge at the cube-root rate."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np

from dtrformula.arrays import Array
from dtrformula.errors import DTRError
from dtrformula.estimation.value_search import Searcher
from dtrformula.inference.resampling import Resampler, Resampling, check_count
from dtrformula.inference.spread import Draws

_SIZE_EXPONENT = 0.8


@dataclass(frozen=True)
class RuleUncertainty:
    centre: Array  # (unknowns,) the estimates, with infinite ones at the edge of the data
    edges: Array  # (unknowns, 2) beyond which a threshold treats all or none
    unknowns: Draws
    value: Draws
    rules: Array  # (resamples, unknowns) from resamples of full size
    resampling: Resampling


def _search_again(searcher: Searcher, weights: Array) -> tuple[Array, Array]:
    again = searcher.refit(weights)
    values = again.best_of_each()
    estimates = again.valuation.estimate(again.valuation.telescope(again.policies(values)))
    return np.column_stack([values, estimates]), again.valuation.failed


def _edges(searcher: Searcher) -> Array:
    unknowns = searcher.unknowns
    edges = np.tile([np.inf, -np.inf], (len(unknowns.labels), 1))
    for diagram, own in zip(unknowns.diagrams, unknowns.positions, strict=True):
        for test in diagram.tests.values():
            if len(test.unknowns) == 1 and test.slopes.all():
                cuts, at = -test.offset / test.slopes[0], own[test.unknowns[0]]
                edges[at] = (
                    np.fmin.reduce(cuts, initial=edges[at, 0]),
                    np.fmax.reduce(cuts, initial=edges[at, 1]),
                )
    return np.where(edges[:, :1] <= edges[:, 1:], edges, [-np.inf, np.inf])


def bootstrap_search(
    searcher: Searcher,
    values: Array,
    estimate: float,
    resampler: Resampler,
    reps: int,
    m: int | str | None,
) -> RuleUncertainty:
    """Search again in resamples of size m for the unknowns, and of full size for the rest.

    The ordinary bootstrap is inconsistent for the unknowns. With m small beside n, their
    deviations times (m / n) ** (1 / 3) are consistent, and conservative at any faster rate.
    """
    if isinstance(m, str):
        raise DTRError(
            f"m={m!r} is for the regression methods. For a searched rule, give a size or omit m."
        )
    units = resampler.study.units
    size = (
        min(ceil(units**_SIZE_EXPONENT), units - 1)
        if m is None
        else check_count("m", m, 2, units - 1)
    )
    statistic, edges = partial(_search_again, searcher), _edges(searcher)
    small, resampling = resampler.run(statistic, reps, size)
    full, other = resampler.stream(1, 1).run(statistic, reps, units)

    def finite(found: Array) -> Array:
        return np.where(np.isinf(found), found.clip(*edges.T), found)

    deviations = (finite(small[:, :-1]) - finite(values)) * (size / units) ** (1 / 3)
    return RuleUncertainty(
        finite(values),
        edges,
        Draws(np.vstack([deviations, -deviations])),
        Draws(full[:, -1:] - estimate),
        full[:, :-1],
        replace(resampling, failed=resampling.failed + other.failed),
    )
