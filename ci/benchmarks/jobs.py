"""A nightly job: adding a day to a year of daily files, and scoring to Parquet.

The year is hard links to one file in the page cache, which flatters the fresh fit. Each added day
is a new file with new rows. The exit status is 1 if an answer is wrong.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import harness
import loading
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import CACHE, Data
from peers import coefficients

import glr_dask as glr

DAY, DAYS, SCORED_DAYS, RUNS = Data(100_000, 50), 365, 60, 3


def link_days(day, folder, count):
    folder.mkdir()
    for number in range(count):
        os.link(next(day.parquet().glob("*.parquet")), folder / f"day-{number:03}.parquet")
    return folder


def add_a_day(day, scratch):
    year = link_days(day, scratch / "year", DAYS)

    def fit(store=None):
        return glr.LinearRegression(features=day.features).fit(year, "y", store=store)

    fit(scratch / "store")
    times = []
    for number in range(DAYS, DAYS + RUNS):
        pq.write_table(day.table(day.rows, number), year / f"day-{number}.parquet")
        seconds, added = harness.best_time(lambda: fit(scratch / "store"), most=1)
        times.append(seconds)
    fresh_seconds, fresh = harness.best_time(fit, most=2, budget=10)
    error = harness.difference(coefficients(added), coefficients(fresh))
    speedup = fresh_seconds / min(times)
    print(
        f"- Adding a day of {day.rows:,} rows to {DAYS} takes {harness.duration(min(times))} and "
        f"reads {added.report_.files_read} of the files. A fresh fit takes "
        f"{harness.duration(fresh_seconds)}: {speedup:.1f}x (target 20x): "
        f"{harness.verdict(speedup >= 20)}. They differ by {error:.0e}."
    )
    return {"seconds": min(times), "fresh_seconds": fresh_seconds, "agrees": error <= 1e-10}


def score(day, scratch):
    folder, copies = link_days(day, scratch / "new", SCORED_DAYS), scratch / "copies"
    copies.mkdir()
    table = pq.read_table(day.parquet())
    model = glr.LinearRegression(features=day.features).fit(table, "y")
    expected = model.predict(table)

    def predict():
        model.predict_parquet(folder, scratch / "scored", keep=["shop"], overwrite=True)

    def read_and_write(file):
        kept = [batch["shop"] for batch in loading.batches(file, [*day.features, "shop"])]
        output = pa.table({"shop": pa.chunked_array(kept), "prediction": expected})
        pq.write_table(output, copies / file.name, use_dictionary=["shop"])

    seconds, _ = harness.best_time(predict, RUNS)
    floor, _ = harness.best_time(lambda: loading.on_threads(read_and_write, folder), RUNS)
    written = pq.read_table(scratch / "scored")["prediction"].to_numpy()
    error = harness.difference(written, np.tile(expected, SCORED_DAYS))
    print(
        f"- Scoring {len(written):,} rows to Parquet takes {harness.duration(seconds)}. Reading "
        f"the same columns and writing the same output takes {harness.duration(floor)}: "
        f"{seconds / floor:.2f}x (limit 1.3x): {harness.verdict(seconds <= 1.3 * floor)}."
    )
    return {"seconds": seconds, "floor_seconds": floor, "agrees": error <= 1e-10}


def main():
    options = harness.parser(__doc__).parse_args()
    day = replace(DAY.scaled(options.scale), seed=options.seed)
    day, results = replace(day, file_rows=day.rows), harness.Results("jobs", options)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        for job in (add_a_day, score):
            if not results.keep(job.__name__, job(day, Path(scratch)))["agrees"]:
                sys.exit(f"{job.__name__} gave a wrong answer.")


if __name__ == "__main__":
    main()
