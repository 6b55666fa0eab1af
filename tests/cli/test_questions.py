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


def test_a_tariff():
    run("fit data --formula count~a+c --family poisson --exposure w -o model.json")
    theirs = smf.poisson("count ~ a + c", FRAME, exposure=FRAME.w).fit(disp=0).params
    found = as_json("show model.json --relativities")
    assert found["c,west"]["relativity"] == pytest.approx(np.exp(theirs["c[T.west]"]), 1e-5)
    rates = glr.load("model.json").predict(FRAME, exposure=1)
    found = as_json("effects model.json data --exposure 1")
    assert found["a"]["effect"] == pytest.approx(theirs.a * rates.mean(), 1e-4)


def test_a_baseline_that_lacks_a_level_does_not_hold_a_model_back():
    run("fit data --formula y~a+c --filter c!=west -o stale.json")
    gate = "data --unseen nan --require rmse<=1.5*baseline"
    found = as_json(f"evaluate model.json --baseline stale.json {gate}")
    assert found["n_skipped"] == found["n_skipped_for_baseline"] == sum(FRAME.c == "west")
    assert "were skipped" in run(f"evaluate stale.json --baseline model.json {gate}", 3).stderr
    assert "were skipped" in run(f"evaluate stale.json --baseline stale.json {gate}", 3).stderr


def test_an_unknown_kind_of_errors_is_refused_with_the_known_ones():
    refusal = run("fit data --target y --cov-type HC9 -o model.json", 2).stderr
    assert "--cov-type" in refusal
    assert "HC3" in refusal


def test_terms_may_hold_commas():
    run("fit data --formula y~poly(a,2)+w+c -o model.json")
    assert len(as_json("show model.json --terms poly(a,2),w")["coefficients"]) == 3


def test_a_half_life_is_shown():
    assert "half-life in: id" in run("fit data --formula y~a --half-life id=50 -o m.json").stdout
    assert as_json("show m.json")["half_life_column"] == "id"


def test_advice_names_options():
    refusal = run("fit data --formula y~a|c --cov-type HC3 -o model.json", 2).stderr
    assert "--cov-type HC2 or HC3. Use --cov-type HC1, or --cluster." in refusal
