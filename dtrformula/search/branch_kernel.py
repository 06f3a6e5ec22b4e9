"""Branch and bound over boxes of unknowns.

A patient whose contribution is the same throughout a box is added once and leaves the list. Each
of the others is charged to the first test that the box leaves open for them, at the best entry
that they can reach on either side of it. Patients charged to one threshold, or to one hyperplane,
must then agree on it, so the bound is loose only for patients with several open tests.

Payoffs are whole numbers held as floats, so every sum is exact whatever the patients' order.
"""

from typing import NamedTuple

import numpy as np

from dtrformula.arrays import Array
from dtrformula.search.compiled import inner, kernel
from dtrformula.search.payoffs import Payoffs
from dtrformula.search.program import Program

MOST_GROUPS = 62  # a set of groups is held in the bits of one integer


class Workspace(NamedTuple):
    boxes: Array  # (depth, 2, coordinates), a stack
    lists: Array  # (depth, 2) where each box's patients lie in `pool`
    sums: Array  # (depth, 2) its settled total, and its parent's bound
    pool: Array
    first_cell: Array  # (groups,) where each threshold's cells begin in `profile`
    profile: Array  # changes in the bound from cell to cell
    gains: Array  # (planes + 1,) the change in the bound from a plane's negative side to the other
    slack: Array  # (groups,) how much of the bound's looseness each group is blamed for
    pending: Array  # (steps + 1,) flags for a walk
    box: Array  # (2, coordinates)
    candidate: Array
    best: Array  # the best point so far
    status: Array  # the best value, the stack's height, boxes opened, patients visited


@inner
def _walk(
    program: Program,
    payoffs: Payoffs,
    pending: Array,
    i: int,
    lower: Array,
    upper: Array,
    side: int,
    watch: int,
) -> tuple[float, float, int, int, float]:
    """The least and most that a patient can contribute in a box, with plane `side` held positive.

    Also gives the first open test, the set of groups with an open test, and the next
    breakpoint above the box of the threshold `watch`.
    """
    least, most, first, groups, breakpoint = np.inf, -np.inf, -1, 0, np.inf
    end, step, furthest = len(program.test), 0, 0
    pending[0] = True
    while step <= furthest:
        if pending[step]:
            pending[step] = False
            test = program.test[step] if step < end else -1
            if test < 0:
                value = payoffs.exits[i, program.no[step]] if step < end else payoffs.follow[i]
                if np.isnan(value):
                    pending[program.yes[step]] = True
                    furthest = max(furthest, program.yes[step])
                else:
                    least, most = min(least, value), max(most, value)
            else:
                group, column = program.group[test], program.first_slope[test]
                low = high = program.offsets[i, test]
                for j in range(program.first_slope[test + 1] - column):
                    slope, at = program.slopes[i, column + j], program.origin[group] + j
                    low += min(slope * lower[at], slope * upper[at])
                    high += max(slope * lower[at], slope * upper[at])
                if group == watch:
                    cut = -program.offsets[i, test] * program.slopes[i, column]
                    if cut > upper[program.origin[group]] and program.slopes[i, column] != 0:
                        breakpoint = min(breakpoint, cut)
                if side != 0 and abs(program.planes[i, test]) == abs(side):
                    low = high = 1.0 if program.planes[i, test] == side else -1.0
                if high > 0:
                    pending[program.yes[step]] = True
                    furthest = max(furthest, program.yes[step])
                if low <= 0:
                    pending[program.no[step]] = True
                    furthest = max(furthest, program.no[step])
                    if high > 0:
                        groups |= 1 << group
                        first = test if first < 0 else first
        step += 1
    return least, most, first, groups, breakpoint


@inner
def _charge(program: Program, payoffs: Payoffs, work: Workspace, i: int, test: int) -> float:
    """Add an unsettled patient to their test's profile; return their bound at its low end."""
    lower, upper, group = work.box[0], work.box[1], program.group[test]
    none, no_side = np.int64(-2), np.int64(0)
    if not program.discrete[group]:
        plane = np.int64(abs(program.planes[i, test]))
        below = _walk(program, payoffs, work.pending, i, lower, upper, -plane, none)[1]
        above = _walk(program, payoffs, work.pending, i, lower, upper, plane, none)[1]
        work.gains[plane] += above - below
        return below
    at = program.origin[group]
    start, stop = lower[at], upper[at]
    cell, previous, base = start, 0.0, 0.0
    while cell <= stop:
        lower[at] = upper[at] = cell
        _, most, _, _, cut = _walk(program, payoffs, work.pending, i, lower, upper, no_side, group)
        if cell == start:
            base = most
        else:
            work.profile[work.first_cell[group] + int(cell)] += most - previous
        previous, cell = most, cut + 0.5
    lower[at], upper[at] = start, stop
    return base


@inner
def _propose(program: Program, work: Workspace) -> float:
    """Put the most promising point in `candidate`; return what the thresholds add to the bound."""
    lower, upper, total = work.box[0], work.box[1], 0.0
    for group in range(len(program.discrete)):
        for at in range(program.origin[group], program.origin[group + 1]):
            if not program.discrete[group]:
                # Off-centre, so as not to land where the planes of whole-number covariates meet.
                share = 0.45 + 0.1 * ((at + 1) * 0.6180339887498949 % 1)
                work.candidate[at] = lower[at] + share * (upper[at] - lower[at])
                continue
            first, running, peak = work.first_cell[group], 0.0, 0.0
            work.candidate[at] = lower[at]
            for cell in range(int(lower[at]), int(upper[at]) + 1):
                running += work.profile[first + cell]
                work.profile[first + cell] = running
                if running > peak:
                    peak, work.candidate[at] = running, cell
            total += peak
    return total


@inner
def _trim(program: Program, work: Workspace, margin: float) -> None:
    """Cut off each threshold's end cells where they fall `margin` or more below its peak."""
    for group in range(len(program.discrete)):
        if program.discrete[group]:
            at, first = program.origin[group], work.first_cell[group]
            floor = work.profile[first + int(work.candidate[at])] - margin
            while work.profile[first + int(work.box[0, at])] <= floor:
                work.box[0, at] += 1
            while work.profile[first + int(work.box[1, at])] <= floor:
                work.box[1, at] -= 1


@inner
def _admits(program: Program, lower: Array, upper: Array) -> bool:
    for row in range(len(program.constraints)):
        high = 0.0
        for at in range(len(lower)):
            slope = program.constraints[row, at]
            high += max(slope * lower[at], slope * upper[at])
        if high <= 0:
            return False
    return True


@inner
def _push(
    work: Workspace,
    start: int,
    stop: int,
    settled: float,
    bound: float,
    at: int,
    low: float,
    high: float,
) -> None:
    top = int(work.status[1])
    for j in range(work.box.shape[1]):
        work.boxes[top, 0, j], work.boxes[top, 1, j] = work.box[0, j], work.box[1, j]
    work.boxes[top, 0, at], work.boxes[top, 1, at] = low, high
    work.lists[top, 0], work.lists[top, 1] = start, stop
    work.sums[top, 0], work.sums[top, 1] = settled, bound
    work.status[1] += 1


@inner
def _split(
    program: Program, work: Workspace, start: int, stop: int, settled: float, bound: float
) -> None:
    lower, upper = work.box[0], work.box[1]
    chosen, widest, top_score = -1, -1, 0.0
    for group in range(len(program.discrete)):
        discrete, extent = program.discrete[group], 0.0
        for at in range(program.origin[group], program.origin[group + 1]):
            width = upper[at] - lower[at]
            extent = max(extent, width)
            share = width / (program.upper[at] - program.lower[at] + discrete)
            # Without any slack, a box is open only because its candidate broke a constraint.
            score = (work.slack[group] + (not discrete)) * share**0.25
            if score > top_score:
                chosen, widest, top_score = group, at, score
        # Any real cell that meets so small a box also meets its neighbours.
        if not discrete and 0 < extent < program.resolution:
            return
    if chosen < 0:
        return
    low, high, first, last = (
        lower[widest],
        upper[widest],
        program.origin[chosen],
        program.origin[chosen + 1],
    )
    on_surface = program.discrete[chosen]
    for at in range(first, last):
        on_surface |= lower[at] == upper[at]
    if not on_surface:
        # A direction has no length, so the faces of the cube hold every one.
        for face in range(2 * first, 2 * last):
            end = 2.0 * (face % 2) - 1
            _push(work, start, stop, settled, bound, face // 2, end, end)
        return
    middle = np.floor((low + high) / 2) if program.discrete[chosen] else (low + high) / 2
    for turn in range(2):
        if (work.candidate[widest] <= middle) == (turn == 1):
            _push(work, start, stop, settled, bound, widest, low, middle)
        else:
            _push(
                work, start, stop, settled, bound, widest, middle + program.discrete[chosen], high
            )


@inner
def _open(program: Program, payoffs: Payoffs, work: Workspace, top: int) -> None:
    """Bound the box at `top`, try its candidate, and split it if it may still hold better."""
    lower, upper, pool = work.box[0], work.box[1], work.pool
    none, no_side = np.int64(-2), np.int64(0)
    for group in range(len(program.discrete)):
        work.slack[group], at = 0.0, program.origin[group]
        if program.discrete[group]:
            for cell in range(int(lower[at]), int(upper[at]) + 1):
                work.profile[work.first_cell[group] + cell] = 0.0
    start = stop = work.lists[top, 1]
    settled, bound = work.sums[top, 0], 0.0
    for position in range(work.lists[top, 0], start):
        i = np.int64(pool[position])
        least, most, test, groups, _ = _walk(
            program, payoffs, work.pending, i, lower, upper, no_side, none
        )
        if least == most:
            settled += most
            continue
        pool[stop] = i
        stop += 1
        bound += _charge(program, payoffs, work, i, test)
        if groups & (groups - 1) or not program.discrete[program.group[test]]:
            for group in range(len(program.discrete)):
                work.slack[group] += (groups >> group & 1) * (most - least)
    work.status[2] += 1
    work.status[3] += start - work.lists[top, 0] + 4
    for position in range(start, stop if len(work.gains) > 1 else start):
        for test in range(len(program.group)):
            plane = abs(program.planes[pool[position], test])
            bound += max(work.gains[plane], 0.0)
            work.gains[plane] = 0.0
    bound += settled + _propose(program, work)
    if bound > work.status[0] and _admits(program, work.candidate, work.candidate):
        value, point = settled, work.candidate
        for position in range(start, stop):
            i = np.int64(pool[position])
            value += _walk(program, payoffs, work.pending, i, point, point, no_side, none)[1]
        if value > work.status[0]:
            work.status[0] = value
            for at in range(len(point)):
                work.best[at] = point[at]
    if bound > work.status[0]:
        _trim(program, work, bound - work.status[0])
        _split(program, work, start, stop, settled, bound)


@kernel
def explore(program: Program, payoffs: Payoffs, work: Workspace, budget: float) -> None:
    """Open boxes until none is left, `budget` patients are visited, or `pool` must grow."""
    while work.status[1] > 0 and work.status[3] < budget:
        top = int(work.status[1]) - 1
        if 2 * work.lists[top, 1] - work.lists[top, 0] > len(work.pool):
            return
        work.status[1] = top
        for at in range(work.box.shape[1]):
            work.box[0, at], work.box[1, at] = work.boxes[top, 0, at], work.boxes[top, 1, at]
        if work.sums[top, 1] > work.status[0] and _admits(program, work.box[0], work.box[1]):
            _open(program, payoffs, work, top)
