"""Answers frozen from R's lm, DynTxRegime and DTRreg, and from the papers' equations."""

import json

import numpy as np
import pytest

import dtrformula as dtr
from tests.studies import DATA, read

CASES = json.loads((DATA / "frozen.json").read_text())


@pytest.mark.parametrize(
    "case", CASES, ids=lambda c: f"{c['fit']['method']} {c['stages'][-1]['q']}"
)
def test_frozen_answer(case):
    data, stages = read(case["data"][:-4]), [dtr.Stage(**stage) for stage in case["stages"]]
    result = dtr.fit(stages, data, cov_type="sandwich", **case["fit"])
    found = {
        "nobs": lambda: result.nobs,
        "params": lambda: result.params,
        "bse": lambda: result.bse,
        "value": lambda: result.value.estimate,
        "value_se": lambda: result.value.se,
        "contrast_of_first_rows": lambda: result.contrast(data.head(5), stage=1)["estimate"],
    }
    for name, wanted in case["expect"].items():
        tolerance = 1e-4 if name in ("bse", "value_se") else 1e-6
        np.testing.assert_allclose(found[name](), wanted, rtol=tolerance, atol=1e-7, err_msg=name)
    lines = dtr.fit(stages, data, **case["fit"]).summary().as_text().splitlines()
    assert max(map(len, lines)) <= 80
