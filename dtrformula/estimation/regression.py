"""Q-learning, A-learning and dWOLS, with or without shared parameters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dtrformula.arrays import Array
from dtrformula.errors import DTRError
from dtrformula.estimation.equations import fitted_values
from dtrformula.estimation.methods import QShared, Regression
from dtrformula.estimation.moments import cross, times
from dtrformula.estimation.nuisance import Nuisance, Staying, fit_nuisance
from dtrformula.estimation.recursion import Pass, Problem, Recursion
from dtrformula.estimation.sharing import solve_shared

_NO_ROOT = (
    "The shared equations did not converge: no root was found by direct solves or damped "
    "iteration from several starts. The pseudo-outcomes feed a shared parameter back into itself "
    "too strongly, as when it multiplies covariates of very different sizes at different stages. "
    "Share fewer terms, or put them on one scale."
)
_SEPARATED = (
    "{}: the logistic Q-model shows separation: some kind of patient always, or never, had the "
    "outcome, so a coefficient is infinite. Remove or merge the terms that separate."
)
_UNIDENTIFIED = (
    "{}: the patients with a positive weight and a known response cannot identify the contrast. "
    "Remove terms, or merge rare levels."
)


@dataclass(frozen=True)
class Average:
    """Shared parameters as a weighted mean of the stages' own estimates."""

    unshared: Pass
    mixing: tuple[Array, ...]  # (B, c, P): parameters = sum of a stage's coefficients @ mixing

    @property
    def parameters(self) -> Array:
        parts = zip(
            self.unshared.recursion.study.stages, self.unshared.fits, self.mixing, strict=True
        )
        return np.asarray(
            sum(
                times(mix.transpose(0, 2, 1), fit.coefficients[:, stage.free :])
                for stage, fit, mix in parts
            )
        )


@dataclass(frozen=True)
class RegressionFit:
    solution: Pass
    parameters: Array  # (B, P) working
    value: Array  # (B,)
    entry: Staying | None  # the dropout weights of the value
    average: Average | None  # for Q-SA and Q-IVWA
    failures: tuple[tuple[Array, str], ...]

    @property
    def recursion(self) -> Recursion:
        return self.solution.recursion

    @property
    def failed(self) -> Array:
        return np.asarray(np.any([where for where, _ in self.failures], axis=0))

    def refit(self, weights: Array) -> RegressionFit:
        return fit_regression(self.recursion.problem, self.recursion.method, weights, self)


def raise_failure(failures: tuple[tuple[Array, str], ...]) -> None:
    for where, reason in failures:
        if where[0]:
            raise DTRError(reason)


def pass_failures(solution: Pass) -> list[tuple[Array, str]]:
    reason = _SEPARATED if solution.recursion.problem.logistic else _UNIDENTIFIED
    pairs = zip(solution.recursion.study.stages, solution.fits, strict=True)
    return [(fit.failed, reason.format(stage.place)) for stage, fit in pairs][::-1]


def fit_regression(
    problem: Problem, method: Regression, weights: Array, start: RegressionFit | None = None
) -> RegressionFit:
    study = problem.study
    nuisance = fit_nuisance(
        study, weights, method.passes_regret, start.recursion.nuisance if start else None
    )
    recursion = Recursion.of(problem, method, nuisance, shared=study.parameters.shared > 0)
    failures, average = list(nuisance.failures), None
    if not study.parameters.shared:
        solution = recursion.run(start=start.solution if start else None)
        parameters = np.hstack(
            [
                fit.coefficients[:, stage.free :]
                for stage, fit in zip(study.stages, solution.fits, strict=True)
            ]
        )
        failures += pass_failures(solution)
    else:
        rule = method if isinstance(method, QShared) else QShared()
        if rule.iterate:
            initial = (
                starting_values(problem, method, nuisance, rule.start)[1]
                if start is None
                else start.parameters
            )
            solution, singular, rootless = solve_shared(recursion, initial)
            failures += [(singular, _UNIDENTIFIED.format("The shared model")), (rootless, _NO_ROOT)]
        else:
            average = _average(_unshared(problem, method, nuisance), rule.start)
            solution = recursion.run(shared=average.parameters)
            failures += pass_failures(average.unshared)
        assert solution.shared is not None
        parameters = solution.shared
    entry = nuisance.staying(-1, to_outcome=method.passes_regret)
    counted = weights if entry is None else weights * entry.weights
    total = counted.sum(axis=1)
    value = np.einsum("bn,bn->b", counted, solution.pseudo_outcome) / np.where(
        total > 0, total, np.nan
    )
    return RegressionFit(solution, parameters, value, entry, average, tuple(failures))


def _unshared(problem: Problem, method: Regression, nuisance: Nuisance) -> Pass:
    for stage in problem.study.stages:
        if stage.contrast.basis.aliased.size:
            raise DTRError(
                f"{stage.place}: this start needs the stage's own contrast, which the data "
                'cannot identify. Use start="zero".'
            )
    return Recursion.of(problem, method, nuisance).run()


def starting_values(
    problem: Problem, method: Regression, nuisance: Nuisance, start: str
) -> tuple[list[Array], Array]:
    """One of the paper's five starts: each stage's coefficients, and the shared parameters."""
    study, batch = problem.study, len(nuisance.weights)
    parameters = study.parameters
    if start == "zero":
        return [np.zeros((batch, len(stage.matrix))) for stage in study.stages], np.zeros(
            (batch, len(parameters.labels))
        )
    unshared = _unshared(problem, method, nuisance)
    if start in ("sa", "ivwa"):
        shared = _average(unshared, start).parameters
    else:
        table = np.full((len(study.stages), batch, len(parameters.labels)), np.nan)
        for row, stage, fit, at in zip(
            table, study.stages, unshared.fits, parameters.positions, strict=True
        ):
            row[:, at] = fit.coefficients[:, stage.free :] @ stage.contrast.basis.whiten
        extreme = np.nanmax(table, axis=0) if start == "max" else np.nanmin(table, axis=0)
        shared = extreme @ np.linalg.inv(parameters.whiten)
    parts = zip(study.stages, unshared.fits, parameters.links, strict=True)
    return [
        np.hstack([fit.coefficients[:, : stage.free], shared @ link]) for stage, fit, link in parts
    ], shared


def _average(unshared: Pass, start: str) -> Average:
    study = unshared.recursion.study
    parameters, batch = study.parameters, len(unshared.pseudo_outcome)
    shares = np.zeros((len(study.stages), batch, len(parameters.labels)))
    for k, at in enumerate(parameters.positions):
        shares[k][:, at] = 1 if start == "sa" else 1 / _stage_variances(unshared, k).clip(1e-300)
    shares /= shares.sum(axis=0)
    to_working = np.linalg.inv(parameters.whiten)
    mixing = [
        (stage.contrast.basis.whiten * share[:, None, at]) @ to_working[at]
        for stage, share, at in zip(study.stages, shares, parameters.positions, strict=True)
    ]
    return Average(unshared, tuple(mixing))


def _stage_variances(unshared: Pass, k: int) -> Array:
    """(B, c): the robust variances of one stage's regression on its own, as IVWA weighs them."""
    equations, fit = unshared.recursion.equations[k], unshared.fits[k]
    stage = equations.stage
    squares = (fit.response - fitted_values(stage, fit.coefficients, logistic=False)) ** 2
    squares *= 1 if equations.staying is None else equations.staying.weights
    bread = stage.contrast.basis.whiten.T @ fit.inverse[:, stage.free :]
    meat = cross(equations.weights * squares, stage.matrix, stage.matrix)
    return np.asarray(((bread @ meat) * bread).sum(axis=2))
