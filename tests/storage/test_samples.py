"""Files that earlier releases wrote open whole, and their stores are reused."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.samples import make
from tests.samples.make import HERE, MORE

FOLDERS = sorted(folder.name for folder in HERE.glob("v[0-9]*"))


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version, path.stem)
        for version in FOLDERS
        for path in sorted((HERE / version).glob("*.json"))
    ],
)
def test_a_model_says_all_that_it_said_when_it_was_saved(tmp_path, version, name):
    expected = json.loads((HERE / version / "expected.txt").read_text())[name]
    original = glr.load(HERE / version / f"{name}.json")
    for model in (original, original.save(tmp_path / "again") and glr.load(tmp_path / "again")):
        found = make.observed(model, make.SPARSE if name == "sparse" else MORE)
        for figure, values in expected["numbers"].items():
            assert_allclose(found["numbers"][figure], values, 1e-9, 1e-14, err_msg=figure)
        assert {key: found["texts"][key] for key in expected["texts"]} == expected["texts"]
        assert type(model).__name__ in str(model.summary())


@pytest.mark.parametrize("version", FOLDERS)
def test_statistics_fit_and_add_to_new_ones(version):
    for name, (estimator, fresh) in make.statistics().items():
        old = glr.Statistics.load(HERE / version / f"{name}.npz")
        assert (old.n_rows, old.terms) == (fresh.n_rows, fresh.terms)
        assert_allclose(
            np.c_[old.sum_xx, old.sum_xy], np.c_[fresh.sum_xx, fresh.sum_xy], 1e-9, 1e-6
        )
        expected = estimator.fit(fresh + fresh).predict(MORE)
        assert_allclose(estimator.fit(old + fresh).predict(MORE), expected)
