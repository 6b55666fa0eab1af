"""Every estimator, input and awkward shape, beside its fastest peer and the cost of reading.

All run in this process, already imported, with the files in the page cache. Each contestant is
credited with its best run within a second, so a slow one runs once. Peers that are far slower on a
job are left out. The exit status is 1 if an answer disagrees with the first peer's.
"""

import sys
from functools import partial
from importlib import import_module
from statistics import geometric_mean

import harness
import tasks
from cells import (
    OURS,
    READING,
    Cell,
    Command,
    cluster,
    dask_array,
    dask_frame,
    numpy,
    pandas,
    python,
)
from datasets import Data, Words

MILLION, THOUSAND = 1_000_000, 1_000
PLAIN, SMALL = Data(MILLION), Data(THOUSAND, 10)
NARROW, MIXED = Data(MILLION, 8), Data(MILLION, 8, levels=(10, 300))

CELLS = {
    "ols-parquet": Cell(tasks.OLS, PLAIN),
    "weighted-parquet": Cell(tasks.WEIGHTED, PLAIN),
    "ridge-parquet": Cell(tasks.RIDGE, PLAIN),
    "lasso-parquet": Cell(tasks.LASSO, PLAIN),
    "constrained-parquet": Cell(tasks.CONSTRAINED, PLAIN),
    "logit-linear-parquet": Cell(tasks.LOGIT_LINEAR, PLAIN),
    "logistic-parquet": Cell(tasks.LOGISTIC, PLAIN),
    "multinomial-parquet": Cell(tasks.MULTINOMIAL, NARROW),
    "gamma-parquet": Cell(tasks.GAMMA, PLAIN),
    "tweedie-parquet": Cell(tasks.TWEEDIE, PLAIN),
    "elastic-net-cv-parquet": Cell(tasks.cross_validated("ElasticNetCV"), PLAIN),
    "logistic-cv-parquet": Cell(tasks.logistic_cv(4), NARROW),
    "per-group-parquet": Cell(tasks.PER_GROUP, Data(MILLION, 8, levels=(300,))),
    "ols-categorical": Cell(tasks.OLS_LEVELS, MIXED),
    "poisson-categorical": Cell(tasks.POISSON_LEVELS, MIXED),
    "polynomial": Cell(tasks.QUADRATIC, NARROW),
    "formula": Cell(tasks.FORMULA, Data(2 * MILLION, 4)),
    "robust-errors": Cell(tasks.ROBUST, PLAIN),
    "clustered-errors": Cell(tasks.CLUSTERED, PLAIN),
    "predict-parquet": Cell(tasks.PREDICT, PLAIN),
    "predict-numpy": Cell(tasks.PREDICT, PLAIN, numpy),
    "evaluate-parquet": Cell(tasks.EVALUATE, PLAIN),
    "evaluate-logistic": Cell(tasks.EVALUATE_LOGISTIC, PLAIN),
    "ols-dask-frame": Cell(tasks.OLS, PLAIN, dask_frame),
    "logistic-dask-frame": Cell(tasks.LOGISTIC, PLAIN, dask_frame),
    "elastic-net-dask-array": Cell(tasks.ELASTIC_NET, PLAIN, dask_array),
    "ols-pandas": Cell(tasks.OLS, PLAIN, pandas),
    "poisson-pandas": Cell(tasks.POISSON, PLAIN, pandas),
    "ols-numpy": Cell(tasks.OLS, PLAIN, numpy),
    "logistic-numpy": Cell(tasks.LOGISTIC, PLAIN, numpy),
    "logistic-sparse": Cell(tasks.LOGISTIC_SPARSE, Words(100_000, 20_000), numpy),
    "logistic-cluster": Cell(tasks.LOGISTIC, PLAIN, cluster),
    "ols-command-line": Command(tasks.OLS, PLAIN),
    "ols-20-million": Cell(tasks.OLS, Data(20 * MILLION, 3)),
    "ridge-300-columns": Cell(tasks.RIDGE, Data(100_000, 300), numpy),
    "ridge-3000-columns": Cell(tasks.RIDGE, Data(10_000, 3_000), numpy),
    "ols-float32": Cell(tasks.OLS.but(tolerance=1e-3), Data(MILLION, dtype="float32")),
    "ols-nulls": Cell(
        tasks.OLS.but(parameters={"missing": "drop"}), Data(MILLION, null_share=0.005)
    ),
    "ols-zstd": Cell(tasks.OLS, Data(MILLION, compression="zstd")),
    "ols-5000-files": Cell(tasks.OLS, Data(MILLION, 8, file_rows=200)),
    "ols-one-file": Cell(tasks.OLS, Data(4 * MILLION, 10, file_rows=4 * MILLION)),
    "logistic-badly-scaled": Cell(tasks.LOGISTIC_HARD, Data(MILLION, decades=5)),
    "logistic-correlated": Cell(tasks.LOGISTIC_HARD, Data(MILLION, correlation=0.999)),
    "small-ols": Cell(tasks.OLS_DEFAULT_PEER, SMALL, numpy),
    "small-ridge-pandas": Cell(tasks.RIDGE, SMALL, pandas),
    "small-lasso": Cell(tasks.LASSO, SMALL, numpy),
    "small-logistic": Cell(tasks.LOGISTIC, SMALL, numpy),
    "small-poisson": Cell(tasks.POISSON, SMALL, numpy),
}


def measure(cell, held, contestant):
    # A cluster's workers import glr_dask during their first fit.
    least = 2 if cell.holder is cluster and contestant == OURS else 1
    budget = 0.3 if contestant == READING else 1
    function = cell.contestant(contestant, held)
    seconds, answer = harness.best_time(function, least, budget=budget, quiet=contestant != OURS)
    return {"seconds": seconds}, answer


def print_large_targets(results):
    speedups = {
        name: r["speedup"] for name, r in results.items() if CELLS[name].data.rows >= MILLION
    }
    if speedups:
        mean = geometric_mean(speedups.values())
        worst = sorted(speedups, key=speedups.get)[:5]
        print(f"- From a million rows up, the geometric mean is {mean:.2f}x", end=" ")
        print(f"(target 3x): {harness.verdict(mean >= 3)}.")
        print(
            "- The worst are", ", ".join(f"{name} {speedups[name]:.2f}x" for name in worst), end=" "
        )
        print(f"(target 1x): {harness.verdict(speedups[worst[0]] >= 1)}.")


def print_small_targets(results):
    for name, result in results.items():
        if CELLS[name].data.rows == THOUSAND:
            times = {who: figures["seconds"] for who, figures in result["contestants"].items()}
            limit = max(2 * min(times[who] for who in times if who.startswith(tasks.SK)), 0.005)
            print(f"- {name} takes {harness.duration(times[OURS])}", end=" ")
            print(f"(limit {harness.duration(limit)}): {harness.verdict(times[OURS] <= limit)}.")


def print_help_target():
    ours, _ = harness.best_time(partial(python, "-m", "glr_dask", "--help"), least=2)
    theirs, _ = harness.best_time(partial(python, "-c", "import sklearn.linear_model"), least=2)
    print(f"- `glr-dask --help` takes {ours / theirs:.2f} of the time of importing", end=" ")
    print(f"`sklearn.linear_model` (limit 0.3): {harness.verdict(ours < 0.3 * theirs)}.")


def main():
    options, chosen = harness.choose(__doc__, CELLS)
    for library in (
        "glr_dask.estimators",
        "dask.array",
        "dask.dataframe",
        "glum",
        "statsmodels.api",
    ):
        import_module(library)
    stored, results = harness.Results("grid", options), {}
    harness.print_heading()
    for name, cell in chosen.items():
        with cell.hold() as held:
            results[name] = stored.contest(name, cell, partial(measure, cell, held))
        harness.print_result(name, results[name])
    print()
    print_large_targets(results)
    print_small_targets(results)
    if not options.names:
        print_help_target()
    print(f"\nResults are in {stored.file}", file=sys.stderr)
    return not all(result["agrees"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
