"""Rules in plain words."""

from typing import Any

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.arms import Arms
from dtrformula.design.stage import Rule
from dtrformula.design.study import StageData
from dtrformula.formula.evaluator import mentions
from dtrformula.formula.parser import parse
from dtrformula.formula.rules import INEQUALITIES, rule_class, unwrap
from dtrformula.formula.syntax import TRUTHS, Node, simplify
from dtrformula.formula.vector import label
from dtrformula.results.rules import Member, Scores, StageRule, rounded

_TOLD = ("value", "centre", "scale", "knots")  # of what a call learnt, what a reader needs


def describe(rule: StageRule, stage: StageData) -> str:
    decision, short = rule.decision, rounded(rule, stage).rule
    if isinstance(short, Member):
        sentences = [_member(short, stage)]
    else:
        assert isinstance(rule.rule, Scores)
        sentences = [_threshold(rule.rule, stage) or _scores(short, decision.arms)]
    if decision.eligible is not None:
        sentences.insert(0, f"Only where {decision.eligible}.")
    for source, arms in decision.feasible.items():
        names = " or ".join(str(decision.arms.labels[decision.arms.position(arm)]) for arm in arms)
        sentences.append(
            f"But if {source}, give {names}."
            if len(arms) == 1
            else f"If {source}, only {names} may be given."
        )
    for name, value in decision.state.constants.items():
        if any(mentions(source, name) for source in (*rule.sources, decision.eligible)):
            sentences.append(f"{name} is {', '.join(map(label, np.atleast_1d(value).tolist()))}.")
    for key, found in rule.learnt.items():
        if told := [f"{name} {_numbers(found[name])}" for name in _TOLD if name in found]:
            sentences.append(f"{key.splitlines()[0]} has {' and '.join(told)}.")
    return " ".join(sentences)


def _numbers(values: Any) -> str:
    return ", ".join(f"{value:.10g}" for value in np.atleast_1d(values))


def number(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0").replace("inf", "Inf")


def _either(arms: Arms, test: str) -> str:
    return f"Give {arms.labels[1]} if {test}; otherwise give {arms.labels[0]}."


def _everyone(arms: Arms, second: bool) -> str:
    if arms.numeric and float(arms.labels[0]) > float(arms.labels[1]):
        return f"Give {arms.labels[second]} to everyone."
    return f"Treat {'all' if second else 'none'}: give {arms.labels[second]} to everyone."


def _sum(coefficients: Array, labels: tuple[str, ...]) -> str:
    terms = [
        number(value) if name == "Intercept" else f"{number(value)} * {name}"
        for value, name in zip(coefficients, labels, strict=True)
        if value
    ]
    return " + ".join(terms).replace("+ -", "- ") or "0"


def _scores(rule: Scores, arms: Arms) -> str:
    labels = rule.layout.labels
    if labels in ((), ("Intercept",)) and len(arms) == 2:
        return _everyone(arms, bool(rule.sign * rule.coefficients[1].sum() > 0))
    if len(arms) == 2:
        comparison = (">" if rule.sign > 0 else "<") + "=" * (rule.preference == (1, 0))
        return _either(arms, f"{_sum(rule.coefficients[1], labels)} {comparison} 0")
    scores = "; ".join(
        f"{arm}: {_sum(row, labels)}"
        for arm, row in zip(arms.labels, rule.coefficients, strict=True)
    )
    return f"Give the arm with the {'highest' if rule.sign > 0 else 'lowest'} score. {scores}."


def _threshold(rule: Scores, stage: StageData) -> str:
    """A score in one numeric variable, as the threshold that it amounts to."""
    labels = rule.layout.labels
    if (
        len(rule.coefficients) != 2
        or len(labels) != 2
        or labels[0] != "Intercept"
        or rule.layout.levels
    ):
        return ""
    intercept, slope = rule.sign * rule.coefficients[1]
    columns = stage.contrast.modifiers.raw() if stage.rule is None else stage.rule.tests[0].slopes
    if abs(slope) * np.ptp(columns[1]) <= rule.tolerance:
        return ""
    wanted = rule.choose(columns, None)
    for digits in range(4, 18):
        cut = float(f"{-intercept / slope:.{digits}g}")
        if np.array_equal(columns[1] > cut if slope > 0 else columns[1] < cut, wanted):
            return _either(
                stage.decision.arms, f"{labels[1]} {'>' if slope > 0 else '<'} {number(cut)}"
            )
    return ""


def _member(rule: Member, stage: StageData) -> str:
    arms = stage.decision.arms
    if isinstance(rule.source, Rule):
        name = getattr(rule.source.function, "__name__", "function")
        return f"Give the arm that {name}(data, [{', '.join(map(number, rule.values))}]) returns."
    assert stage.rule is not None
    slots = rule_class(rule.source).slots
    # A comparison with an infinite threshold has one result for everyone.
    settled = {
        stage.rule.steps[at].node.position: bool(np.nanmax(test.holds(rule.values)))
        for at, test in stage.rule.tests.items()
        if np.isinf(rule.values[list(test.unknowns)]).any()
    }

    def fill(node: Node) -> Node:
        if node.kind == "unknown":
            return Node("number", number(rule.values[slots[node.position]]))
        if node.applies(*INEQUALITIES) and node.position in settled:
            return TRUTHS[settled[node.position]]
        keywords = tuple((key, fill(value)) for key, value in node.keywords)
        return simplify(Node(node.kind, node.value, tuple(map(fill, node.arguments)), keywords))

    return _sentence(unwrap(fill(parse(rule.source))), arms)


def _is_condition(node: Node) -> bool:
    return node.applies("&", "|", "!", "xor", "%in%", "==", "!=", "is.na", *INEQUALITIES)


def _sentence(node: Node, arms: Arms) -> str:
    def arm(leaf: Node) -> str:
        if leaf.text in ("TRUE", "FALSE"):
            return str(arms.labels[leaf.text == "TRUE"])
        if _is_condition(leaf):
            return f"({arms.labels[1]} if {leaf.text}, else {arms.labels[0]})"
        if leaf.applies("ifelse") and len(leaf.arguments) == 3:
            test, yes, no = map(unwrap, leaf.arguments)
            return f"({arm(yes)} if {test.text}, else {arm(no)})"
        return leaf.value if leaf.kind == "text" else leaf.text

    if node.text in ("TRUE", "FALSE"):
        return _everyone(arms, node.text == "TRUE")
    if _is_condition(node):
        return _either(arms, node.text.replace("+ -", "- "))
    clauses = []
    while node.applies("ifelse") and len(node.arguments) == 3:
        test, yes, node = map(unwrap, node.arguments)
        clauses.append(f"give {arm(yes)} if {test.text}")
    if not clauses:
        constant = all(part.kind != "name" for part in node.walk())
        return (
            f"Give {arm(node)} to everyone."
            if constant
            else f"Give the arm that {node.text} gives."
        )
    return "G" + "; otherwise ".join([*clauses, f"give {arm(node)}."])[1:]
