"""Three nights of a scheduled job: check the data, refit, gate, publish and score.

On the second night a broken feed delivers prices in cents. The gate keeps the model in use.
"""

import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import glr_dask as glr

FIRST_DAY, WINDOW_DAYS, ROWS = date(2026, 1, 1), 14, 2_000
LEAST_R2, MOST_SKIPPED, WORSE_BY = 0.8, 0.05, 1.02


def deliver(sales: Path, day: date, in_cents: bool = False) -> None:
    """Stand in for the system that writes each day's sales."""
    rng = np.random.default_rng(day.toordinal())
    price, region = rng.uniform(5, 20, ROWS), rng.choice(["north", "south", "west"], ROWS)
    revenue = 100 - 3 * price + 8 * (region == "south") + rng.normal(0, 4, ROWS)
    price = np.where(rng.random(ROWS) < 0.01, np.nan, price * (100 if in_cents else 1))
    frame = pd.DataFrame({"id": range(ROWS), "price": price, "region": region, "revenue": revenue})
    folder = sales / f"date={day}"
    folder.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(folder / "sales.parquet")


def objections(figures: dict[str, float]) -> list[str]:
    """Each test is written so that NaN fails it."""
    skipped = figures["n_skipped"] / (figures["n_rows"] + figures["n_skipped"])
    tests = {
        f"r2 is {figures['r2']:.3f}": figures["r2"] >= LEAST_R2,
        f"{skipped:.0%} of the rows were skipped": skipped <= MOST_SKIPPED,
    }
    if "baseline_rmse" in figures:
        ratio = figures["rmse"] / figures["baseline_rmse"]
        tests[f"rmse is {ratio:.2f} times that of the model in use"] = ratio <= WORSE_BY
    return [objection for objection, passed in tests.items() if not passed]


def night(root: Path, today: date) -> None:
    newest, published = (
        glr.scan_parquet(root / "sales", [("date", "==", today)]),
        root / "model.json",
    )
    price = glr.describe(newest).loc["price"]
    print(f"{today}: {price['n_rows']:,} rows, {price['n_missing']} with no price")

    # Fit the window that ends yesterday. The store spares reading the days that it has seen.
    window = [("date", ">=", today - timedelta(WINDOW_DAYS)), ("date", "<", today)]
    model = glr.LinearRegression(features=["price", "region"], missing="drop", unseen="nan")
    model.fit(glr.scan_parquet(root / "sales", window), "revenue", store=root / "state")
    print(f"  read {model.report_.files_read} files, reused {model.report_.files_reused}")

    # Publish it only if it predicts today well, and about as well as the model in use.
    in_use = glr.load(published) if published.exists() else None
    if found := objections(model.evaluate(newest, baseline=in_use)):
        print(f"  rejected: {'; '.join(found)}")
    else:
        model.save(published)
        print("  published")

    # Score with whichever model is published. A rerun replaces only today's folder.
    counts = glr.load(published).predict_parquet(
        newest, root / "scored", keep=["id"], partition_by="date", overwrite=True
    )
    print(f"  scored {counts['n_rows']:,} rows, skipped {counts['n_skipped']}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        days = [FIRST_DAY + timedelta(number) for number in range(WINDOW_DAYS + 3)]
        for day in days:
            deliver(root / "sales", day)
        first, second, third = days[-3:]

        night(root, first)
        deliver(root / "sales", first, in_cents=True)
        night(root, second)
        deliver(root / "sales", first)  # The feed is mended, and the store sees the rewrite.
        night(root, third)

        model = glr.load(root / "model.json")
        print(f"\n{model.summary()}\n")
        by_region = model.evaluate(root / "sales" / f"date={third}", by="region")
        print(by_region[["n_rows", "rmse", "mean_observed", "mean_predicted"]])
        print(f"\n{pd.read_parquet(root / 'scored').groupby('date', observed=True).size()}")


if __name__ == "__main__":
    main()
