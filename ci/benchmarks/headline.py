"""Eleven common jobs beside their peers: time, peak memory and agreement.

Each contestant has a process of its own and is credited with its best of up to four runs, with the
files in the page cache. The exit status is 1 if an answer disagrees with the first peer's.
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
from cells import OURS, READING, Cell, dask_array, numpy, parquet
from datasets import Data, Words

DENSE = Data(5_000_000, 50)
MIXED = Data(5_000_000, 10, levels=(5, 12, 50, 200, 1_000))
OLS = tasks.OLS.but(peers=tasks.OLS.peers | {peers.BY_HAND: peers.by_hand})

CELLS = {
    "ols": Cell(OLS.but(peers=OLS.peers | {"glum": peers.glum()}), DENSE),
    "ols-categorical": Cell(tasks.OLS_LEVELS, MIXED),
    "ols-dask-array": Cell(OLS, Data(500_000, 400), dask_array),
    "ols-small": Cell(tasks.OLS_DEFAULT_PEER, Data(50_000), numpy),
    "logistic": Cell(tasks.LOGISTIC_GLUM, DENSE),
    "logistic-l1": Cell(tasks.LOGISTIC_L1, DENSE),
    "poisson-categorical": Cell(tasks.POISSON_LEVELS, MIXED),
    "logistic-sparse": Cell(tasks.LOGISTIC_SPARSE, Words(1_000_000, 100_000), numpy),
    "lasso-cv": Cell(tasks.cross_validated("LassoCV"), DENSE),
    "logistic-cv": Cell(tasks.logistic_cv(20), Data(1_000_000, 50)),
    "per-group": Cell(tasks.PER_GROUP, Data(5_000_000, 10, levels=(1_000,))),
}

# Imported before the clock starts, as a slow contestant runs only once.
LIBRARIES = {
    OURS: "glr_dask.estimators",
    READING: "pyarrow.parquet",
    tasks.SK: "sklearn.linear_model",
    peers.BY_HAND: "dask.array",
}


def peak_gigabytes():
    """Unlike getrusage's, this mark does not start from the parent process's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def measure(name, options, contestant):
    cell = CELLS[name].adjusted(options.scale, options.seed)
    import_module(LIBRARIES.get(contestant, contestant))
    with cell.hold() as held:
        function = cell.contestant(contestant, held)
        seconds, answer = harness.best_time(function, most=4, budget=6, quiet=contestant != OURS)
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
