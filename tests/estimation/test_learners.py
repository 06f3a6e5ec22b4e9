import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import dtrformula as dtr
from tests.studies import stages, two_stage


def test_learners_remove_the_bias_of_two_wrong_linear_models():
    random, n = np.random.default_rng(0), 4000
    x = random.uniform(-2, 2, n)
    arm = (random.random(n) < 1 / (1 + np.exp(1 - x**2))) * 1
    data = pd.DataFrame({"X": x, "A": arm, "Y": 2 * x**2 + arm + random.normal(size=n)})
    learners = {
        "q_learner": make_pipeline(PolynomialFeatures(2), LinearRegression()),
        "propensity_learner": make_pipeline(PolynomialFeatures(2), LogisticRegression()),
    }
    errors = []
    for chosen in ({}, learners):
        stage = dtr.Stage("Y ~ X * A", treatment="A", propensity="~ X", **chosen)
        value = dtr.evaluate(stage, data, {"all": "1"})
        errors.append(abs(value.params["all"] - 11 / 3) / value.bse["all"])
    assert errors[0] > 10 > 3 > errors[1]


def test_a_learner_never_sees_the_patients_that_it_predicts():
    data = two_stage(400).assign(Y=np.random.default_rng(9).normal(size=400))
    stage = dtr.Stage(
        "Y ~ X1 + A1", treatment="A1", propensity=0.5, q_learner=KNeighborsRegressor(1)
    )
    # In sample, one neighbour would leave no residual, and the error would be about 1 / sqrt(n).
    assert dtr.evaluate(stage, data, {"all": "1"}, cov_type="sandwich").bse["all"] > 1.7 / 20


def test_random_learners_are_seeded_and_ignore_row_order():
    forests = {
        "q_learner": RandomForestRegressor(5, min_samples_leaf=10),
        "propensity_learner": RandomForestClassifier(5, min_samples_leaf=20),
    }
    data = two_stage(300)
    first, again, other = (
        dtr.fit(stages(**forests), table, seed=seed)
        for table, seed in ((data, 1), (data.iloc[::-1], 1), (data, 2))
    )
    assert first.value.conf_int() == pytest.approx(again.value.conf_int())
    assert first.value.estimate != other.value.estimate
    assert "cross-fitted RandomForestRegressor" in first.summary().as_text()
    assert not hasattr(forests["q_learner"], "estimators_")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {"q_learner": LinearRegression()},
            {"method": "qlearning"},
            "q_learner cannot be combined with Q-learning",
        ),
        (
            {"q_learner": LinearRegression()},
            {"method": "dr"},
            "q_learner cannot be combined with the DR",
        ),
        ({"q_learner": KNeighborsRegressor(500)}, {}, "Stage 2 .A2.: q_learner"),
        ({"propensity_learner": LinearRegression()}, {}, "predict_proba"),
        ({"propensity_learner": LogisticRegression(), "propensity": 0.5}, {}, "needs a formula"),
        ({"q_learner": KNeighborsRegressor()}, {"weights": "w"}, "takes no sample_weight"),
    ],
)
def test_learners_that_cannot_serve_are_refused(changes, options, message):
    with pytest.raises(dtr.DTRError, match=message):
        dtr.fit(stages(**changes), two_stage().assign(w=np.arange(200) + 1), **options)
