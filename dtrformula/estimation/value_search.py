"""The regime of a class with the best estimated value, for each row of weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.diagram import check_allowed
from dtrformula.design.stage import Rule
from dtrformula.design.unknowns import Unknowns
from dtrformula.errors import DTRError, located
from dtrformula.estimation.equations import effects
from dtrformula.estimation.methods import DR, ALearning, normalises
from dtrformula.estimation.objectives import Objective
from dtrformula.estimation.recursion import Recursion
from dtrformula.estimation.value import Telescope, Valuation
from dtrformula.search.program import StageClass, compile_class
from dtrformula.search.report import Search

_MOST_RATIO_STEPS = 50
_GENERATIONS = 60


@dataclass(frozen=True)
class Searcher:
    valuation: Valuation
    unknowns: Unknowns
    seed: int
    repeated: bool = False

    def refit(self, weights: Array) -> Searcher:
        return replace(self, valuation=self.valuation.refit(weights), repeated=True)

    @cached_property
    def own_path(self) -> Telescope:
        valuation = self.valuation
        return valuation.telescope(
            [stage.arm for stage in valuation.study.stages], valuation.fixed_augmentation
        )

    @cached_property
    def _contrasts(self) -> list[list[Array]]:
        """Q-learning's and A-learning's contrasts of the first two arms: (B, r) at each stage."""
        valuation = self.valuation
        problem = replace(valuation.problem, logistic=False)
        solutions = [
            valuation.q_learning,
            Recursion.of(problem, ALearning(), valuation.nuisance).run(),
        ]
        return [
            [
                np.diff(effects(stage, fit.coefficients)[:2], axis=0)[0]
                for stage, fit in zip(problem.study.stages, solution.fits, strict=True)
            ]
            for solution in solutions
        ]

    def policies(self, values: Array) -> list[Array]:
        """For each stage (B, r), from the unknowns' values (B, unknowns)."""
        return [np.array(arms) for arms in zip(*map(self.unknowns.decide, values), strict=True)]

    def best_of_each(self) -> Array:
        """(B, unknowns)"""
        rows = range(len(self.valuation.nuisance.weights))
        return np.array([self.best(row)[0] for row in rows])

    def best(self, row: int = 0) -> tuple[Array, Search]:
        objective = Objective(self.valuation, self.own_path, row)
        if not self.unknowns.in_functions.size:
            return self._best_of_strings(objective, np.zeros(len(self.unknowns.labels)))
        from scipy.optimize import differential_evolution

        own, values = self.unknowns.in_functions, np.zeros(len(self.unknowns.labels))

        def loss(trial: Array) -> float:
            values[own] = trial
            value = self.value_at(self._best_of_strings(objective, values)[0], row)
            return float(np.nan_to_num(-self.valuation.problem.sign * value, nan=np.inf))

        found = differential_evolution(
            loss,
            self.unknowns.bounds[own].tolist(),
            strategy="rand1bin",
            maxiter=int(np.ceil(_GENERATIONS * self.valuation.method.effort)),
            tol=0,
            polish=False,
            seed=np.random.default_rng(self.seed),
        )
        values[own] = found.x
        return self._best_of_strings(objective, values)[0], Search(
            False, np.inf, evaluations=int(found.nfev)
        )

    def value_at(self, values: Array, row: int) -> float:
        return float(
            self.valuation.estimate(self.valuation.telescope(self.unknowns.decide(values)))[row]
        )

    def _classes(self, values: Array) -> list[StageClass]:
        """The stages' classes, with each Python function fixed at `values`."""
        study, classes = self.valuation.study, []
        for stage, diagram, own in zip(
            study.stages, self.unknowns.diagrams, self.unknowns.positions, strict=True
        ):
            if isinstance(diagram.source, Rule):
                with located(f"{stage.place}: regime"):
                    diagram = diagram.fixed(values[own])
                    if lacking := (diagram.leaves[0] < 0).sum():
                        raise DTRError(f"the function gave no arm for {lacking:,} patients.")
                    if stage.allowed is not None:
                        check_allowed(diagram.leaves[0], stage.allowed, diagram.arms)
            classes.append(StageClass(diagram, np.arange(study.size)[stage.patients], own))
        return classes

    def _best_of_strings(self, objective: Objective, given: Array) -> tuple[Array, Search]:
        valuation, unknowns, classes = self.valuation, self.unknowns, self._classes(given)
        if len(unknowns.labels) == unknowns.in_functions.size:
            return given.copy(), Search(True, 0.0)
        from dtrformula.search.optimiser import Optimiser  # brings in numba

        compiled = compile_class(classes, objective.counted, unknowns.bounds)

        def contrasts() -> list[Array]:
            stages = valuation.study.stages
            return [
                np.array(
                    [
                        objective.spread(stage, c[objective.row])
                        for stage, c in zip(stages, fitted, strict=True)
                    ]
                )
                for fitted in self._contrasts
            ]

        def complete(point: Array, search: Search) -> tuple[Array, Search]:
            values = compiled.values(point)
            values[unknowns.in_functions] = given[unknowns.in_functions]
            return values, search

        optimiser = Optimiser(
            compiled, valuation.method.effort, self.seed, self.repeated, contrasts
        )
        if isinstance(valuation.method, DR) and len(classes) > 1:
            return complete(*optimiser.refit(objective.refit(), objective.table()))
        if not normalises(valuation.method):
            return complete(*optimiser.table(objective.table()))
        # Dinkelbach's method: a ratio is at its best when no rule gains on the outcome less it.
        sign, outcome = valuation.problem.sign, valuation.study.outcome
        ratio, best = sign * ((sign * outcome).min() - np.ptp(outcome) - 1), None
        for _ in range(_MOST_RATIO_STEPS):
            values, search = complete(*optimiser.table(objective.table(ratio)))
            value = self.value_at(values, objective.row)
            if best is not None and not sign * (value - ratio) > 1e-12 * np.ptp(outcome):
                return best, replace(
                    search,
                    gap=0.0 if search.certified else float((sign * outcome).max() - sign * ratio),
                )
            ratio, best = value, values
            if np.isnan(value):
                break
        return values, replace(search, certified=False, gap=np.inf)
