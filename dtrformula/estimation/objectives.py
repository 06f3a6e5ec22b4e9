"""A valuation's objective, for one row of weights, in the forms that the search takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.study import StageData
from dtrformula.estimation.value import Telescope, Valuation
from dtrformula.search.payoffs import Contributions, Refit


@dataclass(frozen=True)
class Objective:
    """Patients with no weight are left out, and the objective is signed so that more is better."""

    valuation: Valuation
    own_path: Telescope  # of the policy that gives everyone their own treatments
    row: int

    @property
    def counted(self) -> Array:
        return np.asarray(self.valuation.nuisance.weights[self.row] > 0)

    @property
    def shares(self) -> Array:
        weights = self.valuation.nuisance.weights[self.row]
        return np.asarray(self.valuation.problem.sign * weights / weights.sum())

    def spread(self, stage: StageData, values: Array, fill: int = 0) -> Array:
        """From a stage's patients, on the last axis, to the counted ones."""
        if not isinstance(stage.patients, slice):
            whole = np.full(
                (*values.shape[:-1], self.valuation.study.size), fill, dtype=values.dtype
            )
            whole[..., stage.patients] = values
            values = whole
        return values if self.counted.all() else values[..., self.counted]

    def observed(self) -> Array:
        return np.array(
            [self.spread(stage, stage.arm, -1) for stage in self.valuation.study.stages]
        )

    def table(self, centre: float = 0.0) -> Contributions:
        """`centre` is taken from the outcome, which turns normalised IPWE's ratio into a sum."""
        path, row, shares, leaving = self.own_path, self.row, self.shares, []
        for k, stage in enumerate(self.valuation.study.stages):
            entries = np.tile(path.earlier[k][row], (len(stage.decision.arms), 1))
            if path.augmentation.q is not None:
                entries += path.before[k][row] * path.augmentation.q[k][:, row]
            leaving.append(self.spread(stage, entries * shares[stage.patients]))
        follow = (path.contributions[row] - centre * path.final[row]) * shares
        return Contributions(self.observed(), leaving, follow[self.counted])

    def refit(self) -> Refit:
        valuation, path, row, shares = self.valuation, self.own_path, self.row, self.shares
        stages, observed = valuation.study.stages, self.observed().T.copy()
        size, count = observed.shape
        features = [self._features(k) for k in range(count)]
        widths = np.array([block.shape[1] for block in features])
        padded = np.zeros((size, count, max(map(len, features)), widths.max()))
        projection, base = np.zeros((size, count, widths.max())), np.zeros((count, widths.max()))
        before, after = np.zeros((size, count)), np.zeros((size, count))
        visited = np.maximum.accumulate(np.where(observed >= 0, np.arange(count), -1), axis=1)
        earlier = np.column_stack([np.full(size, -1), visited[:, :-1]])
        outcome = valuation.study.outcome[self.counted]
        for k, stage in enumerate(stages):
            padded[:, k, : len(features[k]), : widths[k]] = self.spread(
                stage, features[k]
            ).transpose(2, 0, 1)
            before[:, k] = self.spread(stage, path.before[k][row] * shares[stage.patients])
            after[:, k] = self.spread(stage, path.after[k][row] * shares[stage.patients])
            solved = len(stage.matrix) if k < count - 1 else 0
            base[k, solved : widths[k]] = 1
            if solved:
                equations = valuation.recursion.equations[k]
                own = self.spread(
                    stage, equations.inverse[row] @ (stage.matrix * equations.weights[row])
                )
                projection[:, k, :solved] = own.T
                earned = self.spread(stage, stage.earned + np.zeros(stage.size))
                base[k, :solved] = own @ (outcome * (visited[:, -1] == k) - earned)
        pairs = [
            (j, k)
            for k in reversed(range(count))
            for j in np.unique(earlier[observed[:, k] >= 0, k])
            if j >= 0
        ]
        final = (path.final[row] * shares)[self.counted] * outcome
        return Refit(
            observed, earlier, before, after, final, padded, projection, base, widths,
            np.array(pairs, dtype=np.int64).reshape(-1, 2),
        )  # fmt: skip

    def _features(self, k: int) -> Array:
        """(m, p, r). Rewards, and the last stage's Q, never change: their coefficient is one."""
        stages, q = self.valuation.study.stages, self.own_path.augmentation.q
        stage = stages[k]
        if k == len(stages) - 1:
            assert q is not None
            return np.asarray(q[k][:, self.row, None])
        earned = [stage.earned] if isinstance(stage.earned, np.ndarray) else []
        at_arms = stage.contrast.maps @ stage.contrast.modifiers.values
        return np.array(
            [np.vstack([stage.treatment_free.values, columns, *earned]) for columns in at_arms]
        )
