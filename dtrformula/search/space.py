"""Working coordinates for the unknowns, which do not depend on the covariates' units.

Unknowns that meet in a comparison form a group. A lone unknown is a threshold, and its coordinate
counts the cells between the patients' breakpoints. A larger group is a direction, in coordinates
that make the patients' inequalities orthonormal.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.conditioning import orthonormalise

_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Rewritten:
    """A group's inequalities, one for each patient and test, in working coordinates."""

    slopes: Array  # (coordinates, inequalities)
    offset: Array
    planes: Array  # equal for equal inequalities and negated for opposite ones; 0 for thresholds


@dataclass(frozen=True)
class Threshold:
    unknowns: Array  # (1,)
    starts: Array  # (cells,) where each cell begins, within the bounds
    ends: Array
    lowest: int
    highest: int
    may_be_infinite: bool

    size = 1

    def values(self, point: Array) -> Array:
        start, end = self.starts[int(point[0])], self.ends[int(point[0])]
        if self.may_be_infinite and (np.isinf(start) or np.isinf(end)):
            return np.array([start if np.isinf(start) else end])
        return np.array([_inside(start, end)])


@dataclass(frozen=True)
class Direction:
    unknowns: Array
    whiten: Array  # (coordinates, unknowns), and a last column for the scale if there is one
    loadings: Array
    constraints: Array  # (constraints, coordinates): each must be positive
    interior: Array  # a point that meets them
    resolution: float  # cells narrower than this are artefacts of rounding

    @property
    def size(self) -> int:
        return len(self.whiten)

    @property
    def scaled(self) -> bool:
        return bool(self.whiten.shape[1] > len(self.unknowns))

    def values(self, point: Array) -> Array:
        raw = point @ self.whiten
        return np.asarray(raw[:-1] / raw[-1] if self.scaled else raw / np.hypot.reduce(np.abs(raw)))


Group = Threshold | Direction


def _inside(start: float, end: float) -> float:
    if np.isinf(start):
        return 1.0 if np.isinf(end) else end - (abs(end) or 1)
    return start + (abs(start) or 1) if np.isinf(end) else start / 2 + end / 2


def threshold(
    unknowns: Array, slopes: Array, offset: Array, strict: Array, bounds: Array, plain: bool
) -> tuple[Threshold, Rewritten]:
    """`plain` says that no patient multiplies the unknown by zero, so it may be infinite."""
    sign = np.sign(slopes[0])
    distinct, rank = np.unique(-offset / slopes[0], return_inverse=True)
    # Breakpoints a few roundings apart are tied: no printable threshold separates them.
    apart = np.diff(distinct) > 8 * _EPSILON * np.abs(distinct[1:])
    first = np.append(True, apart)[: len(distinct)]
    last = np.append(apart, True)[: len(distinct)]
    rank = (np.cumsum(first) - 1)[rank]
    lower, upper = bounds[0]
    # A bound that equals a breakpoint admits the cell that the comparison gives that point to.
    goes_below = (sign > 0) == strict
    lowest = np.searchsorted(distinct[first], lower, "left" if goes_below.all() else "right")
    highest = np.searchsorted(distinct[last], upper, "left" if goes_below.any() else "right")
    starts = np.clip(np.append(-np.inf, distinct[last]), lower, upper)
    ends = np.clip(np.append(distinct[first], np.inf), lower, upper)
    group = Threshold(unknowns, starts, ends, int(lowest), int(max(lowest, highest)), plain)
    return group, Rewritten(sign[None], -sign * (rank + 0.5), np.zeros(len(rank), dtype=np.int64))


def direction(
    unknowns: Array, slopes: Array, offset: Array, bounds: Array
) -> tuple[Direction, Rewritten]:
    # Constant columns go first, so that shifting a covariate leaves the coordinates as they are.
    order = (
        np.argsort(np.ptp(np.abs(slopes), axis=1) > 0, kind="stable")
        if offset.size
        else slice(None)
    )
    unknowns, raw, bounds = unknowns[order], slopes[order], bounds[order]
    constraints = np.empty((0, len(raw)))
    if offset.any() or np.isfinite(bounds).any():
        raw = np.vstack([raw, offset])
        axes = np.eye(len(raw))
        rows = [axes[-1]]
        for axis, (lower, upper) in zip(axes, bounds, strict=False):
            rows += [axis - lower * axes[-1]] if np.isfinite(lower) else []
            rows += [upper * axes[-1] - axis] if np.isfinite(upper) else []
        constraints = np.array(rows)
    basis = orthonormalise(raw)
    magnitudes = np.hypot.reduce(np.abs(basis.loadings), axis=1, initial=0.0)
    needed = np.asarray(constraints.any(axis=0) | (basis.kept.size == 0))
    if needed[basis.aliased].any():
        filler = np.diag(np.where(magnitudes > 0, magnitudes, 1) * np.sqrt(len(offset) + 1))
        basis = orthonormalise(np.hstack([raw, filler[:, needed]]))
    leading = raw[(raw != 0).argmax(axis=0), np.arange(raw.shape[1])]
    distinct, plane = np.unique(raw / leading, axis=1, return_inverse=True)
    plane, sign = plane.ravel(), np.sign(leading)
    working = (basis.whiten @ distinct)[:, plane] * leading
    constraints = constraints @ basis.whiten.T
    constraints /= np.linalg.norm(constraints, axis=1, keepdims=True)
    rounding = _EPSILON * (np.abs(basis.whiten) @ magnitudes).max()
    resolution = float(np.clip(1e3 * rounding, 1e-9, 1e-4))
    interior = np.append([_inside(*pair) for pair in bounds], 1)[: len(raw)] @ basis.loadings
    interior /= np.linalg.norm(interior) or 1
    group = Direction(unknowns, basis.whiten, basis.loadings, constraints, interior, resolution)
    return group, Rewritten(working, 0 * sign, (sign * (plane + 1)).astype(np.int64))
