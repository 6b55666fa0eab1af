"""A motor tariff on generated data: claim frequency, claim size, and the premium from both.

python examples/claims.py [PICTURE]

It draws its curves in PICTURE, by default tariff.png, and needs `pip install glr-dask[plot]`.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import glr_dask as glr

POLICIES = 50_000
AREAS = {"rural": 0.8, "town": 1.0, "city": 1.4}  # The true claim rates, relative to a town's.
MAKES = {"Alder": 1.0, "Birch": 0.85, "Cedar": 1.3}


def write_policies(path: Path) -> None:
    """A folder for each year. Each driver has a risk of their own, which no column shows."""
    rng = np.random.default_rng(0)
    area = pd.Series(rng.choice(list(AREAS), POLICIES, p=[0.25, 0.45, 0.3]))
    make = pd.Series(rng.choice(list(MAKES), POLICIES, p=[0.5, 0.3, 0.2]))
    make = make.mask(rng.random(POLICIES) < 0.05, [f"Kit car {i % 99}" for i in range(POLICIES)])
    first_age, power = rng.integers(18, 80, POLICIES), rng.lognormal(4.4, 0.3, POLICIES)
    mileage, risk = rng.gamma(6, 2, POLICIES), rng.gamma(1.0, 1.0, POLICIES)
    for year in range(2022, 2026):
        age, years = first_age + year - 2022, rng.uniform(0.1, 1, POLICIES)
        by_age = 1 + 1.8 * np.exp((18 - age) / 6) + 0.6 * np.exp((age - 82) / 7)
        rate = 0.12 * by_age * area.map(AREAS) * make.map(MAKES).fillna(1.5) * (power / 80) ** 0.5
        claims = rng.poisson(rate * np.exp(0.03 * (mileage - 12)) * risk * years)
        size = 1_800 * (power / 80) ** 0.4 * np.where(area == "city", 0.9, 1)
        policies = {
            "policy": np.arange(POLICIES),
            "area": area,
            "make": make,
            "age": age,
            "power": power,
            "mileage": np.where(rng.random(POLICIES) < 0.2, np.nan, mileage),  # Often not stated.
            "years": years,
            "claims": claims,
            "mean_cost": rng.gamma(1.5 * claims, size / 1.5) / claims.clip(1),
        }
        (path / f"year={year}").mkdir()
        pd.DataFrame(policies).to_parquet(path / f"year={year}" / "policies.parquet")


def main(path: Path, picture: str) -> None:
    write_policies(path)
    past = glr.scan_parquet(path, filters=[("year", "<", 2025)])
    latest = glr.scan_parquet(path, filters=[("year", "==", 2025)])

    # Claims a year: a curve in age, bands of power, rare makes pooled, and gaps in mileage filled.
    terms = {
        "formula": "claims ~ ns(age, df=6) + cut(power, [60, 80, 110]) + area + make + mileage",
        "missing": "impute",
        "min_count": 500,
        "reference": "largest",
    }
    # The hidden risk ties a policy's years together, so the errors are clustered by policy.
    frequency = glr.GLM("poisson", **terms).fit(past, exposure="years", cluster="policy")
    print("Which factors matter:", frequency.anova().round(4), sep="\n")
    print("\nRelativities:", frequency.relativities().round(3), sep="\n")

    # It also makes the counts vary more than a Poisson's. Its true shape, theta, is 1.
    spread = glr.GLM("negative_binomial", **terms).fit(past, exposure="years")
    print(f"\nA negative binomial finds theta = {spread.theta_:.2f}.")

    print("\nOn 2025, which the fit has not seen:")
    print(frequency.evaluate(latest, by="area")[["mean_observed", "mean_predicted", "gini"]])

    # The cost of a claim: its mean, and the amount that one claim in twenty exceeds.
    cost = "mean_cost ~ log(power) + area"
    claimed = glr.scan_parquet(path, filters=[("claims", ">", 0)])
    single = glr.scan_parquet(path, filters=[("claims", "==", 1)])
    severity = glr.GLM("gamma", formula=cost).fit(claimed, sample_weight="claims")
    large = glr.QuantileRegression(0.95, formula=cost).fit(single)

    # Quotes come as raw columns, with a make that is new and a mileage that is not stated.
    quotes = pd.DataFrame(
        {
            "age": [19, 45, 78],
            "power": [120, 75, 55],
            "area": ["city", "town", "rural"],
            "make": ["Cedar", "Alder", "Zephyr"],
            "mileage": [15, 12, None],
            "years": 1.0,
        }
    )
    priced = quotes.assign(
        frequency=frequency.predict(quotes),
        severity=severity.predict(quotes),
        large_claim=large.predict(quotes),
    )
    print("\nThe pure premium for a year:")
    print(priced.eval("premium = frequency * severity").round(2).to_string(index=False))

    figure = Figure(figsize=(14, 8), layout="constrained")
    axes = figure.subplots(2, 3).ravel()
    for feature, ax in zip(["age", "power", "make", "area"], axes, strict=False):
        frequency.plot_term(feature, ax=ax).set_title(f"Frequency by {feature}")
    severity.plot_term("power", ax=axes[4]).set_title("Cost of a claim by power")
    frequency.plot_calibration(latest, ax=axes[5]).set_title("Frequency in 2025")
    figure.savefig(picture)
    print(f"\nThe curves are in {picture}.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1] if sys.argv[1:] else "tariff.png")
