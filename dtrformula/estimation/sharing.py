"""Solving the stacked equations where contrast parameters are shared across stages.

Given the shared parameters, one backward pass solves every treatment-free block exactly. What
is left is piecewise linear in them: linear once each patient's best arm is fixed.
"""

import numpy as np

from dtrformula.arrays import Array
from dtrformula.estimation.equations import StageFit
from dtrformula.estimation.moments import invert, times
from dtrformula.estimation.recursion import Pass, Recursion, carry

_TOLERANCE = 1e-11  # of a step, relative to the outcome's size
_MOST_STEPS = 60
_RESTARTS = 8
_MOST_ITERATIONS = 200


def _plain_inverse(recursion: Recursion) -> tuple[Array, Array]:
    """The inverse of Z'WX for the shared columns, and where it does not exist."""
    pairs = zip(recursion.equations, recursion.study.parameters.links, strict=True)
    moments = sum(link @ equations.profiled() @ link.T for equations, link in pairs)
    total = np.max([equations.total for equations in recursion.equations], axis=0)
    inverse, aliased = invert(np.asarray(moments), total / len(recursion.equations))
    return inverse, np.asarray(aliased.any(axis=1))


def _slope(recursion: Recursion, at: Pass, scale: float) -> Array:
    """(B, P, P): minus the derivative of the equations, with the best arms held fixed."""
    assert at.shared is not None
    arms, imbalance = at.arms(), at.imbalance
    shifted = [
        recursion.run(arms, at.shared + step).imbalance
        for step in scale * np.eye(at.shared.shape[1])
    ]
    return np.asarray((imbalance[:, :, None] - np.stack(shifted, axis=2)) / scale)


def _newton(
    recursion: Recursion, plain: Array, shared: Array, stable_only: bool
) -> tuple[Array, Array]:
    """The parameters reached from `shared`, and whether they are a root."""
    outcome = recursion.study.outcome
    spread = float(np.ptp(outcome)) or 1.0
    tolerance = _TOLERANCE * (spread + 1e-3 * np.abs(outcome).max())
    shared, found = shared.copy(), np.zeros(len(shared), dtype=bool)
    active, last = np.arange(len(shared)), np.full(len(shared), np.inf)
    gain, identity = np.zeros_like(plain), np.eye(shared.shape[1])
    damping = np.ones(len(shared))
    for turn in range(_MOST_STEPS):
        current = recursion.run(shared=shared[active])
        step = times(plain[active], current.imbalance)
        size = np.abs(step).max(axis=1)
        found[active] = size < tolerance
        going = ~found[active] & (size < 1e9 * spread)
        if not going.any():
            break
        # The slope changes only with the patients' best arms, so it is kept while it serves.
        if turn == 0 or np.any(size[going] > 0.05 * last[active[going]]):
            slope = plain[active] @ _slope(recursion, current, spread)
            determinant = np.linalg.det(slope)
            # A root that the damped iteration would flee is not the paper's: take its step instead.
            usable = (determinant if stable_only else np.abs(determinant)) > 1e-12
            gain[active] = np.linalg.inv(np.where(usable[:, None, None], slope, 2 * identity))
        damping[active] = np.where(
            size >= last[active], damping[active] / 2, np.minimum(2 * damping[active], 1)
        ).clip(0.1)
        shared[active] += (going * damping[active])[:, None] * times(gain[active], step)
        last[active] = size
        if not going.all():
            active, recursion = active[going], recursion.subset(np.flatnonzero(going))
    return shared, found


def solve_shared(recursion: Recursion, start: Array) -> tuple[Pass, Array, Array]:
    """The pass at the root; where the parameters are not identified; where no root was found."""
    plain, singular = _plain_inverse(recursion)
    shared, found = _newton(recursion, plain, start + np.zeros(plain.shape[:2]), stable_only=True)
    random, spread = np.random.default_rng(0), np.std(recursion.study.outcome)
    for attempt in range(_RESTARTS):
        rows = np.flatnonzero(~found & ~singular)
        if not rows.size:
            break
        restart = np.tile(
            attempt * spread * random.standard_normal(shared.shape[1]), (rows.size, 1)
        )
        stable_only = attempt < _RESTARTS // 2
        shared[rows], found[rows] = _newton(
            recursion.subset(rows), plain[rows], restart, stable_only
        )
    shared[~found] = 0
    return recursion.run(shared=shared), singular, ~found


def iteration_path(
    recursion: Recursion, coefficients: list[Array], shared: Array
) -> tuple[Array, bool]:
    """The paper's iteration from these stage coefficients, and whether it settled.

    Each turn builds every pseudo-outcome from the last turn's estimates and regresses once.
    """
    study, path = recursion.study, [shared]
    plain, links = _plain_inverse(recursion)[0], study.parameters.links
    for _ in range(_MOST_ITERATIONS):
        passed = study.outcome[None].copy()
        responses: list[Array] = []
        for stage, theta in reversed(list(zip(study.stages, coefficients, strict=True))):
            responses.insert(0, passed[:, stage.patients].copy())
            passed = carry(passed, stage, recursion.passed_back(stage, theta, responses[0], None))

        def regress(at: Array, responses: list[Array] = responses) -> tuple[StageFit, ...]:
            parts = zip(recursion.equations, responses, links, strict=True)
            return tuple(
                equations.solve(response, at @ link) for equations, response, link in parts
            )

        shared = shared + times(
            plain, Pass(recursion, regress(shared), passed, None, shared).imbalance
        )
        updated = [fit.coefficients for fit in regress(shared)]
        change = max(
            np.abs(new - old).max() for new, old in zip(updated, coefficients, strict=True)
        )
        coefficients = updated
        path.append(shared)
        if not 1e-9 * np.ptp(study.outcome) < change < 1e12 * np.ptp(study.outcome):
            return np.vstack(path), bool(change < np.ptp(study.outcome))
    return np.vstack(path), False
