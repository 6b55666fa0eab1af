"""Common jobs beside their peers: time, peak memory and agreement.

Each contestant has a process of its own and is credited with its best run within two seconds, with
the files in the page cache. glr_dask runs at least twice, as its first run loads compiled loops.
The exit status is 1 if an answer disagrees with the first peer's.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import harness
import peers
import tasks
from cells import OURS, READING, Cell
from datasets import Data, Words
from holders import dask_array, numpy, parquet

DENSE = Data(5_000_000, 50)
MIXED = Data(5_000_000, 10, levels=(5, 12, 50, 200, 1_000))

CELLS = {
    "ols": Cell(tasks.OLS.but(peers=tasks.OLS.peers | {"polars-ds": peers.polars_ds}), DENSE),
    "ols-categorical": Cell(tasks.OLS_LEVELS, MIXED),
    "ols-dask-array": Cell(tasks.OLS, Data(500_000, 400), dask_array),
    "ols-small": Cell(tasks.OLS_DEFAULT_PEER, Data(50_000), numpy),
    "logistic": Cell(tasks.LOGISTIC_GLUM, DENSE),
    "logistic-l1": Cell(tasks.LOGISTIC_L1, DENSE),
    "poisson-categorical": Cell(tasks.POISSON_LEVELS, MIXED),
    "logistic-sparse": Cell(tasks.LOGISTIC_SPARSE, Words(300_000, 100_000), numpy),
    "lasso-cv": Cell(tasks.cross_validated("LassoCV"), Data(1_000_000, 50)),
    "logistic-cv": Cell(tasks.logistic_cv(10), Data(500_000, 20)),
    "per-group": Cell(tasks.PER_GROUP, Data(5_000_000, 10, levels=(1_000,))),
    "per-group-logistic": Cell(tasks.PER_GROUP_LOGISTIC, Data(2_000_000, 10, levels=(1_000,))),
    "many-levels": Cell(tasks.MANY_LEVELS, Data(1_000_000, 2, levels=(200_000, 20_000, 50))),
    "absorbed-effects": Cell(tasks.ABSORBED, Data(5_000_000, 4, levels=(200_000, 1_000))),
    "only-categoricals": Cell(tasks.REPEATED, Data(10_000_000, 0, levels=(3, 6, 12, 40))),
}

# Imported before the clock starts, as a slow contestant runs only once.
LIBRARIES = {
    OURS: ["glr_dask.estimators"],
    READING: [],
    tasks.SK: ["sklearn.linear_model"],
    "polars-ds": ["polars_ds"],
    "Polars, glum": ["polars", "glum"],
}


def peak_gigabytes():
    """Unlike getrusage's, this mark does not start from the parent process's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def measure(name, options, contestant):
    cell = CELLS[name].adjusted(options.scale, options.seed)
    for library in LIBRARIES.get(contestant, [contestant]):
        import_module(library)
    least, budget = cell.our_runs if contestant == OURS else 1, 0.3 if contestant == READING else 2
    with cell.hold() as held:
        function = cell.contestant(contestant, held)
        seconds, answer = harness.best_time(function, least, 4, budget, quiet=contestant != OURS)
    return {"seconds": seconds, "peak_gb": peak_gigabytes()}, answer


def measure_apart(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def main():
    options, chosen = harness.choose(__doc__, CELLS)
    results = harness.Results("headline", options)
    harness.print_heading("peak memory", "peer's")
    for name, cell in chosen.items():
        streamed = cell.holder is parquet  # Otherwise the peak is that of making the input.
        if streamed:
            cell.data.parquet()
        result = results.contest(name, cell, partial(measure_apart, name, options))
        peaks = [result["contestants"][who]["peak_gb"] for who in (OURS, result["fastest"])]
        harness.print_result(name, result, *(f"{p:.2f} GB" if streamed else "" for p in peaks))
    print(f"\nResults are in {results.file}", file=sys.stderr)
    return not all(results.cells[name]["agrees"] for name in chosen)


if __name__ == "__main__":
    sys.exit(main())
