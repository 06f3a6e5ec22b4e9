"""The estimated value along one unknown, with every other held fixed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.diagram import Diagram
from dtrformula.errors import DTRError
from dtrformula.estimation.methods import DR, normalises
from dtrformula.estimation.objectives import Objective
from dtrformula.estimation.value_search import Searcher
from dtrformula.search.payoffs import Contributions, Payoffs, Refit
from dtrformula.search.program import CompiledClass, StageClass, compile_class
from dtrformula.search.space import Threshold

_GRID = 400


@dataclass(frozen=True)
class Steps:
    breaks: Array  # (cells - 1,) where some patient's arm changes
    heights: Array  # (cells,)

    def at(self, points: Array) -> Array:
        return np.asarray(self.heights[np.searchsorted(self.breaks, points)])


def _all_held_but(diagram: Diagram, values: Array, free: int) -> Diagram:
    """The class with one unknown left, which makes it a threshold whatever the rule's form."""
    tests = {}
    for at, test in diagram.tests.items():
        moving = np.array(test.unknowns, dtype=int) == free
        held = values[list(test.unknowns)][~moving] @ test.slopes[~moving]
        tests[at] = replace(
            test,
            unknowns=(0,) * int(moving.sum()),
            slopes=test.slopes[moving],
            offset=test.offset + held,
        )
    return replace(diagram, tests=tests)


@dataclass(frozen=True)
class Slices:
    """Cuts through the objective that the search maximised."""

    searcher: Searcher

    @cached_property
    def _objective(self) -> Objective:
        return Objective(self.searcher.valuation, self.searcher.own_path, 0)

    def is_traceable(self, unknown: int) -> bool:
        """A Python function does not say where its arms change."""
        return unknown not in self.searcher.unknowns.in_functions

    def _compile(self, values: Array, unknown: int) -> CompiledClass:
        unknowns, study, classes = self.searcher.unknowns, self.searcher.valuation.study, []
        for stage, diagram, own in zip(
            study.stages, unknowns.diagrams, unknowns.positions, strict=True
        ):
            if unknown in own:
                diagram = _all_held_but(diagram, values[own], own.tolist().index(unknown))
            else:
                diagram = diagram.fixed(values[own])
            patients = np.arange(study.size)[stage.patients]
            classes.append(StageClass(diagram, patients, np.zeros(1, dtype=int)))
        return compile_class(classes, self._objective.counted, np.array([[-np.inf, np.inf]]))

    @staticmethod
    def _breaks(compiled: CompiledClass) -> Array:
        group = compiled.groups[0]
        assert isinstance(group, Threshold)
        return group.starts[1:]

    def breaks(self, values: Array, unknown: int) -> Array:
        found = self._breaks(self._compile(values, unknown))
        if not found.size:
            name = self.searcher.unknowns.labels[unknown]
            raise DTRError(f"No patient's arm depends on {name!r}, so the value is flat along it.")
        return found

    def steps(self, values: Array, unknown: int) -> Steps:
        """The exact step function from one pass over the patients; for a function, a grid's."""
        if not self.is_traceable(unknown):
            lower, upper = self.searcher.unknowns.bounds[unknown]
            points = np.linspace(lower, upper, _GRID)
            return Steps((points[1:] + points[:-1]) / 2, self.along(values, unknown, points))
        from dtrformula.search.lines import Landscape  # brings in numba

        compiled, valuation = self._compile(values, unknown), self.searcher.valuation

        def trace(objective: Payoffs | Refit) -> Array:
            return Landscape(compiled, objective).line(compiled.program.lower, 0, np.ones(1)).values

        def total(table: Contributions) -> Array:
            payoffs, unit = table.payoffs(compiled)
            return np.asarray(trace(payoffs) * unit + table.follow.sum())

        if isinstance(valuation.method, DR) and len(valuation.study.stages) > 1:
            heights = valuation.problem.sign * trace(self._objective.refit())
        elif normalises(valuation.method):
            # Shifting the outcome moves the weighted sum by the sum of the weights.
            shift = float(np.abs(valuation.study.outcome).max()) or 1.0
            sums = total(self._objective.table())
            weights = (sums - total(self._objective.table(shift))) / shift
            least = np.abs(self._objective.shares[self._objective.counted]).min()
            heights = sums / np.where(np.abs(weights) > least / 2, weights, np.nan)
        else:
            heights = valuation.problem.sign * total(self._objective.table())
        return Steps(self._breaks(compiled), heights)

    def along(self, values: Array, unknown: int, points: Array) -> Array:
        if self.is_traceable(unknown):
            return self.steps(values, unknown).at(points)
        return np.array(
            [self.searcher.value_at(moved(values, unknown, point), 0) for point in points]
        )


def moved(values: Array, unknown: int, to: float) -> Array:
    return np.where(np.arange(values.shape[-1]) == unknown, to, values)
