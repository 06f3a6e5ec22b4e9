"""Times every feature through the public calls, beside the R packages where they are installed.

Each job runs on fresh simulated data, with the kernels already compiled.
Times include the formulas. Memory is the peak above the table, which tracemalloc measures in a
second run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from harness import best_time, duration, machine, r_has, run_r, show
from workloads import FEATURES, HARD_SEARCHES, SPECIAL, hiv

import dtrformula as dtr

SIZES = (300, 10_000, 1_000_000)
# Our job, the peer and its job, n, and the ratio that we aim for.
RACES = {
    "AIPWE, three thresholds": ("search: thresholds, AIPWE", "DynTxRegime", "aipwe", 1000, 3000),
    "A-learning, 1,000 resamples": (
        "bootstrap, 1,000 resamples",
        "DTRreg",
        "bootstrap",
        1000,
        200,
    ),
    **{
        f"{title} with standard errors, n = {n:,}": (job, peer, name, n, target)
        for n, target in ((1000, 2), (100_000, 10))
        for title, job, peer, name in (
            ("A-learning", "A-learning with sandwich", "DTRreg", "alearning"),
            ("Q-learning", "Q-learning with sandwich", "DynTxRegime", "qlearning"),
        )
    },
}


def measure(make, *arguments):
    job = make(*arguments)
    start = time.perf_counter()
    result = job()
    seconds = time.perf_counter() - start
    if seconds < 3:
        seconds, result = best_time(job, seconds=0.5)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return seconds, peak, result


def cell(seconds, peak, result):
    search = getattr(result, "search", None)
    return f"{duration(seconds)}, {peak:,.0f} MB" + (
        "" if search is None or search.certified else " *"
    )


def features(sizes, seed):
    rows = []
    for name, (make, largest) in FEATURES.items():
        rows.append(
            {"Job": name}
            | {f"n = {n:,}": cell(*measure(make, n, seed)) for n in sizes if n <= largest}
        )
    show("Every feature (* a search that is not certified)", rows)


def races(seed):
    rows = []
    for title, (name, peer, job, n, target) in RACES.items():
        seconds, _, result = measure(FEATURES[name][0], n, seed)
        row = {"Job": title, "Ours": duration(seconds), "Peer": f"{peer} is not installed"}
        if r_has(peer):
            with tempfile.TemporaryDirectory() as folder:
                hiv(n, seed)[1].to_csv(Path(folder, "table.csv"), index=False)
                theirs, estimate = run_r(
                    "peers.R", job, Path(folder, "table.csv"), 1 if target > 10 else 5
                )
            ratio = f"{theirs / seconds:,.{int(theirs < 20 * seconds)}f}"
            row |= {"Peer": f"{peer}, {duration(theirs)}", "Ratio": ratio}
            if job == "aipwe":
                row["Job"] += f" (values {result.value.estimate:.3f} and {estimate:.3f})"
        rows.append(row | {"Target": f"{target:,}"})
    show("Beside R", rows)


def start_up():
    script = (
        "import time; a = time.perf_counter(); import dtrformula as dtr; b = time.perf_counter();"
        "s = dtr.simulation.zhang(3); dtr.fit(s.stages(), s.simulate(1000));"
        "print(b - a, time.perf_counter() - b)"
    )
    with tempfile.TemporaryDirectory() as cache:
        settings = {"env": os.environ | {"NUMBA_CACHE_DIR": cache}, "text": True}
        runs = [
            subprocess.check_output([sys.executable, "-c", script], **settings).split()
            for _ in range(4)
        ]
    times = {
        "`import dtrformula`": min(float(run[0]) for run in runs),
        "First search ever": float(runs[0][1]),
        "First search in a new process": min(float(run[1]) for run in runs[1:]),
    }
    return [{"Job": name, "Result": duration(seconds)} for name, seconds in times.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--only", choices=["features", "races", "targets"])
    arguments = parser.parse_args()
    print(f"dtrformula {dtr.__version__} on {machine()}")
    for make, _ in FEATURES.values():
        make(300, 0)()
    if arguments.only in (None, "races"):
        races(arguments.seed)
    if arguments.only in (None, "targets"):
        jobs = [
            {"Job": name, "Result": cell(*measure(make, arguments.seed))}
            for name, make in (SPECIAL | HARD_SEARCHES).items()
        ]
        show("Other targets, and hard searches", [*start_up(), *jobs])
    if arguments.only in (None, "features"):
        features(arguments.sizes, arguments.seed)


if __name__ == "__main__":
    main()
