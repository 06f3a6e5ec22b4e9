"""Coverage of the default 95% intervals for coefficients, beside the ordinary bootstrap."""

from functools import partial

import pandas as pd
from harness import percent, show, study_arguments

import dtrformula as dtr
from dtrformula import simulation


def trial(scenario, n, names, shared, seed):
    data, truth = scenario.simulate(n, seed), pd.Series(scenario.true_params)[names]
    result = dtr.fit(scenario.stages(), data, shared=shared, seed=seed)
    default, ordinary = result.conf_int().loc[names], result.bootstrap().conf_int().loc[names]
    return [
        {
            "term": name,
            "default": default.at[name, 0] <= truth[name] <= default.at[name, 1],
            "ordinary": ordinary.at[name, 0] <= truth[name] <= ordinary.at[name, 1],
            "width": default.at[name, 1] - default.at[name, 0],
            "ordinary width": ordinary.at[name, 1] - ordinary.at[name, 0],
        }
        for name in names
    ]


def cells(arguments, seed, *design):
    table = simulation.monte_carlo(partial(trial, *design), arguments.reps, seed, arguments.jobs)
    return {
        term: f"{percent(own['default'])} ({percent(own['ordinary'])}), "
        f"{own['width'].mean() / own['ordinary width'].mean():.2f}"
        for term, own in table.groupby("term")
    }


if __name__ == "__main__":
    arguments, rows = study_arguments(__doc__), []
    for number, name in enumerate(simulation.NONREGULAR_MODELS):
        found = {
            n: cells(arguments, n + number, simulation.nonregular(name), n, ["A1"], None)
            for n in (150, 300)
        }
        rows.append({"Model": name} | {f"n = {n}": cell["A1"] for n, cell in found.items()})
    show(
        "Nine two-stage models: default coverage (the ordinary bootstrap's), and the ratio of "
        "widths",
        rows,
    )
    rows = []
    for example in simulation.SHARED_EXAMPLES:
        design = simulation.shared_design(example)
        rows.append(
            {"Example": example}
            | cells(arguments, example, design, 300, list(design.shared), design.shared)
        )
    show("Shared parameters at n = 300", rows)
