"""Known chances of treatment."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.arms import Arms
from dtrformula.design.reading import Reader
from dtrformula.errors import DTRError, listing
from dtrformula.formula.parser import parse

_SUM_TOLERANCE = 1e-6


def is_formula(propensity: object) -> bool:
    return isinstance(propensity, str) and parse(propensity).applies("~")


def known_chances(declared: Any, reader: Reader, arms: Arms, allowed: Array) -> Array:
    """(m, r), for patients who have a choice, scaled to sum to one over their feasible arms."""
    if isinstance(declared, Mapping):
        given = {arms.position(arm): _chance(value, reader) for arm, value in declared.items()}
    else:
        given = {1: _chance(declared, reader)}
        if len(arms) > 2 or np.any(given[1] != 0.5):
            form = {arm: f"1/{len(arms)}" for arm in arms.labels}
            shown = form if len(arms) > 2 else {arms.labels[1]: declared}
            arms.require_order("a single probability", f"propensity={shown!r}")
    chances = np.zeros(allowed.shape)
    for position, values in given.items():
        chances[position] = values
    absent = [position for position in range(len(arms)) if position not in given]
    if len(absent) > 1:
        raise DTRError(f"no probability is given for {listing(arms.labels[a] for a in absent)}.")
    chances[absent] = 1 - chances.sum(axis=0)
    feasible_total = (chances * allowed).sum(axis=0)
    excess = np.minimum(np.abs(chances.sum(axis=0) - 1), np.abs(feasible_total - 1))
    if np.any(excess > _SUM_TOLERANCE):
        raise DTRError(
            f"the probabilities sum to {feasible_total[excess > _SUM_TOLERANCE][0]:.7g}, not 1. "
            'Exact fractions can be written as text, such as "1/3".'
        )
    if (never := (chances <= 1e-12) & allowed).any():
        closed = listing(arms.labels[a] for a in np.flatnonzero(never.any(axis=1)))
        raise DTRError(
            f"the feasible arm {closed} has probability zero for {never.any(axis=0).sum():,} "
            "patients. Declare with feasible= that it is not open to them, or correct the "
            "probabilities."
        )
    return np.asarray(chances * allowed / feasible_total)


def _chance(value: Any, reader: Reader) -> Array:
    if isinstance(value, str):
        node = parse(value)
        reader.timeline.check([node])
        deciding = replace(reader, evaluate=replace(reader.evaluate, deciding=True))
        values = deciding.variable(node).numbers()
    elif isinstance(value, Real):
        values = np.full(len(reader.patients), float(value))
    else:
        raise DTRError(f"a probability must be a number or an expression; found {value!r}.")
    wrong = (values < 0) | (values > 1) | (np.isnan(values) & (not isinstance(value, str)))
    if values.ndim > 1 or wrong.any():
        raise DTRError(
            f"{value!r} gives {listing(np.unique(values[wrong]).tolist())}, but a probability lies "
            "between 0 and 1. To fit a model, start the formula with '~'."
        )
    return values
