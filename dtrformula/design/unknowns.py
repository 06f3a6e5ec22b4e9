"""The unknowns of a regime class, numbered across the stages."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtrformula import limits
from dtrformula.arrays import Array
from dtrformula.design.diagram import Diagram
from dtrformula.design.stage import Rule, interval
from dtrformula.design.study import StageData, Study
from dtrformula.errors import DTRError, listing, suggestion


@dataclass(frozen=True)
class Unknowns:
    labels: tuple[str, ...]
    diagrams: tuple[Diagram, ...]
    positions: tuple[Array, ...]  # for each stage, where its own unknowns are in `labels`
    bounds: Array  # (unknowns, 2)
    in_functions: Array  # the positions of those that a Python function takes

    def decide(self, values: Array) -> list[Array]:
        pairs = zip(self.diagrams, self.positions, strict=True)
        return [diagram.decide(values[own]) for diagram, own in pairs]


def _diagram(stage: StageData) -> Diagram:
    if stage.rule is None:
        raise DTRError(
            f"{stage.place}: value search needs a regime at every stage. Declare a class, such "
            'as regime="X < ?", or a fixed arm, such as '
            f'regime="{stage.decision.arms.labels[0]!r}".'
        )
    return stage.rule


def number_unknowns(study: Study, bounds: Mapping[str, Any] | None) -> Unknowns:
    diagrams = tuple(map(_diagram, study.stages))
    names = [
        [stage.decision.name + name if name[:1] in ".:" else name for name in diagram.unknowns]
        for stage, diagram in zip(study.stages, diagrams, strict=True)
    ]
    uses = Counter(name for own in names for name in own)
    limits.enforce(len(uses), limits.UNKNOWNS, "unknowns", "Use a smaller class of rules.")
    labels = tuple(sorted(uses, key=lambda name: uses[name] == 1))
    positions = tuple(np.array([labels.index(name) for name in own], dtype=int) for own in names)
    box = np.tile([-np.inf, np.inf], (len(labels), 1))
    in_functions: set[int] = set()
    in_strings: set[int] = set()
    scale_free: set[int] = set()
    for diagram, own in zip(diagrams, positions, strict=True):
        if isinstance(diagram.source, Rule):
            in_functions.update(own.tolist())
            for position, pair in zip(own, diagram.source.pairs, strict=True):
                _narrow(box, position, labels[position], pair)
        else:
            in_strings.update(own.tolist())
            scale_free.update(own.tolist() if diagram.layout else [])
    if both := in_functions & in_strings:
        raise DTRError(f"{listing(labels[i] for i in both)} cannot be in a string and a dtr.Rule.")
    for name, pair in (bounds or {}).items():
        if name not in labels:
            raise DTRError(
                f"bounds names {name!r}, but the unknowns are {listing(labels, 10)}."
                + suggestion(str(name), labels)
            )
        if labels.index(name) in scale_free:
            raise DTRError(
                f"bounds cannot hold {name!r}: a linear rule's coefficients have no scale. "
                "Write the rule as a comparison, such as 'X1 + ?b * X2 < ?c'."
            )
        _narrow(box, labels.index(name), name, pair)
    return Unknowns(labels, diagrams, positions, box, np.array(sorted(in_functions), dtype=int))


def _narrow(box: Array, position: int, name: str, pair: Any) -> None:
    lower, upper = interval(name, pair)
    box[position] = interval(name, (max(lower, box[position, 0]), min(upper, box[position, 1])))
