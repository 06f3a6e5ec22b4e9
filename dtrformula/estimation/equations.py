"""One stage's estimating equations, Z'W(V - X theta) = 0, for a batch of weights."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.study import StageData
from dtrformula.estimation.logit import expit, fit_logit
from dtrformula.estimation.methods import DWOLS, ALearning, Regression
from dtrformula.estimation.moments import cross, invert, times
from dtrformula.estimation.nuisance import Staying, pick


@dataclass(frozen=True)
class StageFit:
    coefficients: Array  # (B, p) working
    response: Array  # (B, r): V
    inverse: Array  # (B, s, s) of the derivative in the s coefficients solved for at this stage
    failed: Array  # (B,)
    imbalance: Array  # (B, p - s) what is left of the other equations


def effects(stage: StageData, coefficients: Array) -> Array:
    """(m, B, r): the contrast's part of the linear predictor at each arm."""
    contrast = stage.contrast
    return np.asarray((coefficients[:, stage.free :] @ contrast.maps) @ contrast.modifiers.values)


def baseline(stage: StageData, coefficients: Array) -> Array:
    free: Array = coefficients[:, : stage.free] @ stage.treatment_free.values
    return free + stage.earned if isinstance(stage.earned, np.ndarray) else free


def q_values(stage: StageData, coefficients: Array, logistic: bool) -> Array:
    """(m, B, r): the fitted Q at each arm."""
    predictor = effects(stage, coefficients) + baseline(stage, coefficients)
    return expit(predictor) if logistic else predictor


def fitted_values(stage: StageData, coefficients: Array, logistic: bool) -> Array:
    predictor = coefficients @ stage.matrix + stage.earned
    return expit(predictor) if logistic else predictor


def balancing_shares(stage: StageData, propensity: Array) -> Array:
    """(m, B, r): 1 / propensity, as a share of its sum over the feasible arms."""
    inverse = 1 / (
        propensity
        if stage.allowed is None
        else np.where(stage.allowed[:, None], propensity, np.inf)
    )
    return np.asarray(inverse / inverse.sum(axis=0))


class Equations:
    def __init__(
        self,
        stage: StageData,
        weights: Array,
        logistic: bool,
        shared: bool = False,
        method: Regression | None = None,
        propensity: Array | None = None,
        staying: Staying | None = None,
    ) -> None:
        self.stage, self.logistic, self.staying = stage, logistic, staying
        self.weights = weights if staying is None else weights * staying.weights
        self.total = self.weights.sum(axis=1)
        self.surprise: Array | None = None  # (m - 1, B, r): I(A = a) - propensity, in A-learning
        if isinstance(method, DWOLS):
            assert propensity is not None
            self.weights = self.weights * pick(balancing_shares(stage, propensity), stage.arm)
        elif isinstance(method, ALearning):
            assert propensity is not None
            self.surprise = (
                stage.arm == np.arange(1, len(propensity))[:, None, None]
            ) - propensity[1:]
        # Shared contrast coefficients are given from outside, and only the rest are solved here.
        self.solved = stage.free if shared else len(stage.matrix)
        if not logistic:
            self.moments = self.project(self.weights, stage.matrix)
            self.inverse, aliased = invert(
                self.moments[:, : self.solved, : self.solved], self.total
            )
            self.failed: Array = np.asarray(aliased[:, stage.free :].any(axis=1))

    def subset(self, rows: Array) -> Equations:
        part = copy(self)
        part.weights, part.total, part.failed = (
            self.weights[rows],
            self.total[rows],
            self.failed[rows],
        )
        part.moments, part.inverse = self.moments[rows], self.inverse[rows]
        if self.surprise is not None and self.surprise.shape[1] > 1:
            part.surprise = self.surprise[:, rows]
        return part

    def project(self, weights: Array, columns: Array | None = None) -> Array:
        """Z' diag(weights) columns': (B, p, q), or with no columns Z' weights: (B, p, 1)."""
        stage, contrast = self.stage, self.stage.contrast

        def product(by: Array, left: Array) -> Array:
            return (by @ left.T)[:, :, None] if columns is None else cross(by, left, columns)

        if self.surprise is None:
            return product(weights, stage.matrix)
        steps = contrast.maps[1:] - contrast.maps[0]
        instruments = sum(
            step @ product(weights * surprise, contrast.modifiers.values)
            for step, surprise in zip(steps, self.surprise, strict=True)
        )
        if contrast.passive is not None:
            instruments = instruments + contrast.passive @ product(
                weights, stage.matrix[stage.free :]
            )
        return np.concatenate([product(weights, stage.treatment_free.values), instruments], axis=1)

    def instruments(self) -> Array:
        """Z' (p, r), for the first row of weights."""
        stage, contrast = self.stage, self.stage.contrast
        if self.surprise is None:
            return stage.matrix
        steps = contrast.maps[1:] - contrast.maps[0]
        columns = sum(
            step @ (contrast.modifiers.values * surprise[0])
            for step, surprise in zip(steps, self.surprise, strict=True)
        )
        if contrast.passive is not None:
            columns = columns + contrast.passive @ stage.matrix[stage.free :]
        return np.vstack([stage.treatment_free.values, columns])

    def solve(
        self, response: Array, given: Array | None = None, start: Array | None = None
    ) -> StageFit:
        """`given` holds the shared contrast's coefficients; `start` helps a logistic fit."""
        stage, solved = self.stage, self.solved
        if self.logistic:
            fit = fit_logit(stage.matrix, response[None], self.weights, start=start)
            failed = fit.separated | fit.aliased[:, stage.free :].any(axis=1)
            return StageFit(
                fit.coefficients, response, fit.inverse, failed, fit.coefficients[:, :0]
            )
        unexplained = response - stage.earned if isinstance(stage.earned, np.ndarray) else response
        target = self.project(self.weights * unexplained)[:, :, 0]
        if given is None:
            return StageFit(
                times(self.inverse, target), response, self.inverse, self.failed, target[:, :0]
            )
        target -= times(self.moments[:, :, solved:], given)
        own = times(self.inverse, target[:, :solved])
        imbalance = target[:, solved:] - times(self.moments[:, solved:, :solved], own)
        return StageFit(np.hstack([own, given]), response, self.inverse, self.failed, imbalance)

    def profiled(self) -> Array:
        """(B, c, c): the contrast's moments, less what the treatment-free columns explain."""
        solved, moments = self.solved, self.moments
        explained = moments[:, solved:, :solved] @ self.inverse @ moments[:, :solved, solved:]
        return np.asarray(moments[:, solved:, solved:] - explained)
