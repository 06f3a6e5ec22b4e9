"""Expressions that decide who gets what must not fail silently."""

import numpy as np
import pandas as pd
import pytest

import dtrformula as dtr
from tests.studies import stages, two_stage

DATA = two_stage(300)
DATA["response"] = np.where(DATA["R"] == 1, "yes", "no")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eligible": "response != 'Yes'"}, "'response' is never 'Yes'; it holds 'no', 'yes'"),
        ({"eligible": "response != 1"}, "never '1'"),
        ({"feasible": {"g %in% c('a', 'bb')": [0, 1]}}, "never 'bb'"),
        ({"regime": "'z' == g | X2 > ?"}, "never 'z'"),
        ({"propensity": "ifelse(g == 'A', 0.4, 0.5)"}, "never 'A'"),
        ({"eligible": "!is.na(A2)", "dropout": "~ X1"}, "dropout could never apply"),
    ],
)
def test_a_condition_that_cannot_be_meant_is_refused(changes, message):
    with pytest.raises(dtr.DTRError, match=f"Stage 2.*{message}"):
        dtr.fit(stages(**changes), DATA)


def test_a_label_may_be_one_that_only_other_patients_have_or_an_unused_category():
    data = DATA.assign(g=pd.Categorical(DATA["g"], list("abcz")))
    result = dtr.fit(stages(second="response == 'yes' | g == 'z' | X2 > ?"), data)
    assert result.params.equals(dtr.fit(stages(), DATA).params)
    assert result.predict(DATA.query("R == 0").assign(g="z"), stage=2).eq(1).all()


@pytest.mark.parametrize("answer", ["N", 0, False])
def test_a_new_patient_is_not_judged_by_an_unseen_label(answer, tmp_path):
    dtr.fit(stages(eligible="response == 'no'"), DATA).regime.save(tmp_path / "regime.json")
    with pytest.raises(dtr.DTRError, match="in 'response'.*was not seen in fitting"):
        dtr.load(tmp_path / "regime.json").predict(DATA.assign(response=answer), stage=2)


def test_eligibility_by_treatment_says_what_prediction_needs():
    result = dtr.fit(stages(eligible="!is.na(A2)"), DATA)
    with pytest.raises(dtr.DTRError, match="needs the treatment itself"):
        result.predict(DATA.drop(columns="A2"), stage=2)


def test_a_function_that_looks_at_other_patients_is_refused():
    with pytest.raises(dtr.DTRError, match="row by row"):
        dtr.fit(stages(contrast="~ f(X2)"), DATA, context={"f": lambda x: x - x.mean()})
    rule = dtr.Rule(lambda data, eta: data["X2"].rank() > eta[0], [(0, 50)])
    with pytest.raises(dtr.DTRError, match="row by row"):
        dtr.fit(stages(second=rule), DATA)


def test_a_printed_rule_gives_its_constants():
    result = dtr.fit(stages(first="X1 < k"), DATA, context={"k": 0.25})
    assert result.regime.sentences()[0].endswith("if X1 < k; otherwise give 0. k is 0.25.")
