"""Fit a linear model to a folder of Parquet files, check it, save it and predict with it."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import glr_dask as glr

DAYS, ROWS_PER_DAY = 8, 50_000
REGIONS = pd.Series({"east": 0.0, "north": 12.0, "south": -8.0, "west": 5.0})
TRUTH = "revenue = 200 - 3 price + 90 discount + 12 north - 8 south + 5 west + noise"


def write_sales(folder):
    """A file for each day, in Hive folders such as date=2026-01-01."""
    rng = np.random.default_rng(0)
    for day in range(1, DAYS + 1):
        price = rng.uniform(5, 40, ROWS_PER_DAY)
        discount = rng.uniform(0, 0.3, ROWS_PER_DAY)
        region = rng.choice(REGIONS.index, ROWS_PER_DAY)
        mean = 200 - 3 * price + 90 * discount + REGIONS[region].to_numpy()
        columns = {"price": price, "discount": discount, "region": region}
        file = folder / f"date=2026-01-{day:02}" / "part-0.parquet"
        file.parent.mkdir(parents=True)
        pd.DataFrame(columns | {"revenue": rng.normal(mean, 10)}).to_parquet(file)


def main(folder):
    sales = folder / "sales"
    write_sales(sales)
    print(f"Wrote {DAYS} Parquet files of {ROWS_PER_DAY:,} rows, in which\n{TRUTH}\n")

    # The files are streamed on Dask's threads, so memory does not grow with their number or size.
    week = glr.scan_parquet(sales, filters=[("date", "<=", "2026-01-07")])
    model = glr.LinearRegression(features=["price", "discount", "region"]).fit(week, "revenue")
    print(model.summary())

    held_out = model.evaluate(glr.scan_parquet(sales, filters=[("date", "=", "2026-01-08")]))
    print(f"\nOn the held-out day: R2 {held_out['r2']:.3f}, RMSE {held_out['rmse']:.2f}")

    model.save(folder / "model.json")
    offers = pd.DataFrame({"price": [10, 25], "discount": [0, 0.2], "region": ["north", "west"]})
    offers["prediction"] = glr.load(folder / "model.json").predict(offers)
    print(f"\nFrom the saved model:\n{offers.round(1).to_string(index=False)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
