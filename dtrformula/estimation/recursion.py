"""The one backward pass through the stages, behind every regression and every augmentation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.study import StageData, Study
from dtrformula.estimation.equations import Equations, StageFit, baseline, effects
from dtrformula.estimation.logit import expit
from dtrformula.estimation.methods import Regression
from dtrformula.estimation.nuisance import Nuisance, pick

Policy = Sequence[Array]  # for each stage, the arm of each of its patients: (r,) or (B, r)


@dataclass(frozen=True)
class Problem:
    study: Study
    sign: float = 1.0  # -1 where lower outcomes are better
    logistic: bool = False


def best_arms(by_arm: Array, allowed: Array | None, sign: float, tolerance: float = 0.0) -> Array:
    """The best feasible arm of (m, ..., r); the first of those that tie within `tolerance`."""
    scores = sign * by_arm
    if allowed is not None:
        scores = np.where(
            allowed.reshape(len(allowed), *[1] * (by_arm.ndim - 2), -1), scores, -np.inf
        )
    if len(scores) == 2:
        return np.asarray(scores[1] > scores[0] + tolerance).view(np.int8)
    return np.asarray((scores >= scores.max(axis=0) - tolerance).argmax(axis=0))


def at_policy(stage: StageData, by_arm: Array, sign: float, arms: Array | None) -> Array:
    """(B, r) from (m, B, r): the entry of the policy's arm, or else the best feasible one."""
    if arms is not None:
        return pick(by_arm, arms)
    if stage.allowed is not None:
        by_arm = np.where(stage.allowed[:, None], by_arm, -sign * np.inf)
    return np.asarray(by_arm.max(axis=0) if sign > 0 else by_arm.min(axis=0))


@dataclass(frozen=True)
class Pass:
    """The result of a backward pass."""

    recursion: Recursion
    fits: tuple[StageFit, ...]
    pseudo_outcome: Array  # (B, n) what the first stage passes back
    policy: Policy | None  # None for the best arms
    shared: Array | None  # (B, P) the working parameters, where some are shared

    @property
    def failed(self) -> Array:
        return np.asarray(np.any([fit.failed for fit in self.fits], axis=0))

    @property
    def imbalance(self) -> Array:
        """(B, P): the shared estimating equations, which are zero at the solution."""
        links = self.recursion.study.parameters.links
        return np.asarray(
            sum(fit.imbalance @ link.T for fit, link in zip(self.fits, links, strict=True))
        )

    def arms(self) -> Policy:
        if self.policy is not None:
            return self.policy
        recursion = self.recursion
        return [
            best_arms(effects(stage, fit.coefficients), stage.allowed, recursion.problem.sign)
            for stage, fit in zip(recursion.study.stages, self.fits, strict=True)
        ]


@dataclass(frozen=True)
class Recursion:
    problem: Problem
    method: Regression
    nuisance: Nuisance
    equations: tuple[Equations, ...]

    @classmethod
    def of(
        cls, problem: Problem, method: Regression, nuisance: Nuisance, shared: bool = False
    ) -> Recursion:
        equations = [
            Equations(
                stage,
                nuisance.weights[:, stage.patients],
                problem.logistic,
                shared,
                method,
                nuisance.propensity[k],
                nuisance.staying(k, to_outcome=method.passes_regret),
            )
            for k, stage in enumerate(problem.study.stages)
        ]
        return cls(problem, method, nuisance, tuple(equations))

    @property
    def study(self) -> Study:
        return self.problem.study

    def subset(self, rows: Array) -> Recursion:
        """For some of the rows of weights; the nuisance models are not carried along."""
        return replace(
            self, equations=tuple(equations.subset(rows) for equations in self.equations)
        )

    def run(
        self, policy: Policy | None = None, shared: Array | None = None, start: Pass | None = None
    ) -> Pass:
        study = self.study
        passed = np.tile(study.outcome, (len(self.equations[0].weights), 1))
        fits = []
        for k in reversed(range(len(study.stages))):
            stage = study.stages[k]
            given = None if shared is None else shared @ study.parameters.links[k]
            initial = None if start is None or start.failed[0] else start.fits[k].coefficients[0]
            fit = self.equations[k].solve(passed[:, stage.patients], given, initial)
            arms = None if policy is None else policy[k]
            passed = carry(
                passed, stage, self.passed_back(stage, fit.coefficients, fit.response, arms)
            )
            fits.append(fit)
        return Pass(self, tuple(reversed(fits)), passed, policy, shared)

    def passed_back(
        self, stage: StageData, coefficients: Array, response: Array, arms: Array | None
    ) -> Array:
        effect = at_policy(stage, effects(stage, coefficients), self.problem.sign, arms)
        if self.method.passes_regret:
            effect -= coefficients[:, stage.free :] @ stage.matrix[stage.free :]
            return np.asarray(np.add(effect, response, out=effect))
        effect += baseline(stage, coefficients)
        return expit(effect) if self.problem.logistic else effect


def carry(passed: Array, stage: StageData, values: Array) -> Array:
    """Put a stage's patients' new values among the others', which go back unchanged."""
    if isinstance(stage.patients, slice):
        return values
    passed[:, stage.patients] = values
    return passed
