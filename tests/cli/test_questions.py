"""The commands that describe data, and that ask questions of models."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.cli.test_cli import FRAME, as_json, job, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("job")


def test_describe():
    found = as_json("describe data --filter id<100")
    assert found["a"]["mean"] == pytest.approx(FRAME.a[:100].mean())
    assert (found["c"]["n_levels"], found["c"]["mean"], found["id"]["max"]) == (3, None, 99)
    assert "n_missing" in run("describe data --columns a").stdout


def test_tests():
    small, large = (smf.ols(formula, FRAME).fit() for formula in ("y ~ a", "y ~ a + c"))
    p_value = pytest.approx(large.compare_f_test(small)[1])
    assert as_json("test model.json")["c"]["p_value"] == p_value
    assert as_json("test model.json c[south] c[west]=0")["p_value"] == p_value
    run("fit data --formula y~a -o small.json")
    found = as_json("test model.json --against small.json")
    assert found["statistic"] == pytest.approx(large.compare_lr_test(small)[0])
    assert "no coefficient" in run("test model.json d=0", 2).stderr


def test_compare():
    run("fit data --formula y~a -o small.json")
    found = as_json("compare small.json model.json")
    assert found["small.json"]["a"]["coef"] == pytest.approx(smf.ols("y ~ a", FRAME).fit().params.a)
    assert "c[west]" not in run("compare small.json model.json --terms a").stdout


def test_effects():
    found = as_json("effects model.json data --features a --by c")
    assert found["west,a"]["effect"] == pytest.approx(smf.ols("y ~ a + c", FRAME).fit().params.a)


def test_predict_gives_rates_for_an_exposure_of_1():
    run("fit data --target count --features a --family poisson --exposure w -o model.json")
    FRAME.drop(columns="w").to_parquet("new.parquet")
    assert "--offset 0" in run("predict model.json new.parquet -o scored", 1).stderr
    run("predict model.json new.parquet -o scored --exposure 1")
    model = glr.load("model.json")
    assert_allclose(pd.read_parquet("scored").prediction, model.predict(FRAME) / FRAME.w)
    assert model.predict({"a": 0, "w": 5}, exposure=1) == pytest.approx(np.exp(model.intercept_))
