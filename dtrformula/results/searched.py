"""Results of value search."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dtrformula.arrays import Array
from dtrformula.design.table import Selection
from dtrformula.errors import DTRError
from dtrformula.estimation.nuisance import Nuisance
from dtrformula.estimation.recursion import Pass, Policy
from dtrformula.estimation.value import Telescope, Valuation
from dtrformula.estimation.value_search import Searcher
from dtrformula.inference.coefficients import PassInference
from dtrformula.inference.resampling import Resampler, Resampling
from dtrformula.inference.rule_uncertainty import RuleUncertainty, bootstrap_search
from dtrformula.inference.spread import Draws, Spread
from dtrformula.inference.values import value_spread
from dtrformula.results.base import NotApplicable, Results
from dtrformula.results.estimates import Estimate
from dtrformula.results.patients import NewPatients
from dtrformula.results.rules import StageRule, searched_rule
from dtrformula.search.report import Search


@dataclass(frozen=True, eq=False, repr=False)
class SearchResults(Results):
    """`Results` of value search. The unknowns have intervals only after `bootstrap()`.

    Attributes
    ----------
    search : Search
        Whether the optimum is `certified`, the remaining `gap`, and the work done.
    """

    _searcher: Searcher
    _values: Array
    search: Search
    _resampled: RuleUncertainty | None = None

    @cached_property
    def _uncertainty(self) -> RuleUncertainty | None:
        if self._resampled is None and self._requested in ("bootstrap", "m-out-of-n"):
            return self.bootstrap()._resampled
        return self._resampled

    @property
    def cov_type(self) -> str:
        return "sandwich" if self._requested in ("auto", "sandwich") else "m-out-of-n"

    @property
    def resampling(self) -> Resampling | None:
        return self._uncertainty.resampling if self._uncertainty else None

    def _resample(self, resampler: Resampler, reps: int, m: int | str | None) -> SearchResults:
        found = bootstrap_search(self._searcher, self._values, resampler, reps, m)
        return replace(self, _requested="m-out-of-n", _resampled=found)

    @property
    def _labels(self) -> tuple[str, ...]:
        return self._searcher.unknowns.labels

    @property
    def _estimates(self) -> Array:
        return self._values

    @property
    def _spread(self) -> Spread | None:
        return self._uncertainty.unknowns if self._uncertainty else None

    def _limits(self, alpha: float) -> Array:
        found = self._uncertainty
        if found is None:
            return super()._limits(alpha)
        return np.reshape([own.limits(alpha) for own in found.shortfalls], (-1, 2)).T

    @property
    def pvalues(self) -> pd.Series[float]:
        found = self._uncertainty
        return (
            self._series([own.pvalue() for own in found.shortfalls]) if found else super().pvalues
        )

    @cached_property
    def _path(self) -> Telescope:
        return self._valuation().telescope(self._searcher.unknowns.decide(self._values))

    def _value_spread(self) -> Spread:
        if self._uncertainty is not None:
            return Draws(self._uncertainty.full_size[0][:, -1:] - self.value.estimate)
        return value_spread(self._valuation(), [self._path], self._requested == "auto").through(
            np.eye(1, 2)
        )

    @cached_property
    def value(self) -> Estimate:
        return Estimate(float(self._valuation().estimate(self._path)[0]), self._value_spread)

    def _rule(self, k: int, values: Array) -> StageRule:
        return searched_rule(self._study.stages[k], values[self._searcher.unknowns.positions[k]])

    @cached_property
    def _rules(self) -> tuple[StageRule, ...]:
        return tuple(self._rule(k, self._values) for k in range(len(self._study.stages)))

    def agreement(
        self, data: Any = None, stage: int | str | None = None
    ) -> pd.Series[Any] | pd.DataFrame:
        """For each patient, the share of resamples whose rule agrees with their recommendation.

        It needs `bootstrap()`. Without `data`, it concerns the fitted patients.
        """
        found, study, unknowns = self._uncertainty, self._study, self._searcher.unknowns
        if found is None:
            raise DTRError("agreement needs resamples. Call results.bootstrap().agreement().")

        rules = found.full_size[0][:, :-1]

        def share(k: int, selection: Selection | None) -> Array:
            def arms(values: Array) -> Array:
                if selection is None:
                    return unknowns.diagrams[k].decide(values[unknowns.positions[k]])
                return self._rule(k, values).recommend(selection)

            _, first, counts = np.unique(
                rules[:, unknowns.positions[k]], axis=0, return_index=True, return_counts=True
            )
            own = arms(self._values)
            agreeing = sum(
                count * (arms(values) == own)
                for values, count in zip(rules[first], counts, strict=True)
            )
            return np.where(own < 0, np.nan, agreeing / len(rules))

        if data is not None:
            return NewPatients.of(data, study.schedule, stage is not None).by_stage(
                [s.decision for s in study.stages], stage, share
            )
        shares = np.full((study.size, len(study.stages)), np.nan)
        for k, own in enumerate(study.stages):
            shares[own.patients, k] = share(k, None)
        table = pd.DataFrame(shares, study.patients, [own.decision.name for own in study.stages])
        return table if stage is None else table.iloc[:, self._index(stage)]

    @property
    def design(self) -> None:
        raise NotApplicable("design is for fits with shared parameters. See stage(k).exog.")

    def _valuation(self) -> Valuation:
        return self._searcher.valuation

    def _nuisance(self) -> Nuisance:
        return self._valuation().nuisance

    def _solution(self) -> Pass:
        if self._valuation().learns_q:
            raise DTRError(
                "With a q_learner there are no Q-model coefficients, and no intervals for "
                "contrasts."
            )
        return self._path.augmentation.solution or self._valuation().q_learning

    def _policies(self) -> dict[str, Policy]:
        return {"fitted": self._path.policy}

    def _learn(self, weights: Array) -> tuple[list[Array], Array]:
        searcher = self._searcher.refit(weights)
        return searcher.policies(searcher.best_of_each()), searcher.valuation.failed

    def _stage_spread(self, k: int) -> Spread:
        return PassInference(self._solution(), self._requested != "sandwich").stage(k)

    def _contrast_spread(self, k: int) -> Spread:
        stage = self._study.stages[k]
        return self._stage_spread(k).through(np.eye(len(stage.matrix))[stage.free :])
