"""Running the branch and bound within a budget."""

import numpy as np

from dtrformula.arrays import Array
from dtrformula.search.branch_kernel import Workspace, explore
from dtrformula.search.payoffs import Payoffs
from dtrformula.search.program import Program

_HALVINGS = 40  # no side of a box is split more often
_VISITS_PER_CALL = 2e6  # so that Ctrl-C is heard


class BranchAndBound:
    def __init__(self, program: Program, payoffs: Payoffs) -> None:
        self.program, self.payoffs = program, payoffs
        size, width = len(payoffs.exits), len(program.lower)
        depth = (_HALVINGS + 2) * width + 2
        cells = np.where(program.discrete, program.upper[program.origin[:-1]] + 1, 0).astype(int)
        self.work = Workspace(
            boxes=np.empty((depth, 2, width)),
            lists=np.empty((depth, 2), dtype=np.int64),
            sums=np.empty((depth, 2)),
            pool=np.resize(np.arange(size, dtype=np.int64), 8 * size),
            first_cell=np.cumsum(cells) - cells,
            profile=np.zeros(cells.sum()),
            gains=np.zeros(np.abs(program.planes).max(initial=0) + 1),
            slack=np.zeros(len(cells)),
            pending=np.zeros(len(program.test) + 1, dtype=bool),
            charges=np.empty((size, 3)),
            box=np.empty((2, width)),
            candidate=np.empty(width),
            best=np.full(width, np.nan),
            status=np.array([-np.inf, 1, 0, 0]),
        )
        self.work.boxes[0] = program.lower, program.upper
        self.work.lists[0], self.work.sums[0] = (0, size), (0, np.inf)

    def offer(self, point: Array, value: float) -> None:
        if value > self.value:
            self.work.best[:], self.work.status[0] = point, value

    def run(self, budget: float) -> None:
        while self.work.status[1] > 0 and self.visits < budget:
            pause = min(budget, self.visits + _VISITS_PER_CALL)
            explore(self.program, self.payoffs, self.work, float(pause))
            if self.work.status[1] > 0 and self.visits < pause:
                self.work = self.work._replace(pool=np.tile(self.work.pool, 2))

    @property
    def point(self) -> Array:
        return self.work.best.copy()

    @property
    def value(self) -> float:
        return float(self.work.status[0])

    @property
    def bound(self) -> float:
        """No rule of the class is better than this."""
        return float(self.work.sums[: int(self.work.status[1]), 1].max(initial=self.value))

    @property
    def boxes(self) -> int:
        return int(self.work.status[2])

    @property
    def visits(self) -> int:
        return int(self.work.status[3])
