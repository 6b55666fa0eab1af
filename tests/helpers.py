"""Small tools that many tests share."""

import numpy as np
import pandas as pd


def write_files(frame, folder, count=3):
    """Write a DataFrame as several Parquet files, in row order. Returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for i, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
        frame.iloc[rows].to_parquet(folder / f"part-{i:03}.parquet", index=False)
    return folder


def coefficients(model):
    """The intercept, then the other coefficients, of our model or of scikit-learn's."""
    return np.r_[np.ravel(model.intercept_), np.ravel(model.coef_)]


def sample_frame(n=600, seed=0):
    """Numeric features a and b, a categorical c, and targets y, label and count."""
    rng = np.random.default_rng(seed)
    a, noise = rng.normal(size=(2, n))
    b = 5 + 0.5 * a + rng.normal(size=n)
    codes = rng.integers(3, size=n)
    eta = 0.8 * a - 0.4 * b + np.array([2.0, 2.5, 1.4])[codes]
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "c": np.array(["north", "south", "west"])[codes],
            "y": eta + noise,
            "label": (rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
            "count": rng.poisson(np.exp(eta)),
        }
    )
