"""Fit an elastic net by distributed gradient steps, and compare it with the one-pass answer.

    python examples/cluster.py

This starts two worker processes. To use a real cluster, pass its address to `Client`, and put the
data where its workers can read it.
"""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import glr_dask as glr

PENALTY = {"alpha": 0.05, "l1_ratio": 0.8}


def write_data(folder: Path, n_files: int = 16, n_rows: int = 5_000) -> None:
    """Eight correlated features, of which three matter."""
    rng = np.random.default_rng(0)
    for number in range(n_files):
        X = rng.normal(size=(n_rows, 8)) + 0.5 * rng.normal(size=(n_rows, 1))
        frame = pd.DataFrame(X).add_prefix("x")
        frame["y"] = 1 + 2 * frame.x0 - frame.x3 + 0.5 * frame.x6 + rng.normal(size=n_rows)
        frame.to_parquet(folder / f"part-{number:02}.parquet")


def main() -> None:
    # Each gradient step is a pass over the data, and glr_dask logs a line for each pass.
    logger = logging.getLogger("glr_dask")
    logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.setLevel(logging.INFO)

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **private)
    with TemporaryDirectory() as folder, cluster, Client(cluster):
        write_data(Path(folder))
        print("By gradient steps, with the decoded rows kept on the workers:")
        stepped = glr.ElasticNet(**PENALTY, solver="gradient").fit(folder, "y")
        print("\nFrom the sufficient statistics:")
        direct = glr.ElasticNet(**PENALTY).fit(folder, "y")

    table = pd.DataFrame(
        {"gradient": stepped.coef_table()["coef"], "one pass": direct.coef_table()["coef"]}
    )
    difference = (table["gradient"] - table["one pass"]).abs().max()
    print(f"\n{table.round(6)}\n")
    print(f"{stepped.n_iter_} steps in {stepped.report_.n_passes} passes.")
    print(f"Largest difference from the one-pass answer: {difference:.1e}")


if __name__ == "__main__":  # Worker processes import this file.
    main()
