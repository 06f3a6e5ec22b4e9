"""The value of a learnt regime among patients who took no part in choosing it.

In K-fold validation each fold helps to choose the rules that judge the others. Where treatment
has little effect those errors add up, and intervals are too short. So each fold is judged here
by a rule learnt on earlier folds alone, which makes the errors a martingale (sequential
validation). The folds are run in both orders, so that every patient is judged. The estimate is
the mean of the two, and its variance at most the mean of theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dtrformula.arrays import Array
from dtrformula.errors import DTRError
from dtrformula.estimation.catalogue import uniform_regimes
from dtrformula.estimation.folds import assign_folds
from dtrformula.estimation.methods import AIPWE, DR
from dtrformula.estimation.value import Valuation, effective_size
from dtrformula.inference.spread import Wald
from dtrformula.inference.values import value_spread

# From (B, n) training weights to each stage's (B, r) arms, and (B,) flags for a partial fit.
Learner = Callable[[Array], tuple[list[Array], Array]]

_TRAINING_CELLS = 2**20


@dataclass(frozen=True)
class Validation:
    estimates: Array  # of the learnt regime, the best uniform regime, and observed care
    spread: Wald
    uniform: str
    folds: int
    partial_fits: int
    effective_size: float


def validate(valuation: Valuation, learn: Learner, seed: int) -> Validation:
    study, sign = valuation.study, valuation.problem.sign
    fold = assign_folds(study, seed)
    folds = int(fold.max()) + 1
    valuation, quick = replace(valuation, method=DR()), replace(valuation, method=AIPWE())
    # Chosen on all patients, so it is flattered, and the gain over it errs on the low side.
    uniform = max(
        uniform_regimes(study),
        key=lambda found: sign * quick.estimate(quick.telescope(found.arms))[0],
    )
    uniform_path = valuation.telescope(uniform.arms)
    estimates, spreads, sizes, partial_fits = [], [], [], 0
    step = max(1, _TRAINING_CELLS // study.size)
    for order in (fold, folds - 1 - fold):
        policy = [stage.arm.copy() for stage in study.stages]
        for first in range(1, folds, step):
            judged = np.arange(first, min(first + step, folds))
            learnt, partial = learn(study.weights * (order < judged[:, None]))
            partial_fits += int(partial.sum())
            for stage, arms, found in zip(study.stages, policy, learnt, strict=True):
                for index, row in zip(judged, found, strict=True):
                    # The first fold is not judged, but the Q-models need an arm for it too.
                    own = np.maximum(order[stage.patients], 1) == index
                    arms[own] = row[own]
        weights, paths = study.weights * (order > 0), [valuation.telescope(policy), uniform_path]
        if not weights @ study.completed > 0:
            raise DTRError("too few patients have an outcome to validate the regime.")
        values = [valuation.estimate(path, weights[None]) for path in paths]
        estimates.append(np.concatenate([*values, valuation.observed_care(weights[None])]))
        spreads.append(value_spread(valuation, paths, weights, corrected=True))
        sizes.append(effective_size(study, weights * paths[0].final[0]))
    spread = Wald(
        np.mean([s.covariance for s in spreads], axis=0),
        np.mean([s.freedom for s in spreads], axis=0),
    )
    return Validation(
        np.mean(estimates, axis=0), spread, uniform.name, folds, partial_fits, float(np.mean(sizes))
    )
