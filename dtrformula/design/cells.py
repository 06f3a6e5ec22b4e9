"""What a column of text or objects holds: numbers, logicals or labels."""

import re
from collections.abc import Sequence

import numpy as np

from dtrformula import limits
from dtrformula.arrays import Array
from dtrformula.errors import DTRError, listing
from dtrformula.formula.vector import Vector, sort_labels

NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)", re.I)
_DECORATED_NUMBER = re.compile(r"[-+\u2212(]?[$€£]?[\d.,\s']*\d\s*[%€)]?")
_ZERO_PADDED = re.compile(r"0[0-9]+")
_LOGICALS = {"true": 1.0, "false": 0.0}
_MISSING_MARKS = {"na", "n/a", "#n/a", "<na>", "nan", "null", ".", "?"}
_FEW_LABELS = 20
_SAMPLE = 100


def interpret(
    name: str, codes: Array, cells: Sequence[str], kind: str, as_labels: bool = False
) -> Vector:
    """Read the rows `codes`, which are positions in the stripped `cells` or -1 for missing.

    Only those rows are judged, so what stands in an ineligible patient's cell does not matter.
    """
    counts = np.bincount(codes + 1, minlength=len(cells) + 1)[1:].tolist()
    used: dict[str, int] = {}
    for cell, count in zip(cells, counts, strict=True):
        if cell and count:
            used[cell] = used.get(cell, 0) + count
    if kind == "text" and not as_labels:
        if all(map(NUMBER.fullmatch, used)) and not any(map(_ZERO_PADDED.fullmatch, used)):
            return Vector(_look_up([float(c) if c in used else np.nan for c in cells], codes))
        if all(cell.lower() in _LOGICALS for cell in used):
            truths = [_LOGICALS.get(cell.lower(), np.nan) for cell in cells]
            return Vector(_look_up(truths, codes), "logical")
    _check_case(name, used)
    levels = sort_labels(used) if kind == "text" else tuple(dict.fromkeys(filter(None, cells)))
    position = {level: index for index, level in enumerate(levels)}
    data = _look_up([position.get(cell, np.nan) for cell in cells], codes)
    if kind != "text":
        return Vector(data, "ordered" if kind == "ordered" else "factor", levels)
    return Vector(data, "text", levels, doubt="" if as_labels else _doubt(name, used))


def check_label_count(name: str, cells: Sequence[object]) -> None:
    """Refuse an identifier before its labels are cleaned and sorted. Numbers have no limit."""
    sample = [str(cell).strip() for cell in cells[:_SAMPLE]]
    numeric = sum(
        bool(NUMBER.fullmatch(cell) or _DECORATED_NUMBER.fullmatch(cell)) for cell in sample
    )
    if 2 * numeric < len(sample):
        limits.enforce(len(cells), limits.LABELS, f"labels in {name!r}", "Is this an identifier?")


def _look_up(values: list[float], codes: Array) -> Array:
    return np.asarray(np.array([*values, np.nan])[codes])


def _check_case(name: str, used: dict[str, int]) -> None:
    first: dict[str, str] = {}
    for cell in used:
        if (other := first.setdefault(cell.casefold(), cell)) != cell:
            raise DTRError(
                f"{name!r} has labels that differ only in case: {other!r} and {cell!r}. Spell "
                "them alike if they are one level, and more distinctly if they are two."
            )


def _doubt(name: str, used: dict[str, int]) -> str:
    """Why this text may be something other than labels, if it may."""

    def most(cells: list[str]) -> bool:
        return 2 * len(cells) > len(used) or 2 * sum(map(used.__getitem__, cells)) > sum(
            used.values()
        )

    keep = f"or write factor({name}) if they are labels."
    plain = [cell for cell in used if NUMBER.fullmatch(cell) or cell.lower() in _LOGICALS]
    stray = sorted(used.keys() - set(plain))
    if not stray:
        padded = list(filter(_ZERO_PADDED.fullmatch, used)) or plain
        return f"{name!r} holds text such as {listing(padded)}. Write as.numeric({name}), {keep}"
    decorated = list(filter(_DECORATED_NUMBER.fullmatch, stray))
    if most(plain + decorated):
        if commas := [cell for cell in decorated if "," in cell]:
            return (
                f"{name!r} holds numbers written with a comma: {listing(commas)}. Read the file "
                f"with decimal=',' (for decimal commas) or thousands=',', {keep}"
            )
        return (
            f"{name!r} is mostly numeric but holds the text {listing(stray)}. Correct those "
            f"cells or mark them as missing (na_values= in pandas), {keep}"
        )
    if len(used) > _FEW_LABELS and most([cell for cell in used if cell.lstrip("-")[:1].isdigit()]):
        return f"{name!r} holds text such as {listing(stray)}. Convert it to plain numbers, {keep}"
    if marks := [cell for cell in stray if cell.lower() in _MISSING_MARKS]:
        return f"{name!r} holds {listing(marks)}, which may mean missing. Blank those cells, {keep}"
    return ""
