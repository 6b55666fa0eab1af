"""Claim counts of motor policies that ran for different lengths of time, on generated data.

python examples/claims.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import glr_dask as glr

POLICIES = 30_000
AREAS = {"rural": 1.0, "town": 1.25, "city": 1.7}  # The true claim rates, relative to rural.


def write_policies(folder: Path) -> None:
    """A file for each year. Each driver has a risk of their own, which no column shows."""
    rng = np.random.default_rng(0)
    area, age = rng.choice(list(AREAS), POLICIES), rng.integers(18, 75, POLICIES)
    power, risk = rng.lognormal(4.4, 0.3, POLICIES), rng.gamma(1.0, 1.0, POLICIES)
    rate = 0.15 * pd.Series(area).map(AREAS) * np.where(age < 25, 2, 1) * (power / 80) ** 0.5 * risk
    for year in range(2022, 2026):
        exposure = rng.uniform(0.1, 1, POLICIES)
        policies = {
            "policy": np.arange(POLICIES),
            "area": area,
            "age": age + year - 2022,
            "new_driver": age < 25,
            "power": power,
            "log_exposure": np.log(exposure),
            "claims": rng.poisson(rate * exposure),
        }
        pd.DataFrame(policies).to_parquet(folder / f"{year}.parquet")


def main(folder: Path) -> None:
    write_policies(folder)
    terms = {"formula": "claims ~ area + new_driver + log(power)", "reference": {"area": "rural"}}

    # With the logarithm of the exposure as an offset, the model is one of claims per year.
    poisson = glr.GLM(family="poisson", **terms).fit(folder, offset="log_exposure")
    print(poisson.summary())

    # Hidden risk makes counts vary more than a Poisson's, and ties a policy's years together.
    quasi = glr.GLM(family="poisson", dispersion="pearson", **terms)
    quasi.fit(folder, offset="log_exposure")
    clustered = glr.GLM(family="poisson", **terms)
    clustered.fit(folder, offset="log_exposure", cluster="policy")
    models = {"Poisson": poisson, "quasi-Poisson": quasi, "clustered": clustered}
    print(f"\nStandard errors (the estimated dispersion is {quasi.dispersion_:.2f}):")
    print(pd.DataFrame({name: model.coef_table()["std_error"] for name, model in models.items()}))

    print("\nRate ratios, with 95% intervals:")
    print(np.exp(clustered.coef_table()[["coef", "ci_low", "ci_high"]]).round(3))

    quotes = pd.DataFrame({"area": ["rural", "city"], "new_driver": [False, True], "power": 80})
    print("\nExpected claims in a full year:")
    print(quotes.join(clustered.predict_interval(quotes.assign(log_exposure=0.0))))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
