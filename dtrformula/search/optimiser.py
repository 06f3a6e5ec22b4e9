"""The one search over a compiled class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dtrformula.arrays import Array
from dtrformula.search.branch import BranchAndBound
from dtrformula.search.branch_kernel import MOST_GROUPS
from dtrformula.search.lines import Landscape
from dtrformula.search.payoffs import Contributions, Refit
from dtrformula.search.program import CompiledClass
from dtrformula.search.report import Search
from dtrformula.search.starts import imitations, many_starts, random_point

_PROVABLE_FREEDOM = 3
_PROVABLE_DIMENSIONS, _REPEATED_DIMENSIONS = 8, 4
_VISITS = 20_000_000
_REPEATED_VISITS = 600_000
_VISITS_PER_PATIENT = 150
_PAIRS = 5e8  # cells of two thresholds that the DR search will visit


@dataclass(frozen=True)
class Optimiser:
    compiled: CompiledClass
    effort: float
    seed: int
    repeated: bool  # one of many searches, in folds or resamples, which need no proof
    # Fitted contrasts, each (K, n), whose rules are among the starts; computed only if needed.
    contrasts: Callable[[], Sequence[Array]]

    def table(self, table: Contributions) -> tuple[Array, Search]:
        """The best point for fixed contributions."""
        compiled, (payoffs, unit) = self.compiled, table.payoffs(self.compiled)
        landscape, tree = Landscape(compiled, payoffs), BranchAndBound(compiled.program, payoffs)
        dimensions = compiled.freedom + compiled.program.discrete.sum()
        visits = _REPEATED_VISITS if self.repeated else _VISITS
        budget = self.effort * max(visits, _VISITS_PER_PATIENT * len(table.follow))
        provable = _REPEATED_DIMENSIONS if self.repeated else _PROVABLE_DIMENSIONS
        if compiled.freedom > _PROVABLE_FREEDOM or dimensions > provable:
            budget /= 400
        if len(compiled.groups) <= MOST_GROUPS:
            tree.run(budget)
        if tree.bound > tree.value or not tree.boxes:
            random = np.random.default_rng(self.seed)
            starts = [tree.point] if np.isfinite(tree.value) else []
            for contrasts in self.contrasts() if compiled.freedom else ():
                pair = imitations(landscape, random_point(compiled, random), contrasts)
                starts.append(max(pair, key=landscape.value))
            point = many_starts(landscape, payoffs, starts, self.effort, random)
            tree.offer(point, landscape.value(point))
        point = landscape.climb(tree.point, rounds=1)
        ceiling = min(tree.bound, float(np.fmax.reduce(payoffs.exits, axis=1, initial=0).sum()))
        gap = max(ceiling - landscape.value(point), 0.0)
        return point, Search(gap == 0, float(gap * unit), tree.boxes, landscape.line_searches)

    def refit(self, objective: Refit, table: Contributions) -> tuple[Array, Search]:
        """The best point for the DR objective, which `table` approximates."""
        compiled, program = self.compiled, self.compiled.program
        landscape = Landscape(compiled, objective)
        cells = np.prod(program.upper - program.lower + 1)
        exact = (
            program.discrete.all() and len(compiled.groups) <= 2 and cells <= _PAIRS * self.effort
        )
        if exact:
            point = landscape.best_pair() if len(compiled.groups) == 2 else program.lower
            point = landscape.climb(point, rounds=1)
            return point, Search(True, 0.0, line_searches=landscape.line_searches)
        point, first = self.table(table)
        point = landscape.climb(point, raw=True)
        return point, Search(
            False, np.inf, first.boxes, first.line_searches + landscape.line_searches
        )
