"""Tables 1, 2 and 3 of Zhang, Tsiatis, Laber and Davidian (2013), with the paper's in brackets."""

import time
from functools import partial

import numpy as np
from harness import covers, machine, show, study_arguments

import dtrformula as dtr
from dtrformula.simulation import monte_carlo, zhang

TITLES = {
    "qlearning": "Q-learning",
    "alearning": "A-learning",
    "aipwe": "AIPWE",
    "dr": "DR",
    "ipwe": "IPWE",
}
ROWS = [
    ("qlearning", True),
    *((method, right) for right in (True, False) for method in list(TITLES)[1:]),
]
# Thresholds and estimated value as mean/SD, the mean SE, coverage, and the true value as mean/SD.
PUBLISHED = {
    1: """228/17 322/25 1117/12 - - 1119/1
        245/18 359/20 1121/11 - - 1120/1
        210/73 363/33 1125/12 12 93.1 1118/2
        211/73 363/34 1125/12 12 93.1 1118/2
        268/72 397/83 1183/24 34 59.2 1105/18
        228/17 322/25 1117/12 - - 1119/1
        259/51 390/47 1123/12 12 93.8 1116/4
        262/48 386/45 1123/12 12 94.3 1116/4
        349/49 471/63 1554/56 64 0.0 1075/22""",
    2: """381/33 386/45 1104/12 - - 1088/6
        364/29 453/26 1115/12 - - 1087/3
        250/21 359/9 1120/12 12 94.7 1118/3
        250/23 360/13 1121/11 12 96.3 1118/3
        305/67 432/86 1182/27 38 70.1 1096/12
        381/33 386/45 1104/12 - - 1088/6
        255/24 363/28 1116/12 12 93.5 1118/6
        255/25 364/28 1116/12 12 93.3 1117/7
        361/47 480/69 1571/59 67 0.0 1086/5""",
    3: """179/58 413/28 341/33 1058/13 - - 1086/9
        319/12 462/11 387/12 1108/12 - - 1071/3
        263/41 362/14 300/7 1121/10 10 94.6 1116/5
        263/37 361/11 300/8 1121/10 10 94.2 1117/5
        399/132 618/138 450/132 1297/63 103 56.2 1008/75
        179/58 413/28 341/33 1041/12 - - 1086/9
        360/48 371/39 310/30 1200/26 27 9.0 1104/10
        386/35 362/26 314/39 1208/26 27 4.5 1102/9
        412/42 521/60 415/58 2459/148 167 0.0 1055/14""",
}


def trial(number, seed):
    scenario = zhang(number)
    data, rows = scenario.simulate(1000 if number == 3 else 500, seed), []
    for method, right in ROWS:
        result = dtr.fit(scenario.stages(right), data, method=method, cov_type="sandwich")
        found = result.params.to_numpy()
        if method.endswith("learning"):
            found = -found[::2] / found[1::2]
        # The paper's grid ends at the observed values, so its "treat none" is the least of them.
        counts = data.filter(like="X")
        found = np.where(np.isinf(found), found.clip(counts.min(), counts.max()), found)
        rows.append(
            {"method": method, "right": right}
            | {f"eta{k}": threshold for k, threshold in enumerate(found, 1)}
            | {"Estimated value": result.value.estimate, "SE": result.value.se}
            | {"Cover": 100 * covers(result.value.conf_int(), scenario.optimal_value)}
            | {"True value": scenario.true_value(result, n=20_000, seed=seed // 2)}
        )
    return rows


def cell(name, values, published):
    ours = {"SE": f"{values.mean():.0f}", "Cover": f"{values.mean():.1f}"}.get(
        name, f"{values.mean():.0f}/{values.std():.0f}"
    )
    return ours if published == "-" else f"{ours} [{published}]"


if __name__ == "__main__":
    arguments, start = study_arguments(__doc__), time.perf_counter()
    for number, published in PUBLISHED.items():
        table = monte_carlo(
            partial(trial, number), arguments.reps, seed=number, n_jobs=arguments.jobs
        )
        groups, rows = table.groupby(["method", "right"]), []
        for (method, right), line in zip(ROWS, published.splitlines(), strict=True):
            own = groups.get_group((method, right)).iloc[:, 2:]
            cells = {
                name: cell(name, own[name], word)
                for name, word in zip(own, line.split(), strict=True)
            }
            propensity = "" if method == "qlearning" else "right" if right else "wrong"
            rows.append({"Estimator": TITLES[method], "Propensity": propensity} | cells)
        show(f"Table {number}", rows)
    print(f"\n{time.perf_counter() - start:.0f} s on {machine()}")
