"""Files from R, Stata, SPSS and SAS, read with the usual libraries, fit as they come.

Neither pandas nor pyreadstat writes .sas7bdat, so SAS is tested through its transport format.
"""

import numpy as np
import pandas as pd
import pytest

import dtrformula as dtr

pyreadr = pytest.importorskip("pyreadr")
pyreadstat = pytest.importorskip("pyreadstat")

# No list is in alphabetical order, so a reader that loses the order changes the reference.
LEVELS = {"site": ["west", "east", "north"], "A1": ["usual", "brief"], "A2": ["switch", "augment"]}
LABELS = {name: dict(enumerate(levels, 1)) for name, levels in LEVELS.items()}


def trial(n=200):
    random = np.random.default_rng(1)
    codes = pd.DataFrame({name: random.integers(1, len(v) + 1, n) for name, v in LEVELS.items()})
    codes["age"], codes["R"] = random.integers(18, 80, n), random.integers(0, 2, n)
    codes["Y"] = (
        codes["A1"] * (codes["age"] - 50) / 20
        + codes["A2"] * (codes["site"] - 1.7) * (1 - codes["R"])
        + random.normal(size=n)
    )
    codes["A2"] = codes["A2"].where(codes["R"] == 0)
    factors = {
        name: pd.Categorical(codes[name].map(LABELS[name]), levels)
        for name, levels in LEVELS.items()
    }
    return codes, codes.assign(**factors)


CODES, CLEAN = trial()


def fit(data, declare_arms=False):
    def arms(name):
        return LEVELS[name] if declare_arms else None

    stages = [
        dtr.Stage("Y ~ site + age * A1", treatment="A1", arms=arms("A1")),
        dtr.Stage("Y ~ age * A1 + site * A2", treatment="A2", eligible="R == 0", arms=arms("A2")),
    ]
    return dtr.fit(stages, data, cov_type="sandwich")


def rds(path):
    pyreadr.write_rds(path, CLEAN)
    return pyreadr.read_r(path)[None]


def stata_by_pandas(path):
    CLEAN.to_stata(path, write_index=False)
    return pd.read_stata(path)


def stata_by_pyreadstat(path):
    pyreadstat.write_dta(CODES, path, variable_value_labels=LABELS)
    return pyreadstat.read_dta(path, apply_value_formats=True)[0]


def spss_by_pandas(path):
    pyreadstat.write_sav(CODES, path, variable_value_labels=LABELS)
    return pd.read_spss(path)


def spss_with_a_missing_code(path):
    pyreadstat.write_sav(
        CODES.fillna(-9), path, variable_value_labels=LABELS, missing_ranges={"A2": [-9]}
    )
    return pyreadstat.read_sav(path, apply_value_formats=True)[0]


def sas_by_pyreadstat(path):
    # SAS has no factors: labels are padded text, and missing text is blank.
    text = {name: CLEAN[name].astype(object).fillna("") for name in LEVELS}
    pyreadstat.write_xport(CLEAN.assign(**text), path, file_format_version=5)
    return pyreadstat.read_xport(path)[0]


READERS = [
    rds,
    stata_by_pandas,
    stata_by_pyreadstat,
    spss_by_pandas,
    spss_with_a_missing_code,
    sas_by_pyreadstat,
]


@pytest.mark.parametrize("read", READERS)
def test_the_regime_and_its_value_are_the_clean_tables(read, tmp_path):
    data = read(str(tmp_path / "trial"))
    found, clean = fit(data), fit(CLEAN)
    assert found.value.conf_int() == pytest.approx(clean.value.conf_int())
    expected = clean.predict(CLEAN).set_axis(data.index)  # R's row names are text
    pd.testing.assert_frame_equal(found.predict(data), expected)
    pd.testing.assert_frame_equal(clean.predict(data), expected)


@pytest.mark.parametrize("read", READERS)
def test_declared_arms_give_the_clean_tables_contrasts(read, tmp_path):
    data = read(str(tmp_path / "trial"))
    for stage in (1, 2):
        expected = fit(CLEAN).contrast(CLEAN, stage).set_axis(data.index)
        pd.testing.assert_frame_equal(fit(data, declare_arms=True).contrast(data, stage), expected)


def test_statas_order_of_labels_gives_the_clean_tables_coefficients(tmp_path):
    found = fit(stata_by_pandas(str(tmp_path / "trial")))
    assert found.params.index[0] == "A1[T.brief]"
    pd.testing.assert_frame_equal(found.tidy(), fit(CLEAN).tidy())
