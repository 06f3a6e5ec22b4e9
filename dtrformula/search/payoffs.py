"""The objectives that a search can maximise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtrformula.arrays import Array
from dtrformula.search.program import CompiledClass

_PRECISION = 2.0**42  # all patients' ranges together span this many whole units


@dataclass(frozen=True)
class Contributions:
    """Each patient's weighted share of the objective."""

    observed: Array  # (K, n) arms, -1 where the patient is not at the stage
    leaving: Sequence[Array]  # for each stage (m, n): on first leaving there, for each arm
    follow: Array  # (n,)

    def payoffs(self, compiled: CompiledClass) -> "tuple[Payoffs, float]":
        """Whole-number payoffs relative to following, and the worth of one unit."""
        everyone = np.arange(len(self.follow))
        exits = np.empty(compiled.leaf_arms.shape)
        for leaf, k in enumerate(compiled.leaf_stages):
            arm = compiled.leaf_arms[:, leaf]
            gain = self.leaving[k][arm, everyone] - self.follow
            exits[:, leaf] = np.where((arm < 0) | (arm == self.observed[k]), np.nan, gain)
        unit = float(np.nansum(np.abs(exits))) / _PRECISION or 1.0
        unit = 2.0 ** np.ceil(np.log2(unit))
        return Payoffs(np.round(exits / unit)), unit


class Payoffs(NamedTuple):
    """What each patient gains on first leaving their own treatments; never leaving gains zero."""

    exits: Array  # (n, leaves), NaN where the leaf gives the arm that the patient had


class Refit(NamedTuple):
    """The DR objective: each stage's coefficients are a fixed projection of the next one's fit.

    theta[k] = base[k] + sum over patients of projection[i, k] * (features[i, j, arm] . theta[j]),
    where j is the patient's next stage. Arrays are padded to the widest stage.
    """

    observed: Array  # (n, K) arms, -1 where the patient is not at the stage
    earlier: Array  # (n, K) the patient's previous stage, or -1
    before: Array  # (n, K) w_{k-1} along the patient's own treatments
    after: Array  # (n, K) w_k
    final: Array  # (n,) w_K Y
    features: Array  # (n, K, m, p)
    projection: Array  # (n, K, p)
    base: Array  # (K, p)
    widths: Array  # (K,)
    pairs: Array  # (pairs, 2) each stage and next stage that some patient has, the latest first
