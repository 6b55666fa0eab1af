"""Closed-form fits against exact arithmetic and scikit-learn."""

import json
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.preprocessing import PolynomialFeatures

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files

exact = np.vectorize(Fraction, otypes=[object])


def exact_solve(columns, y, weights=1, ridge=0):
    """The normal equations in rational arithmetic."""
    x = np.column_stack(columns)
    weighted = x.T * weights
    system = np.column_stack([weighted @ x + np.diag(ridge + 0 * x[0]), weighted @ exact(y)])
    for i in range(len(system)):
        system[i] /= system[i, i]
        for j in set(range(len(system))) - {i}:
            system[j] -= system[j, i] * system[i]
    return system[:, -1].astype(float)


def powers(x, degrees):
    return [exact(x) ** degree for degree in degrees]


def digits(found, certified):
    return -np.log10(np.max(np.abs(found / certified - 1)) + 1e-16)


NIST = "norris pontius noint1 noint2 filip longley wampler1 wampler2 wampler3 wampler4 wampler5"


@pytest.mark.parametrize("name", NIST.split())
@pytest.mark.parametrize("files", [1, 3, 7])
@pytest.mark.parametrize(("refine", "least"), [("auto", 10), (True, 13)])
def test_nist(shared_data, tmp_path, name, files, refine, least):
    facts = json.loads((shared_data / "nist/certified.json").read_text())[name]
    frame = pd.read_csv(shared_data / f"nist/{name}.csv", dtype=str).map(float)
    model = glr.LinearRegression(
        degree=facts["degree"], fit_intercept=facts["intercept"], refine=refine
    ).fit(write_files(frame, tmp_path, files), "y")
    found = coefficients(model)[not facts["intercept"] :]
    assert digits(found, np.array(facts["coef"], float)) >= least


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("mean", [0, 50, 1.7e9])
def test_polynomials_about_any_mean(tmp_path, mean, degree, intercept):
    rng = np.random.default_rng(degree)
    u = np.sort(rng.normal(size=90))
    x, y, w = mean + u * (1 + mean / 1e5), np.sin(u) + rng.normal(size=90), rng.random(90) + 0.1
    folder = write_files(pd.DataFrame({"x": x, "y": y, "w": w}), tmp_path, 4)
    model = glr.LinearRegression(degree=degree, fit_intercept=intercept).fit(folder, "y", "w")
    expected = exact_solve(powers(x, range(not intercept, degree + 1)), y, exact(w))
    assert_allclose(coefficients(model)[not intercept :], expected, rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_timestamps_beside_levels(intercept):
    frame = sample_frame(120).assign(a=lambda f: f.a * 30 + 1.7e9, b=lambda f: f.b + 1.6e9)
    model = glr.LinearRegression(features=["a", "b", "c"], fit_intercept=intercept).fit(frame, "y")
    dummies = pd.get_dummies(frame.c, drop_first=intercept, dtype=float).to_numpy().T
    columns = [np.ones(120)] * intercept + [frame.a, frame.b, *dummies]
    expected = exact_solve(list(map(exact, columns)), frame.y)
    assert_allclose(coefficients(model)[not intercept :], expected, rtol=1e-8)


def test_two_timestamps_and_no_intercept():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 2)) + 1.7e9, rng.normal(size=80)
    model = glr.LinearRegression(fit_intercept=False).fit(x, y)
    assert_allclose(model.coef_, exact_solve(list(exact(x.T)), y), rtol=1e-8)


def test_an_ill_conditioned_fit_takes_one_more_pass_and_gains_digits():
    x = np.arange(21.0)
    y = np.polyval(np.ones(6), x) + 1e6 * np.cos(3 * x) * (x % 2 - 0.5)
    y += np.polyval((1 - exact_solve(powers(x, range(6)), y))[::-1], x)
    model = glr.LinearRegression(degree=5).fit(x[:, None], y)
    assert model.report_.n_passes == 2
    assert digits(coefficients(model), exact_solve(powers(x, range(6)), y)) >= 13


@pytest.mark.parametrize("correlation", [0, 0.9, 0.999])
@pytest.mark.parametrize("noise", [0, 1])
def test_ordinary_data_takes_one_pass(correlation, noise):
    rng = np.random.default_rng(0)
    x = 3 + correlation * rng.normal(size=(20_000, 1))
    x = x + np.sqrt(1 - correlation**2) * rng.normal(size=(20_000, 30))
    truth = np.r_[rng.normal(size=10), np.zeros(20) if noise or not correlation else np.ones(20)]
    y = x @ truth + noise * rng.normal(size=len(x))
    model = glr.LinearRegression().fit(x, y)
    assert model.report_.n_passes == (1 if noise else 2)  # Rounding hides how perfect a fit is.
    assert_allclose(model.coef_, linear_model.LinearRegression().fit(x, y).coef_, atol=1e-8)


def test_float32_rows_are_summed_in_float64():
    rng = np.random.default_rng(0)
    x = rng.normal(100, 1, (600_000, 3)).astype("float32")
    y = (x @ [1, -2, 3] + rng.normal(size=len(x))).astype("float32")
    expected = linear_model.LinearRegression().fit(x.astype(float), y.astype(float))
    model = glr.LinearRegression().fit(da.from_array(x, 70_000), da.from_array(y, 90_000))
    assert_allclose(coefficients(model), coefficients(expected), rtol=1e-8)


def test_int8_values_do_not_overflow_at_degree_2():
    rng = np.random.default_rng(0)
    x, y = rng.integers(-128, 128, (300, 2), dtype="int8"), rng.normal(size=300)
    model = glr.LinearRegression(degree=2).fit(x, y)
    expanded = PolynomialFeatures(2, include_bias=False).fit_transform(x.astype(float))
    expected = linear_model.LinearRegression().fit(expanded, y)
    assert model.terms_ == ["x0", "x1", "x0^2", "x0:x1", "x1^2"]
    assert_allclose(coefficients(model), coefficients(expected), rtol=1e-8)


def test_collinear_columns_warn_and_still_predict():
    with pytest.warns(glr.CollinearityWarning, match="x1"):
        model = glr.LinearRegression().fit(
            [[1, 2], [2, 3], [3, 4], [4, 5], [5, 6]], [3, 5, 7, 9, 11]
        )
    assert model.report_.aliased == ["x1"]
    assert_allclose(model.predict([[6, 7], [7, 8]]), [13, 15])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "extra",
    [
        lambda f: 0.1 + 0 * f.a,
        lambda f: (f.a + 0.3) - f.a,
        lambda f: 1.7e9 + f.a - f.b,
        lambda f: 1e-9 * f.a + 3 * f.b,
        lambda f: f.c.map({"north": 0.1, "south": 0.7, "west": 1e3}),
        lambda f: f.c.map({"north": "x", "south": "x", "west": "y"}),
    ],
)
def test_a_dependent_column_is_aliased_and_changes_nothing(extra, weights):
    frame = sample_frame(100_000).assign(extra=extra, w=0.1)
    with pytest.warns(glr.CollinearityWarning, match="extra"):
        model = glr.LinearRegression(features=["a", "b", "c", "extra"]).fit(frame, "y", weights)
    plain = glr.LinearRegression(features=["a", "b", "c"]).fit(frame, "y")
    assert_allclose(coefficients(model), np.r_[coefficients(plain), 0], rtol=1e-9)


def test_a_nearly_dependent_column_is_kept():
    rng = np.random.default_rng(0)
    a, u, y = rng.normal(size=(3, 200))
    x = np.c_[a, a + 2e-6 * u]
    expected = exact_solve(list(exact(np.c_[np.ones(200), x].T)), y)
    assert_allclose(coefficients(glr.LinearRegression().fit(x, y)), expected, rtol=1e-8)


@given(st.integers(0, 10_000), st.lists(st.integers(0, 30), max_size=6), st.booleans())
def test_any_partitioning_with_weights_offsets_and_targets(seed, cuts, intercept):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 3)) * [1e-3, 1, 1e3] + np.arange(30)[:, None]
    y, w, offset = rng.normal(size=(30, 2)), rng.random(30) + 0.1, rng.normal(size=30)
    chunks = tuple(np.diff([0, *sorted(cuts), 30]))
    model = glr.LinearRegression(fit_intercept=intercept)
    model.fit(da.from_array(x, (chunks, 3)), y, w, offset=offset)
    columns = list(exact(np.c_[np.ones((30, int(intercept))), x].T))
    for target, found in zip(y.T, model.coef_, strict=True):
        assert_allclose(found, exact_solve(columns, target - offset, exact(w))[-3:], rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [1e-10, 1e-3, 10])
@pytest.mark.parametrize("shape", [(40, 5), (6, 12)])
def test_ridge_also_with_fewer_rows_than_columns(shape, alpha, intercept):
    rng = np.random.default_rng(0)
    x, y = rng.normal(2, 1, shape), rng.normal(size=shape[0])
    columns = list(exact(np.c_[np.ones((len(x), int(intercept))), x].T))
    expected = exact_solve(columns, y, ridge=exact([0] * intercept + [alpha] * shape[1]))
    model = glr.Ridge(alpha, fit_intercept=intercept).fit(x, y)
    assert_allclose(coefficients(model)[not intercept :], expected, rtol=1e-8)


def test_ridge_penalises_raw_polynomial_terms_and_every_level():
    frame = sample_frame(80).assign(a=lambda f: f.a + 1000)
    model = glr.Ridge(2.0, features=["a", "c"], degree=2).fit(frame, "y")
    one, a, square = powers(frame.a, range(3))
    levels = exact(pd.get_dummies(frame.c, dtype=float).to_numpy().T)
    expected = exact_solve([one, a, *levels, square], frame.y, ridge=exact([0, 2, 2, 2, 2, 2]))
    assert model.terms_ == ["a", "c[north]", "c[south]", "c[west]", "a^2"]
    assert_allclose(coefficients(model), expected, rtol=1e-8)


@pytest.mark.parametrize("refine", [False, True])
def test_sparse_columns_equal_dense_ones(refine):
    rng = np.random.default_rng(0)
    x, y = sp.random(900, 80, density=0.1, rng=rng), rng.normal(size=900)
    expected = linear_model.LinearRegression().fit(x.toarray(), y)
    model = glr.LinearRegression(refine=refine).fit(x, y)
    assert_allclose(coefficients(model), coefficients(expected), rtol=1e-8)


def test_a_pinned_reference_level():
    frame = sample_frame()
    model = glr.LinearRegression(features=["c"], reference={"c": "south"}).fit(frame, "y")
    means = frame.groupby("c").y.mean()
    assert model.terms_ == ["c[north]", "c[west]"]
    assert_allclose(coefficients(model), [means.south, *(means.drop("south") - means.south)])


def test_logit_linear_regression():
    frame = sample_frame().assign(share=lambda f: 1 / (1 + np.exp(-f.y)))
    model = glr.LogitLinearRegression(features=["a", "b"]).fit(frame, "share")
    expected = linear_model.LinearRegression().fit(frame[["a", "b"]], frame.y)
    assert_allclose(coefficients(model), coefficients(expected), rtol=1e-9)
    assert_allclose(model.predict(frame), 1 / (1 + np.exp(-expected.predict(frame[["a", "b"]]))))
    assert model.report_.n_passes == 1
    with pytest.raises(glr.DataError, match="LogisticRegression"):
        model.fit(frame, "label")


def test_values_whose_squares_overflow_are_refused():
    with pytest.raises(glr.DataError, match="x0.*overflow"):
        glr.LinearRegression().fit([[1e200], [3e200], [2e200]], [1, 2, 3])
