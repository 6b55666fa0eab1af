"""The negative binomial's theta, by maximum likelihood."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning

import glr_dask as glr
from tests.helpers import coefficients, write_files


def counts(n, theta, level=1.0):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=n), rng.uniform(0.5, 2, n)
    mean = level * years * np.exp(0.5 * x)
    y = rng.poisson(rng.gamma(theta, mean / theta))
    return pd.DataFrame({"x": x, "years": years, "y": y})


def fit(rows, *roles, **settings):
    model = glr.GLM("negative_binomial", features=["x"], **settings)
    return model.fit(rows, "y", *roles, exposure="years")


@pytest.mark.parametrize(
    ("n", "theta", "level", "passes"),
    [(150, 2, 3, 14), (3_000, 0.05, 1, 14), (3_000, 300, 1e3, 14), (40_000, 5, 0.5, 7)],
)
def test_theta_and_the_aic_equal_statsmodels(n, theta, level, passes):
    rows = counts(n, theta, level)
    model = fit(rows)
    oracle = sm.NegativeBinomial(rows.y, sm.add_constant(rows.x), exposure=rows.years)
    expected = oracle.fit([np.log(level), 0.5, 1 / theta], method="newton", tol=1e-12, disp=False)
    assert_allclose([*coefficients(model), 1 / model.theta_], expected.params, rtol=1e-6, atol=1e-7)
    assert_allclose(model.aic_, expected.aic, rtol=1e-9)
    assert model.report_.n_passes <= passes

    given = fit(rows, theta=model.theta_)
    assert_allclose(model.coef_table()["std_error"], given.coef_table()["std_error"], rtol=1e-5)
    assert_allclose([model.null_deviance_, model.aic_], [given.null_deviance_, given.aic_ + 2])


def test_a_weight_counts_as_copies_of_the_row():
    rows = counts(300, 2).assign(copies=np.arange(300) % 3 + 1)
    weighted, copied = fit(rows, "copies"), fit(rows.loc[rows.index.repeat(rows.copies)])
    assert_allclose([weighted.theta_, weighted.aic_], [copied.theta_, copied.aic_], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "penalty"),
    [(counts(500, 2), {"alpha": 0.1, "l1_ratio": 0.5}), (counts(100, 5, 10), {"alpha": 1})],
)
def test_under_a_penalty_theta_is_the_best_for_the_fitted_means(rows, penalty):
    model = fit(rows, **penalty)
    mean = model.predict(rows)
    best = optimize.minimize_scalar(
        lambda theta: -stats.nbinom.logpmf(rows.y, theta, theta / (theta + mean)).sum(), (1, 2)
    )
    assert_allclose(model.theta_, best.x, rtol=1e-5)
    assert_allclose(model.coef_, fit(rows, **penalty, theta=best.x).coef_, rtol=1e-5)


def test_counts_that_are_not_overdispersed_end_at_the_poisson_fit():
    rows = counts(2_000, 1)
    rows["y"] = np.random.default_rng(1).binomial(8, 1 / (1 + np.exp(-rows.x)))
    rows["years"] = 1.0
    with pytest.warns(ConvergenceWarning, match="not overdispersed"):
        model = fit(rows)
    poisson = glr.GLM("poisson", features=["x"]).fit(rows, "y")
    assert_allclose([*model.coef_, model.aic_], [*poisson.coef_, poisson.aic_ + 2], rtol=1e-6)
    assert model.theta_ >= 1e9 and model.report_.n_passes <= 14


def test_a_level_with_no_events_leaves_theta_to_the_others():
    rows = counts(600, 2).assign(c=["some"] * 590 + ["zero"] * 10)
    rows.loc[590:, "y"] = 0
    with pytest.warns(glr.SeparationWarning, match="zero"):
        model = glr.GLM("negative_binomial", features=["x", "c"]).fit(rows, "y", exposure="years")
    assert_allclose(model.theta_, fit(rows[:590]).theta_, rtol=1e-4)
    assert model.converged_ and model.report_.n_passes <= 30


def test_a_store_and_saving(tmp_path):
    rows = counts(900, 2)
    path, model = write_files(rows, tmp_path / "rows"), glr.GLM("negative_binomial", features=["x"])
    for _ in range(2):
        model.fit(path, "y", exposure="years", store=tmp_path / "store").save(tmp_path / "m.json")
        loaded = glr.load(tmp_path / "m.json")
        assert_allclose(loaded.theta_, fit(rows).theta_, rtol=1e-6)
        assert_allclose(loaded.evaluate(path)["deviance"], model.deviance_)
        assert loaded.theta is None


@pytest.mark.parametrize(
    "model", [glr.GLMCV("negative_binomial"), glr.PerGroup(glr.GLM("negative_binomial"), "years")]
)
def test_folds_and_groups_need_a_given_theta(model):
    with pytest.raises(ValueError, match="Give theta"):
        model.fit(counts(50, 2), "y")
