"""Sandwich inference for the values of regimes, which are held fixed."""

from collections.abc import Iterable

import numpy as np

from dtrformula.arrays import Array
from dtrformula.estimation.methods import normalises
from dtrformula.estimation.nuisance import pick
from dtrformula.estimation.support import Support, effective_size
from dtrformula.estimation.value import Telescope, Valuation
from dtrformula.inference.sandwich import (
    Sandwich,
    Tape,
    covariance,
    inflation,
    mean_influence,
    q_gradient,
)
from dtrformula.inference.spread import Wald

FEW_FOLLOWERS = 30  # an effective size below which their own spread is not trusted


def value_influence(valuation: Valuation, path: Telescope, corrected: bool) -> Array:
    """(n,)"""
    weights = valuation.study.weights
    study, nuisance, augmentation = valuation.study, valuation.nuisance, path.augmentation
    estimate, normalised = valuation.estimate(path)[0], normalises(valuation.method)
    shares = weights / (weights @ path.final[0] if normalised else weights.sum())
    masses = path.final[0] if normalised else 1.0
    tape = Tape.of(nuisance, 1)
    tape.influence += shares * (path.contributions[0] - masses * estimate)
    tape.influence *= inflation(study, shares * masses) if corrected else 1
    sandwich = Sandwich(augmentation.solution, corrected) if augmentation.solution else None
    # Written backwards, a contribution is w_0 Q_1 + sum_k w_k (the next Q, or Y, less Q_k).
    following, later = study.outcome - (estimate if normalised else 0), np.zeros(study.size)
    for k in reversed(range(len(study.stages))):
        stage, arms = study.stages[k], np.atleast_2d(path.policy[k])[0]
        rows = stage.patients
        q = (
            np.zeros(stage.size)
            if augmentation.q is None
            else pick(augmentation.q[k][:, :1], arms)[0]
        )
        reach = shares[rows] * path.after[k][0]
        term = reach * (following[rows] - q)
        later[rows] += term
        following[rows] = q
        tape.through_staying(valuation.staying[k + 1], rows, term[None])
        given = stage.arm == np.arange(len(stage.decision.arms))[:, None]
        tape.through_propensity(k, later[None, rows], [(-np.eye(1), 1.0 * given)])
        if sandwich is not None:
            by = (shares[rows] * path.before[k][0] - reach)[None]
            coefficients = sandwich.solution.fits[k].coefficients[:1]
            tape.coefficients[k] = q_gradient(
                stage, coefficients, valuation.problem.logistic, arms, by
            )
            tape.influence[0, rows] += reach * sandwich.corrections[k] if corrected else 0
    if (entry := valuation.staying[0]) is not None:
        tape.through_staying(entry, slice(None), shares * entry.weights[:1] * following)
    if sandwich is not None:
        sandwich.pull(tape)
    return np.asarray(tape.finish()[0])


def observed_influence(valuation: Valuation, corrected: bool) -> Array:
    tape = Tape.of(valuation.nuisance, 1)
    staying = valuation.nuisance.staying(-1, to_outcome=True)
    mean_influence(tape, valuation.study.outcome, valuation.study.weights, staying, corrected)
    return np.asarray(tape.finish()[0])


def _noise(valuation: Valuation, path: Telescope) -> float:
    """The variance of the outcome about the last model of it that each patient has."""
    study, q = valuation.study, path.augmentation.q
    residuals, weights = study.outcome.copy(), study.weights * study.completed
    for stage, table in zip(study.stages, q or (), strict=False):
        residuals[stage.patients] = study.outcome[stage.patients] - pick(table[:, :1], stage.arm)[0]
    return float(
        np.average((residuals - np.average(residuals, weights=weights)) ** 2, weights=weights)
    )


def _shows_spread(support: Support) -> bool:
    """Whether the followers' own outcomes can say how uncertain their value is."""
    if support.dead_ends.size or support.effective_patients < FEW_FOLLOWERS:
        return False
    return bool(np.ptp(support.study.outcome[support.followers > 0]) > 0)


def value_spread(valuation: Valuation, paths: Iterable[Telescope], corrected: bool) -> Wald:
    """For the value of each path and, last, of observed care.

    Corrected, a value has one degree of freedom fewer than its effective number of followers.
    Where they cannot show their spread, its variance is also at least what that many patients'
    outcomes would give.
    """
    study, weights = valuation.study, valuation.study.weights
    influences, sizes, floors = [], [], []
    for path in paths:
        influences.append(value_influence(valuation, path, corrected))
        if corrected:
            support = Support.of(study, path)
            sizes.append(support.effective_size)
            patients = max(support.effective_patients, 1.0)
            floors.append(0.0 if _shows_spread(support) else _noise(valuation, path) / patients)
    joint = covariance(study, np.array([*influences, observed_influence(valuation, corrected)]))
    if not corrected:
        return Wald(joint, np.full(len(joint), np.inf))
    np.fill_diagonal(joint, np.maximum(joint.diagonal(), [*floors, 0]))
    sizes.append(effective_size(study, weights * study.completed))
    return Wald(joint, np.array(sizes) - 1)
