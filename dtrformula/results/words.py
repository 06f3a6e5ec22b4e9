"""Rules in plain words."""

import numpy as np

from dtrformula.arrays import Array
from dtrformula.design.arms import Arms
from dtrformula.design.stage import Rule
from dtrformula.design.study import StageData
from dtrformula.formula.parser import parse
from dtrformula.formula.rules import INEQUALITIES, rule_class, unwrap
from dtrformula.formula.syntax import Node
from dtrformula.results.rules import Member, Scores, StageRule, rounded

_TRUTHS = {True: Node("constant", "TRUE"), False: Node("constant", "FALSE")}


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
    return " ".join(sentences)


def number(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0").replace("inf", "Inf")


def _either(arms: Arms, test: str) -> str:
    return f"Give {arms.labels[1]} if {test}; otherwise give {arms.labels[0]}."


def _everyone(arms: Arms, second: bool) -> str:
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
        return _either(
            arms, f"{_sum(rule.coefficients[1], labels)} {'>' if rule.sign > 0 else '<'} 0"
        )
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
            return _TRUTHS[settled[node.position]]
        keywords = tuple((key, fill(value)) for key, value in node.keywords)
        return _simplify(Node(node.kind, node.value, tuple(map(fill, node.arguments)), keywords))

    return _sentence(unwrap(fill(parse(rule.source))), arms)


def _simplify(node: Node) -> Node:
    known = [{"TRUE": True, "FALSE": False}.get(part.text) for part in node.arguments]
    if node.applies("(", "!") and known[0] is not None:
        return _TRUTHS[known[0] == (node.value == "(")]
    if node.applies("&", "|") and known != [None, None]:
        decisive = node.value == "|"
        return _TRUTHS[decisive] if decisive in known else node.arguments[known[0] is not None]
    if node.applies("ifelse") and len(known) == 3 and known[0] is not None:
        return node.arguments[1 if known[0] else 2]
    return node


def _sentence(node: Node, arms: Arms) -> str:
    def arm(leaf: Node) -> str:
        if leaf.text in ("TRUE", "FALSE"):
            return str(arms.labels[leaf.text == "TRUE"])
        return leaf.value if leaf.kind == "text" else leaf.text

    if node.text in ("TRUE", "FALSE"):
        return _everyone(arms, node.text == "TRUE")
    if node.applies("&", "|", "!", "xor", "%in%", "==", "!=", "is.na", *INEQUALITIES):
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
