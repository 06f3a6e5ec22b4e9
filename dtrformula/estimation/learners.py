"""scikit-learn estimators in place of the linear models, always cross-fitted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.study import Design, StageData, Study
from dtrformula.errors import DTRError
from dtrformula.estimation.folds import assign_folds, patient_ranks

PROPENSITY_FLOOR = 0.01


def uses_learners(study: Study) -> bool:
    declared = [stage.declared for stage in study.stages]
    return any(s.q_learner is not None or s.propensity_learner is not None for s in declared)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, AttributeError) as error:
        raise DTRError(f"{place}: {error}") from error


def _columns(design: Design) -> Array:
    return np.asarray(design.raw()[[bool(column.parts) for column in design.layout.columns]])


@dataclass(frozen=True)
class Learners:
    fold: Array  # (n,)
    ranks: Array  # (n,) the order in which learners see the patients
    seed: int

    @classmethod
    def of(cls, study: Study, seed: int) -> "Learners | None":
        if not uses_learners(study):
            return None
        # Folds of their own, so that each validation fold spreads over all of them.
        return cls(assign_folds(study, seed + 1), patient_ranks(study), seed)

    def training(self, weights: Array) -> Array:
        """(B * folds, n): each row of weights with each fold left out."""
        kept = self.fold != np.arange(self.fold.max() + 1)[:, None]
        return np.asarray((weights[:, None] * kept).reshape(-1, len(self.fold)))

    def held_out(self, values: Array, fold: Array) -> Array:
        """(m, B * folds, r) to (m, B, r): each patient's entry from the fit that left them out."""
        by_fold = values.reshape(len(values), -1, self.fold.max() + 1, len(fold))
        return np.asarray(by_fold[:, :, fold, np.arange(len(fold))])

    def _fit(
        self, learner: Any, features: Array, target: Array, weights: Array, ranks: Array
    ) -> Any:
        from sklearn.base import clone
        from sklearn.pipeline import Pipeline
        from sklearn.utils.validation import has_fit_parameter

        model = clone(learner)
        unseeded = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        model.set_params(**dict.fromkeys(unseeded, self.seed % 2**32))
        rows = np.flatnonzero(weights > 0)
        rows, options = rows[np.argsort(ranks[rows])], {}
        if not rows.size or not len(features):
            raise DTRError("a learner needs at least one column, and patients in every fold.")
        if np.ptp(weights[rows]) > 0:
            prefix, final = (
                (f"{model.steps[-1][0]}__", model[-1])
                if isinstance(model, Pipeline)
                else ("", model)
            )
            if not has_fit_parameter(final, "sample_weight"):
                raise DTRError(
                    f"{type(final).__name__} takes no sample_weight, which weights, dropout and "
                    "the bootstrap need. Choose a learner that does."
                )
            options[f"{prefix}sample_weight"] = weights[rows]
        return model.fit(features[:, rows].T, target[rows], **options)

    def propensity(self, stage: StageData, weights: Array) -> Array:
        """(m, B, r) for the patients who have a choice, kept above `PROPENSITY_FLOOR`."""
        model, learner = stage.propensity, stage.declared.propensity_learner
        assert model is not None
        if not hasattr(learner, "predict_proba"):
            raise DTRError(
                f"{stage.place}: propensity_learner must be a classifier with predict_proba."
            )
        features, arm = _columns(model.design), stage.arm[stage.has_choice]
        training = self.training(weights)[:, model.patients]
        chances = np.zeros((len(stage.decision.arms), *training.shape))
        for row, row_weights in enumerate(training):
            with _blaming(f"{stage.place}: propensity_learner"):
                fitted = self._fit(learner, features, arm, row_weights, self.ranks[model.patients])
                chances[fitted.classes_, row] = fitted.predict_proba(features.T).T
        chances = np.maximum(self.held_out(chances, self.fold[model.patients]), PROPENSITY_FLOOR)
        if model.allowed is not None:
            chances *= model.allowed[:, None]
        return np.asarray(chances / chances.sum(axis=0))

    def q_values(self, stage: StageData, response: Array, weights: Array) -> Array:
        """(m, rows of weights, r), from a fit on each row."""
        from sklearn.base import is_classifier

        learner, arms = stage.declared.q_learner, range(len(stage.decision.arms))
        free = _columns(stage.treatment_free)
        features = [np.vstack([free, stage.contrast.raw(np.full(stage.size, arm))]) for arm in arms]
        observed = np.vstack([free, stage.contrast.raw(stage.arm)])
        classifies = is_classifier(learner)
        values = np.empty((len(arms), *weights.shape))
        for row, (target, row_weights) in enumerate(zip(response, weights, strict=True)):
            with _blaming(f"{stage.place}: q_learner"):
                if classifies and not np.isin(target[row_weights > 0], (0, 1)).all():
                    raise DTRError(
                        "a classifier needs a 0/1 response, which this stage lacks. Use a "
                        "regressor."
                    )
                fitted = self._fit(
                    learner, observed, target, row_weights, self.ranks[stage.patients]
                )
                for arm, at_arm in enumerate(features):
                    values[arm, row] = (
                        fitted.predict_proba(at_arm.T) @ fitted.classes_
                        if classifies
                        else fitted.predict(at_arm.T)
                    )
        return values
