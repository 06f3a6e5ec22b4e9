"""Dropout weights beside complete cases, and learners beside two wrong linear models."""

import numpy as np
import pandas as pd
from harness import covers, percent, show, study_arguments
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import dtrformula as dtr
from dtrformula.simulation import monte_carlo, shared_design

DESIGN = shared_design(dropout=True)


def dropout(seed):
    data = DESIGN.simulate(1200, seed)
    analyses = {
        "weighted": (DESIGN.stages(), data),
        "complete cases": (shared_design().stages(), data.dropna(subset="Y")),
    }
    rows = []
    for name, (stages, table) in analyses.items():
        shared = dtr.fit(stages, table, shared=DESIGN.shared)
        estimates = {
            "`A1`, unshared": dtr.fit(stages, table).params["A1"],
            **shared.params,
            "value": shared.value.estimate,
        }
        rows.append({"Analysis": name} | estimates)
    return rows


def learners(seed, n=1000):
    random = np.random.default_rng(seed)
    x, z = random.uniform(-2, 2, size=(2, n))
    arm = (random.random(n) < 1 / (1 + np.exp(0.8 - 0.6 * x**2 - 0.3 * z))) * 1
    data = pd.DataFrame(
        {"X": x, "Z": z, "A": arm, "Y": x**2 + np.sin(2 * z) + arm + random.normal(size=n)}
    )
    splines = {
        "q_learner": make_pipeline(SplineTransformer(), Ridge(0.1)),
        "propensity_learner": make_pipeline(SplineTransformer(), LogisticRegression(C=10)),
    }
    rows = []
    for name, chosen in (("linear", {}), ("spline learners", splines)):
        stage = dtr.Stage("Y ~ X + Z + A", treatment="A", propensity="~ X + Z", **chosen)
        value = dtr.evaluate(stage, data, {"all": "1"}, seed=seed)
        rows.append(
            {
                "Models": name,
                "error": value.params["all"] - 7 / 3,
                "covered": covers(value.conf_int().loc["all"], 7 / 3),
            }
        )
    return rows


if __name__ == "__main__":
    arguments = study_arguments(__doc__)
    truth = [DESIGN.psi[0], *DESIGN.psi, DESIGN.true_value(DESIGN.optimal_rules, n=4_000_000)]
    table, rows = monte_carlo(dropout, arguments.reps, 1, arguments.jobs), []
    for name, own in table.groupby("Analysis", sort=False):
        errors = own.iloc[:, 1:] - truth
        rows.append(
            {"Analysis": name}
            | {column: f"{e.mean():.3f} ({e.sem():.3f})" for column, e in errors.items()}
        )
    show("Bias under informative dropout, with its Monte Carlo error", rows)
    table = monte_carlo(learners, arguments.reps, 2, arguments.jobs)
    rows = [
        {"Models": name, "Bias": f"{own['error'].mean():.3f}", "Coverage": percent(own["covered"])}
        for name, own in table.groupby("Models")
    ]
    show("The value of treating everyone", rows)
