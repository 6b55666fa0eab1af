"""Write a sample of each format's present version, for every later release to open.

Run it when a format gets a new version, and keep the samples of the earlier ones.
"""

import shutil
from pathlib import Path

import fsspec
import pandas as pd

import glr_dask as glr
from glr_dask.storage import documents, store

HERE = Path(__file__).parent
ROWS = pd.DataFrame(
    {
        "a": [0.5, 1.0, 2.5, 3.0, 4.5, 5.0, 6.5, 7.0, 8.5, 9.0, 10.5, 11.0],
        "c": list("pqpqqpqppqqp"),
        "y": [1, 3, 2, 6, 9, 4, 12, 8, 7, 15, 21, 13],
    }
)
DATA = "memory://glr-samples/rows.parquet"


def main():
    models = {
        "linear": glr.LinearRegression(formula="y ~ log(a) + I(a**2) + c").fit(ROWS),
        "poisson": glr.GLM("poisson").fit(ROWS, "y"),
        "logistic": glr.LogisticRegression(features=["a"]).fit(ROWS, "c"),
        "lasso": glr.LassoCV(features=["a"], alphas=[0.5], cv=2).fit(ROWS, "y"),
        "groups": glr.PerGroup(glr.LinearRegression(), "c").fit(ROWS, "y"),
    }
    for name, model in models.items():
        model.save(HERE / f"model-v{documents.VERSIONS['model']}-{name}.json")
    glr.statistics(ROWS, "y").save(HERE / f"statistics-v{documents.VERSIONS['statistics']}.npz")
    shutil.rmtree(HERE / "store" / f"_glr_store_v{store.VERSION}", ignore_errors=True)
    ROWS.to_parquet(DATA)
    glr.LinearRegression().fit(DATA, "y", store=HERE / "store")
    fsspec.filesystem("memory").rm(DATA)


if __name__ == "__main__":
    main()
