import html
import shutil
import subprocess

import numpy as np
import pytest
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.summary2 import summary_col

import dtrformula as dtr
from tests.studies import four_arms, stages, two_stage

DATA = two_stage(300)
ODD = r"<b>x</b> 5% & $a_1$ #{~^} \input ≥ é β 中 " + "long" * 25


@pytest.fixture(scope="module")
def odd_reports():
    data = DATA.assign(**{ODD: DATA["X1"], "A1": DATA["A1"].map({0: "=[a]*", 1: ODD})})
    name = "`" + ODD.replace("\\", "\\\\") + "`"
    stage = dtr.Stage(f"Y ~ A1 * {name}", treatment="A1", propensity=f"~ {name}")
    result = dtr.fit(stage, data)
    return [
        result.summary(),
        result.stage(1).summary(),
        dtr.evaluate(stage, data, {"=1+1": "'=[a]*'", ODD: result}).summary(),
    ]


def test_text_fits_eighty_columns(odd_reports):
    for report in odd_reports:
        assert isinstance(report, Summary)
        assert max(map(len, str(report).splitlines())) <= 80


def test_names_stay_text_in_html_and_csv(odd_reports):
    for report in odd_reports:
        assert "<b>" not in report.as_html()
        assert html.escape("<b>x</b> 5% &") in report._repr_html_()
    assert "\n'=1+1," in odd_reports[2].as_csv()


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not installed")
def test_latex_compiles(odd_reports, tmp_path):
    body = "\n".join(report.as_latex() for report in odd_reports)
    source = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "report.tex").write_text(source, encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "report.tex"],
        cwd=tmp_path,
        capture_output=True,
        input=b"",
    )
    assert run.returncode == 0, run.stdout[-800:]


def test_the_summary_tells_what_a_reader_needs():
    data, declared = four_arms()
    text = " ".join(dtr.fit(declared, data, maximize=False).summary(alpha=0.1).as_text().split())
    for part in (
        "Q-learning",
        "Y (lower is better)",
        "Patients: 600",
        ", reference)",
        "lowest score",
        "only a or b",
        "[0.05",
        "A2[T.c]:X",
        "propensity is unused",
    ):
        assert part in text
    assert (
        "declared but unused: regime" in dtr.fit(stages(), DATA, method="dwols").summary().as_text()
    )


def test_table_makers_accept_results():
    from maketables import ETable

    fits = [dtr.fit(stages(), DATA, method=method) for method in ("qlearning", "dwols", "aipwe")]
    assert (
        f"{fits[1].params['A2:X2']:.4f}"
        in summary_col([*fits, fits[0].stage(2)], stars=True).as_text()
    )
    assert f"{fits[1].params['A2:X2']:.3f}" in ETable(fits[:2], coef_fmt="b:.3f").make(type="tex")


def test_diagnostics_against_direct_calculation():
    result = dtr.fit(stages(), DATA)
    chance, treated, x = result.stage(1).propensity.fittedvalues[1], DATA["A1"] == 1, DATA["X1"]
    overlap = result.diagnostics.overlap().loc["A1", 1]
    assert overlap[["given", "min", "median"]].tolist() == pytest.approx(
        [treated.sum(), chance.min(), chance.median()]
    )
    weights = 1 / chance.where(treated, 1 - chance)
    pooled = np.sqrt(x.groupby(treated).var(ddof=0).mean())
    weighted = (x * weights).groupby(treated).sum() / weights.groupby(treated).sum()
    expected = np.diff([x.groupby(treated).mean(), weighted]).ravel() / pooled
    np.testing.assert_allclose(result.diagnostics.balance().loc["A1", 1, 0, "X1"], expected)
    followers = weights[result.predict(DATA, 1) == DATA["A1"]]
    found = result.diagnostics.weights().loc["fitted", "A1"]
    assert found[["followers", "max", "effective_size"]].tolist() == pytest.approx(
        [len(followers), followers.max(), followers.sum() ** 2 / (followers**2).sum()]
    )
