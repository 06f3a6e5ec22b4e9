"""The saved regime: versioned JSON."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dtrformula.design.arms import Arms
from dtrformula.design.stage import Rule
from dtrformula.design.study import Decision
from dtrformula.design.visits import Schedule
from dtrformula.errors import DTRError
from dtrformula.formula.evaluator import State
from dtrformula.formula.layout import Column, Layout, Part
from dtrformula.formula.parser import parse
from dtrformula.results.rules import Member, Scores, StageRule

FORMAT = 1
_KIND = "dtrformula regime"
_NOT_FINITE = "not finite"  # JSON has no infinity, so it is written as {"not finite": "inf"}


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return (
        {_NOT_FINITE: str(value)} if isinstance(value, float) and not np.isfinite(value) else value
    )


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        if isinstance(value.get(_NOT_FINITE), str):
            return float(value[_NOT_FINITE])
        return {key: _restored(item) for key, item in value.items()}
    return [_restored(item) for item in value] if isinstance(value, list) else value


def _stage(stage: StageRule, words: str) -> dict[str, Any]:
    decision, rule, state = stage.decision, stage.rule, stage.decision.state
    if isinstance(rule, Member) and isinstance(rule.source, Rule):
        raise DTRError(
            f"The rule for {decision.name} is a Python function, which cannot be saved. Write it "
            "as a string."
        )
    sources = [*stage.sources, *filter(None, [decision.eligible])]
    # Only what this rule needs is kept, and nothing that the other models learnt.
    nodes = [node for source in sources for node in parse(source).walk()]
    if needed := [
        node.value for node in nodes if node.kind == "call" and node.value in state.functions
    ]:
        raise DTRError(
            f"The rule for {decision.name} calls the Python function {needed[0]!r}, which cannot "
            "be saved. Compute it as a column, and fit again."
        )
    names = {node.value for node in nodes if node.kind == "name"}
    return {
        "name": decision.name,
        "words": words,
        "treatment": decision.treatment,
        "arms": asdict(decision.arms),
        "eligible": decision.eligible,
        "feasible": list(decision.feasible.items()),
        "learnt": stage.learnt,
        "labels": {name: value for name, value in state.labels.items() if name in names},
        "constants": {name: value for name, value in state.constants.items() if name in names},
        "scores" if isinstance(rule, Scores) else "member": asdict(rule),
    }


def write(
    path: str | os.PathLike[str],
    rules: tuple[StageRule, ...],
    words: tuple[str, ...],
    schedule: Schedule | None,
) -> None:
    stages = [_stage(rule, text) for rule, text in zip(rules, words, strict=True)]
    regime = _plain({"schedule": schedule and asdict(schedule), "stages": stages})
    document = {"kind": _KIND, "format": FORMAT, "sha256": _checksum(regime), "regime": regime}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save in.")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            json.dump(document, file, indent=1, allow_nan=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _layout(saved: dict[str, Any]) -> Layout:
    columns = [
        Column(
            tuple(
                Part(**part | {"scores": tuple(map(tuple, part["scores"]))})
                for part in column["parts"]
            )
        )
        for column in saved["columns"]
    ]
    return Layout(tuple(columns), {text: tuple(levels) for text, levels in saved["levels"].items()})


def _stage_rule(saved: dict[str, Any]) -> StageRule:
    decision = Decision(
        saved["name"],
        saved["treatment"],
        Arms(**saved["arms"] | {"labels": tuple(saved["arms"]["labels"])}),
        saved["eligible"],
        {source: tuple(arms) for source, arms in saved["feasible"]},
        State(saved["learnt"], saved["labels"], saved["constants"]),
    )
    if "member" in saved:
        return StageRule(
            decision,
            Member(saved["member"]["source"], np.array(saved["member"]["values"], dtype=float)),
        )
    scores = saved["scores"]
    coefficients = np.array(scores["coefficients"], dtype=float)
    return StageRule(
        decision,
        Scores(
            _layout(scores["layout"]),
            coefficients,
            scores["sign"],
            scores["tolerance"],
            tuple(scores["preference"]),
        ),
    )


def read(
    path: str | os.PathLike[str],
) -> tuple[tuple[StageRule, ...], tuple[str, ...], Schedule | None]:
    name = os.fspath(path)
    damaged = DTRError(
        f"{name!r} is damaged, edited or not a saved regime. Save it again from the fit."
    )
    try:
        document = json.loads(Path(path).read_bytes())
        newer = document["kind"] == _KIND and document["format"] > FORMAT
        if not newer and (document["kind"], document["format"], document["sha256"]) == (
            _KIND,
            FORMAT,
            _checksum(document["regime"]),
        ):
            regime = _restored(document["regime"])
            schedule = regime["schedule"] and Schedule(
                **regime["schedule"] | {"times": tuple(regime["schedule"]["times"])}
            )
            return (
                tuple(map(_stage_rule, regime["stages"])),
                tuple(s["words"] for s in regime["stages"]),
                schedule,
            )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged from error
    if newer:
        raise DTRError(
            f"{name!r} has format {document['format']}, which is newer than this dtrformula "
            f"reads ({FORMAT}). Upgrade dtrformula."
        )
    raise damaged
