"""Three nights of a scheduled job: refit from the new file alone, gate, publish and score."""

import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import glr_dask as glr

FIRST_DAY, WINDOW_DAYS, LEAST_R2 = date(2026, 1, 1), 14, 0.8


def deliver(sales: Path, day: date) -> None:
    """Stand in for the system that writes each day's sales."""
    rng = np.random.default_rng(day.toordinal())
    price, region = rng.uniform(5, 20, 2_000), rng.choice(["north", "south", "west"], 2_000)
    revenue = 100 - 3 * price + 8 * (region == "south") + rng.normal(0, 4, 2_000)
    folder = sales / f"date={day}"
    folder.mkdir(parents=True)
    frame = pd.DataFrame({"id": range(2_000), "price": price, "region": region, "revenue": revenue})
    frame.to_parquet(folder / "sales.parquet")


def night(root: Path, today: date) -> None:
    """Fit the window that ends yesterday, and publish the model if it predicts today well."""
    window = [("date", ">=", today - timedelta(WINDOW_DAYS)), ("date", "<", today)]
    model = glr.LinearRegression(features=["price", "region"])
    model.fit(glr.scan_parquet(root / "sales", window), "revenue", store=root / "state")

    newest = glr.scan_parquet(root / "sales", [("date", "==", today)])
    r2 = model.evaluate(newest)["r2"]
    if not r2 >= LEAST_R2:
        raise SystemExit(f"{today}: r2 is {r2:.3f}, so the previous model stays.")
    model.save(root / "model.json")
    model.predict_parquet(newest, root / "scored", keep=["date", "id"], overwrite=True)
    report = model.report_
    print(f"{today}: read {report.files_read}, reused {report.files_reused} files; r2 {r2:.3f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for number in range(WINDOW_DAYS + 3):
            today = FIRST_DAY + timedelta(number)
            deliver(root / "sales", today)
            if number >= WINDOW_DAYS:
                night(root, today)
        print(glr.load(root / "model.json").summary())
        print(pd.read_parquet(root / "scored").head())


if __name__ == "__main__":
    main()
