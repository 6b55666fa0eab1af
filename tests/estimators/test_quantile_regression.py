"""Quantile regression is exact, in a few passes, whatever the ties."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import glr_dask.estimators as glr
from glr_dask import CollinearityWarning, DataError
from glr_dask.matrix.block import DesignBlock
from glr_dask.summaries.sample import Sample
from tests.clusters import threaded_client
from tests.helpers import coefficients, sample_frame, write_files


def least_loss(frame, y, quantile, weight):
    """The optimum of the dual linear program, by HiGHS."""
    x = np.c_[np.ones(len(y)), pd.get_dummies(frame, drop_first=True).to_numpy(float)]
    bounds = np.c_[(quantile - 1) * weight, quantile * weight]
    return -linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=bounds, method="highs-ipm").fun


def awkward(kind, n=8_000):
    rng = np.random.default_rng(0)
    x, noise, code = rng.random(n), rng.standard_t(2, n), rng.integers(4, size=n)
    numbers, level = pd.DataFrame({"x": x}), np.array(list("abcd"))[code]
    rare = np.r_[["alone", "pair", "pair"], level[3:]]
    skewed = np.sort(np.exp(2 * rng.normal(size=(2, n))))
    return {
        "heavy tails": (numbers, x + (1 + x) * noise),
        "counts": (numbers, rng.poisson(np.exp(x)).astype(float)),
        "mostly zeros": (numbers, (rng.random(n) < 0.3 * x) * rng.gamma(1, 1e3, n)),
        "constant": (numbers, np.full(n, 7.3)),
        "only levels": (pd.DataFrame({"c": level}), rng.poisson(1 + code).astype(float)),
        "rare levels": (numbers.assign(c=rare), code + noise + 50 * (np.arange(n) < 3)),
        "one level tied": (numbers.assign(c=level), (code > 0) * (x + noise)),
        "scales apart": (pd.DataFrame({"c": level}), 30.0**code * rng.gamma(2, size=n)),
        "sorted and skewed": (numbers.assign(z=skewed[0]), skewed[1]),
    }[kind]


@pytest.mark.parametrize("quantile", [0.5, 0.95])
@pytest.mark.parametrize(
    "kind",
    [
        *("heavy tails", "counts", "mostly zeros", "constant", "only levels", "rare levels"),
        *("one level tied", "scales apart", "sorted and skewed"),
    ],
)
def test_the_loss_is_the_least_in_a_few_passes(kind, quantile, small_samples):
    frame, y = awkward(kind)
    model = glr.QuantileRegression(quantile).fit(frame, y)
    loss = len(y) * mean_pinball_loss(y, model.predict(frame), alpha=quantile)
    assert_allclose(loss, least_loss(frame, y, quantile, np.ones(len(y))), rtol=1e-9, atol=1e-9)
    assert_allclose(model.deviance_, 2 * loss, rtol=1e-9, atol=1e-9)
    assert 3 < model.report_.n_passes <= 8


def test_weights_and_an_offset(small_samples):
    (frame, y), rng = awkward("rare levels"), np.random.default_rng(1)
    weight, offset = np.exp(2 * rng.normal(size=len(y))), rng.normal(size=len(y))
    model = glr.QuantileRegression(0.2).fit(frame, y + offset, weight, offset=offset)
    fitted = model.predict(frame, offset=0 * offset)
    loss = weight.sum() * mean_pinball_loss(y, fitted, sample_weight=weight, alpha=0.2)
    assert_allclose(loss, least_loss(frame, y, 0.2, weight), rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_coefficients_equal_scikit_learns(intercept, convert):
    frame = sample_frame()
    x, y = frame[["a", "b"]].to_numpy(), frame["y"].to_numpy()
    ours = glr.QuantileRegression(0.3, fit_intercept=intercept).fit(convert(x), y)
    theirs = QuantileRegressor(quantile=0.3, alpha=0, fit_intercept=intercept).fit(x, y)
    assert_allclose(coefficients(ours), coefficients(theirs), atol=1e-9)


def test_an_outlier_of_any_size_counts_the_same(small_samples):
    frame, y = awkward("heavy tails")
    fits = [glr.QuantileRegression().fit(frame, np.r_[top, y[1:]]) for top in (1e3, 1e15)]
    assert_allclose(*map(coefficients, fits), rtol=1e-10)


def test_an_aliased_term_is_left_out():
    frame = sample_frame().eval("both = a + b")
    with pytest.warns(CollinearityWarning, match="both"):
        model = glr.QuantileRegression(features=["a", "b", "both"]).fit(frame, "y")
    plain = glr.QuantileRegression(features=["a", "b"]).fit(frame, "y")
    assert_allclose(model.coef_, [*plain.coef_, 0], atol=1e-10)


def test_a_spline_fits_as_its_columns_do(small_samples):
    frame, y = awkward("heavy tails")
    model = glr.QuantileRegression(formula="y ~ bs(x, knots=[0.5])").fit(frame.assign(y=y))
    basis = frame.assign(b=frame.x**2, c=frame.x**3, d=(frame.x - 0.5).clip(0) ** 3)
    assert_allclose(model.deviance_ / 2, least_loss(basis, y, 0.5, np.ones(len(y))), rtol=1e-9)


def test_a_list_of_quantiles_shares_its_passes(tmp_path, small_samples):
    frame, quantiles = sample_frame(6_000), [0.1, 0.5, 0.9]
    path, features = write_files(frame, tmp_path / "rows"), ["a", "b", "c"]
    model = glr.QuantileRegression(quantiles, features=features).fit(path, "y")
    singles = [glr.QuantileRegression(q, features=features).fit(frame, "y") for q in quantiles]
    assert_allclose(model.deviance_, [single.deviance_ for single in singles], rtol=1e-11)
    assert model.coef_.shape == (3, 4) and model.report_.n_passes <= 8
    assert_allclose(
        model.coef_table().loc[0.9, "std_error"], singles[2].coef_table()["std_error"], rtol=0.1
    )
    losses = [mean_pinball_loss(frame.y, s.predict(frame), alpha=s.quantile) for s in singles]
    assert_allclose(model.evaluate(path)["pinball"], np.mean(losses))

    model.save(tmp_path / "model.json")
    loaded = glr.load(tmp_path / "model.json")
    assert_allclose(loaded.predict(frame), model.predict(frame))
    assert_allclose(loaded.predict(path).compute(), model.predict(frame))
    assert "kernel sandwich" in str(loaded.summary())


def test_a_dask_frame_a_store_and_groups(tmp_path, small_samples):
    frame = sample_frame(6_000)
    path, model = (
        write_files(frame, tmp_path / "rows"),
        glr.QuantileRegression(0.77, features=["a"]),
    )
    expected = coefficients(model.fit(frame, "y"))
    assert_allclose(coefficients(model.fit(dd.from_pandas(frame, 5), "y")), expected, rtol=1e-9)
    for _ in range(2):
        stored = model.fit(path, "y", store=tmp_path / "store")
        assert_allclose(coefficients(stored), expected, rtol=1e-9)
    groups = glr.PerGroup(model, by="c").fit(path, "y")
    for name, rows in frame.groupby("c"):
        assert_allclose(groups.coefficients_.loc[name], coefficients(model.fit(rows, "y")), 1e-9)


def test_a_cluster_gives_the_same_fits(tmp_path, small_samples):
    path = write_files(sample_frame(3_000), tmp_path)
    models = [glr.QuantileRegression(), glr.HuberRegression(), glr.GLM("negative_binomial")]
    models = [model.set_params(features=["a"]) for model in models]
    expected = [model.fit(path, "count").deviance_ for model in models]
    with threaded_client():
        assert_allclose([model.fit(path, "count").deviance_ for model in models], expected)


def test_a_rare_level_has_the_error_of_its_few_rows():
    level = np.r_[np.repeat([f"rare {i}" for i in range(20)], 21), ["common"] * 15_000]
    y = np.random.default_rng(0).normal(size=len(level))
    table = glr.QuantileRegression().fit(pd.DataFrame({"c": level}), y).coef_table()
    assert_allclose(table["std_error"][1:].mean(), np.sqrt(np.pi / 2 / 21), rtol=0.2)


def test_standard_errors_are_powells_sandwich():
    frame, quantile = sample_frame(2_000), 0.75
    model = glr.QuantileRegression(quantile, features=["a", "b"]).fit(frame, "y")
    x, r = np.c_[np.ones(2_000), frame[["a", "b"]]], (frame.y - model.predict(frame)).to_numpy()
    z = stats.norm.ppf(quantile)
    span = (1.96**2 * 1.5 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / 2_000) ** (1 / 3)
    width = np.ptp(stats.norm.ppf([quantile - span, quantile + span]))
    width *= min(r.std(), stats.iqr(r) / 1.34)
    bread = np.linalg.inv(x.T * stats.norm.pdf(r, scale=width) @ x)
    expected = np.sqrt(np.diag(quantile * (1 - quantile) * bread @ x.T @ x @ bread))
    assert_allclose(model.coef_table()["std_error"], expected, rtol=0.01)

    robust = glr.QuantileRegression(quantile, features=["a", "b"], cov_type="HC1").fit(frame, "y")
    assert_allclose(robust.coef_table()["std_error"], expected, rtol=0.1)
    # Four copies of each row tell no more than one, which only clustered errors know.
    copies = pd.concat([frame.assign(row=frame.index)] * 4)
    clustered = model.fit(copies, "y", cluster="row")
    assert_allclose(clustered.coef_table()["std_error"], expected, rtol=0.2)


def test_a_sample_stays_within_its_limit_and_still_stands_for_all_rows():
    sample, rng = None, np.random.default_rng(0)
    for _ in range(300):
        y = rng.random(1_000)
        part = Sample.of(DesignBlock(1_000, targets=(y,)), (y,), 0.2 + y, limit=2_000, seed=0)
        sample = part if sample is None else sample + part
        assert sample.n_rows <= 2_000
    assert_allclose(sample.weight.sum(), 300_000, rtol=0.08)


@pytest.mark.parametrize("quantile", [0, 1, 90, np.nan, "median", None, [], [0.5, 1.5], [0.5, 0.5]])
def test_a_bad_quantile_is_refused(quantile):
    with pytest.raises(ValueError, match=r"quantile (must be between 0 and 1|holds a value twice)"):
        glr.QuantileRegression(quantile).fit([[1], [2], [3]], [1, 2, 4])


@pytest.mark.parametrize(
    "model",
    [
        glr.QuantileRegression(bounds={"a": (0, 1)}),
        glr.QuantileRegression(solver="gradient"),
        glr.QuantileRegression(absorb=["c"]),
        glr.HuberRegression(dispersion=2.0),
        glr.PerGroup(glr.QuantileRegression([0.1, 0.9]), by="c"),
    ],
    ids=repr,
)
def test_what_cannot_work_is_refused(model):
    with pytest.raises(ValueError, match=r"cannot combine|no dispersion"):
        model.fit(sample_frame(), "y")


def test_too_many_levels_get_advice_that_works():
    rows = pd.DataFrame({"code": np.arange(7_000).clip(500), "y": np.arange(7_000.0)})
    with pytest.raises(DataError, match="min_count"):
        glr.QuantileRegression(categorical=["code"]).fit(rows, "y")
    pooled = glr.QuantileRegression(categorical=["code"], min_count=2).fit(rows, "y")
    assert_allclose(pooled.predict(rows[:1]), 250)
