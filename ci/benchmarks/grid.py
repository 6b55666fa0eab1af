"""Every estimator, input and awkward shape, beside its fastest peer and the cost of reading.

All run in this process, already imported, with the files in the page cache. Each contestant is
credited with its best run within 0.3 seconds, so a slow peer runs once. glr_dask runs at least
twice, as its first run loads compiled loops; `cold-start` shows what compiling costs. Peers that
are far slower on a job are left out. The exit status is 1 if a cell fails, or if an answer
disagrees with the first peer's.
"""

import sys
import traceback
from functools import partial
from importlib import import_module
from statistics import geometric_mean

import harness
import tasks
from cells import OURS, READING, Cell, ColdCommand, Command, python
from datasets import Classes, Data, Gappy, Overdispersed, Ratings, Sorted, Targets, Words
from holders import (
    cluster,
    csv,
    dask_array,
    dask_frame,
    delta,
    few_columns,
    filtered,
    numpy,
    pandas,
    polars,
    remote,
)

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
    # Effects, instruments, learned terms, other losses and other inputs.
    "absorbed-two-way": Cell(tasks.ABSORBED, Data(MILLION, 4, levels=(50_000, 200))),
    "absorbed-poisson": Cell(tasks.ABSORBED_POISSON, Data(MILLION, 4, levels=(5_000, 30))),
    "instruments": Cell(tasks.INSTRUMENTS, Data(MILLION, 4)),
    "absorbed-instruments": Cell(tasks.ABSORBED_INSTRUMENTS, Data(MILLION, 4, levels=(5_000,))),
    "two-way-errors": Cell(tasks.TWO_WAY_ERRORS, Data(MILLION, 4, levels=(5_000, 30))),
    "splines": Cell(tasks.SPLINES, Data(MILLION, 3)),
    "imputed": Cell(tasks.IMPUTED, Gappy(MILLION, 10, null_share=0.05)),
    "quantile": Cell(tasks.QUANTILE, Data(250_000, 4)),
    "huber": Cell(tasks.HUBER, Data(MILLION, 4)),
    "estimated-theta": Cell(tasks.THETA, Overdispersed(MILLION, 8)),
    "ols-csv": Cell(tasks.OLS, NARROW, csv),
    "ols-delta": Cell(tasks.OLS, PLAIN, delta),
    "one-row": Cell(tasks.ONE_ROW, Data(2_000, 10), numpy),
    "per-group-logistic": Cell(tasks.PER_GROUP_LOGISTIC, Data(MILLION, 8, levels=(300,))),
    "repeated-rows": Cell(tasks.REPEATED, Data(2 * MILLION, 0, levels=(3, 6, 12, 40))),
    # Awkward shapes.
    "skewed-levels": Cell(tasks.MANY_LEVELS, Data(250_000, 2, levels=(50_000, 500), skew=1.3)),
    "100000-groups": Cell(tasks.SMALL_GROUPS, Data(2_500_000, 2, levels=(100_000,), skew=0)),
    "sparse-l1": Cell(tasks.SPARSE_L1, Words(50_000, 50_000), numpy),
    "lasso-more-columns-than-rows": Cell(tasks.WIDE_LASSO, Data(1_000, 2_000), numpy),
    "80-classes": Cell(tasks.MANY_CLASSES, Classes(40_000, 10)),
    "30-targets": Cell(tasks.MANY_TARGETS, Targets(MILLION, 8)),
    "20-categoricals": Cell(tasks.OLS_LEVELS, Data(250_000, 2, levels=(8,) * 20)),
    "long-strings": Cell(tasks.OLS_LEVELS, Data(MILLION, 4, levels=(500,), prefix="/page" * 40)),
    "sorted-by-level": Cell(tasks.POISSON_LEVELS, Sorted(MILLION, 4, levels=(300,))),
    "sorted-by-target": Cell(tasks.LOGISTIC, Sorted(MILLION, 8, by="label")),
    "rare-events": Cell(tasks.LOGISTIC_HARD, Data(MILLION, 8, intercept=-7)),
    "slopes-by-level": Cell(tasks.SLOPES_BY_LEVEL, Data(MILLION, 2, levels=(200,))),
    "non-negative": Cell(tasks.NON_NEGATIVE, PLAIN),
    "integer-features": Cell(tasks.OLS, Ratings(MILLION, 30)),
    "tiny-row-groups": Cell(tasks.OLS, Data(MILLION, 8, group_rows=1_000)),
    "5-of-200-columns": Cell(tasks.OLS, Data(250_000, 200, file_rows=10_000), few_columns),
    "filtered-hive": Cell(tasks.OLS, Data(2 * MILLION, 8), filtered),
    "gamma-polars": Cell(tasks.GAMMA, NARROW, polars),
    "categorical-cluster": Cell(tasks.LOGISTIC_LEVELS, MIXED, cluster),
    "logistic-remote": Cell(tasks.LOGISTIC, Data(MILLION, 8, file_rows=10_000), remote),
    "cold-start": ColdCommand(tasks.OLS, PLAIN),
}


def measure(cell, held, contestant):
    least = cell.our_runs if contestant == OURS else 1
    budget = 0.1 if contestant == READING else 0.3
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
        if name.startswith("small-"):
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
        "pyfixest",
    ):
        import_module(library)
    stored, results = harness.Results("grid", options), {}
    harness.print_heading()
    for name, cell in chosen.items():
        try:
            with cell.hold() as held:
                results[name] = stored.contest(name, cell, partial(measure, cell, held))
        except Exception:  # The other cells are still worth running.
            traceback.print_exc()
            harness.print_row(name, "FAILED")
        else:
            harness.print_result(name, results[name])
    print()
    print_large_targets(results)
    print_small_targets(results)
    if not options.names:
        print_help_target()
    print(f"\nResults are in {stored.file}", file=sys.stderr)
    return len(results) < len(chosen) or not all(result["agrees"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
