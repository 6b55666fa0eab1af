"""Saving and loading, the samples of each format, and damaged files."""

import json
import os
from contextlib import suppress
from functools import cache
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import NotFittedError

import glr_dask as glr
from glr_dask.storage import documents
from glr_dask.storage.store import Store
from tests.helpers import sample_frame
from tests.samples.make import HERE, ROWS

FRAME = sample_frame(300).assign(
    share=lambda frame: 1 / (1 + np.exp(-frame.y)),
    day=pd.date_range("2026-01-01", periods=3).repeat(100),
    flag=lambda frame: frame.label == 1,
)
ABC = {"features": ["a", "b", "c"]}
ESTIMATORS = [
    (glr.LinearRegression(**ABC, degree=2, cov_type="HC1"), "y"),
    (glr.LinearRegression(features=np.array(["a", "day"]), categorical=["day"]), ["y", "b"]),
    (glr.LinearRegression(formula="log(share) ~ a * c + I(b**2) + C(label)"), None),
    (glr.Ridge(np.float32(2), **ABC, bounds={"a": (None, 0.5), "b": (-np.inf, 0)}), "y"),
    (glr.Lasso(0.01, **ABC, penalty_weights={"c": 0}, reference={"c": "west"}), "y"),
    (glr.ElasticNet(0.01, **ABC, standardize=True), "y"),
    (glr.ConstrainedRegression(0.5, **ABC), "y"),
    (glr.LogitLinearRegression(**ABC), "share"),
    (glr.LogisticRegression(**ABC, class_weight={0: 2.0}), "label"),
    (glr.LogisticRegression(**ABC), "flag"),
    (glr.LogisticRegression(features=["a", "y"]), "c"),
    (glr.GLM("binomial", "probit", **ABC), "label"),
    (glr.GLM("tweedie", power=1.5, **ABC), "count"),
    (glr.GLM("negative_binomial", theta=2.0, **ABC, solver="gradient"), "count"),
    (glr.QuantileRegression([0.2, 0.8], **ABC), "y"),
    (glr.GLM("negative_binomial", features=["b"]), "count"),
    (glr.LogisticRegressionCV(alphas=[0.1, 0.01], cv=2, **ABC), "flag"),
    (glr.LinearRegression(formula="y ~ a | c + day:flag"), None),
    (glr.LinearRegression(formula="y ~ 1 | a ~ b"), None),
    (glr.HuberRegression(**ABC), "y"),
    (glr.Ridge(formula="y ~ bs(a, df=4) + qcut(b, 3) + c", missing="impute", min_count=99), None),
    (glr.GLMCV("poisson", alphas=[0.1, 0.01], cv=2, **ABC), "count"),
    (glr.LassoCV(alphas=5, **ABC), "y"),
    (glr.ElasticNetCV(alphas=5, l1_ratio=[0.3, 0.9], **ABC), "y"),
    (glr.PerGroup(glr.LinearRegression(features=["a"]), ["c", "flag"]), "y"),
    (glr.PerGroup(glr.LogisticRegression(features=["a"]), "day"), "label"),
]


def as_arrays(value):
    return (
        {k: as_arrays(v) for k, v in value.items()}
        if isinstance(value, dict)
        else np.asarray(value)
    )


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS)
def test_every_estimator_comes_back_the_same(tmp_path, estimator, y):
    path, again = tmp_path / "model.json", tmp_path / "again.json"
    estimator.fit(FRAME, y).save(path)
    loaded = glr.load(path)
    assert type(loaded) is type(estimator)
    assert_array_equal(loaded.predict(FRAME), estimator.predict(FRAME), strict=True)
    assert loaded.evaluate(FRAME) == estimator.evaluate(FRAME)
    assert str(loaded.summary()) == str(estimator.summary())
    assert loaded.report_ == estimator.report_
    for name in dir(estimator):
        if name.endswith("_") and name[0] != "_" and name != "model_" and hasattr(estimator, name):
            np.testing.assert_equal(*(as_arrays(getattr(m, name)) for m in (loaded, estimator)))
    loaded.save(again)
    assert strict(again.read_text()) == strict(path.read_text())
    assert_allclose(loaded.fit(FRAME, y).model_.coefficients, estimator.model_.coefficients)


def test_a_loaded_polynomial_keeps_its_digits():
    x = 1e6 + np.arange(200.0)
    y = (x - 1e6 - 80) ** 4 / 1e6
    url = f"memory://{uuid4().hex}/model.json"
    glr.LinearRegression(degree=4).fit(x[:, None], y).save(url)
    assert_allclose(glr.load(url).predict(x[:, None]), y, atol=1e-9)


def test_wide_sparse_models_and_statistics(tmp_path):
    X = sp.random_array((3000, 1100), density=0.01, rng=0).tocsr()
    y = X @ np.arange(1100.0)
    glr.statistics(X[:, :80], y).save(tmp_path / "sums.npz")
    narrow = glr.Ridge().fit(glr.Statistics.load(tmp_path / "sums.npz"))
    assert_allclose(narrow.coef_, linear_model.Ridge().fit(X[:, :80].toarray(), y).coef_, 1e-7)
    model = glr.Ridge().fit(X, y).save(tmp_path / "model.json")
    assert_array_equal(glr.load(tmp_path / "model.json").predict(X), model.predict(X))


def test_a_subclass_is_saved_as_its_base(tmp_path):
    class Mine(glr.Ridge):
        pass

    Mine(2.0).fit(ROWS, "y").save(tmp_path / "model.json")
    loaded = glr.load(tmp_path / "model.json")
    assert (type(loaded), loaded.alpha) == (glr.Ridge, 2.0)


def test_a_failed_save_keeps_the_previous_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    glr.Lasso().fit(ROWS, "y").save(path)
    previous = path.read_text()
    with pytest.raises(NotFittedError):
        glr.Ridge().save(path)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        glr.Ridge().fit(ROWS, "y").save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == [previous]


def test_saving_keeps_a_link_and_its_permissions(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(0o600)
    link.symlink_to(real)
    glr.Ridge().fit(ROWS, "y").save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert glr.load(real).report_.n_rows == 12


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("linear", "y ~ np.log(a) + I(a**2) + c", sm.families.Gaussian()),
        ("poisson", "y ~ a + c", sm.families.Poisson()),
        ("logistic", "I(1 * (c == 'q')) ~ a", sm.families.Binomial()),
    ],
)
def test_sample_models(name, formula, family):
    model, expected = (
        glr.load(HERE / f"model-v1-{name}.json"),
        smf.glm(formula, ROWS, family=family).fit(),
    )
    found = model.predict_proba(ROWS)[:, 1] if name == "logistic" else model.predict(ROWS)
    assert_allclose(found, expected.fittedvalues, 1e-5)
    assert_allclose(sorted(model.coef_table().std_error), sorted(expected.bse), 1e-4)


def test_sample_of_groups_and_of_cross_validation():
    expected = smf.ols("y ~ a * c", ROWS).fit().fittedvalues
    assert_allclose(glr.load(HERE / "model-v1-groups.json").predict(ROWS), expected)
    lasso = glr.load(HERE / "model-v1-lasso.json")
    assert_allclose(lasso.coef_, linear_model.Lasso(0.5).fit(ROWS[["a"]], ROWS.y).coef_)
    assert lasso.cv_deviance_.shape == (1, 2)


def test_sample_statistics():
    found = glr.Statistics.load(HERE / "statistics-v1.npz")
    assert (found.n_rows, found.terms) == (12, ["a", "c[p]", "c[q]"])
    assert_allclose([found.sum_y, *found.sum_xy], [101, ROWS.a @ ROWS.y, 35, 66])
    model = glr.LinearRegression().fit(found + glr.statistics(ROWS, "y"))
    assert_allclose(model.predict(ROWS), smf.ols("y ~ a + c", ROWS).fit().fittedvalues)


def test_sample_store():
    store = Store(HERE / "store")
    (entry,) = map(store.read, store.names)
    tally, summary = entry["summary"]
    assert (entry["file"].split("/")[-1], tally.n_rows) == ("rows.parquet", 12)
    means = summary.summaries[None].margins().means
    assert_allclose(means, [1, ROWS.a.mean(), ROWS.y.mean(), 0.5, 0.5])


@pytest.mark.parametrize(
    ("kind", "make", "load"),
    [
        ("model", lambda: glr.Ridge().fit(ROWS, "y"), glr.load),
        ("statistics", lambda: glr.statistics(ROWS, "y"), glr.Statistics.load),
    ],
)
def test_a_newer_version_is_named(tmp_path, monkeypatch, kind, make, load):
    with monkeypatch.context() as patch:
        patch.setitem(documents.VERSIONS, kind, 99)
        make().save(tmp_path / "file")
    with pytest.raises(glr.DataError, match="version 99.*Upgrade"):
        load(tmp_path / "file")


def test_one_format_is_not_taken_for_the_other():
    with pytest.raises(glr.DataError, match="not a glr_dask model"):
        glr.load(HERE / "statistics-v1.npz")
    with pytest.raises(glr.DataError, match="not a glr_dask statistics"):
        glr.Statistics.load(HERE / "model-v1-linear.json")


def in_memory(content):
    fsspec.filesystem("memory").pipe_file("/fuzzed", content)
    return "memory://fuzzed"


@settings(max_examples=200)
@given(st.booleans(), st.floats(0, 1), st.integers(0, 40) | st.just(10**6), st.binary(max_size=4))
def test_damaged_bytes_give_a_clear_error_or_the_same_values(is_model, place, cut, inserted):
    path = HERE / ("model-v1-linear.json" if is_model else "statistics-v1.npz")
    content = path.read_bytes()
    start = int(place * len(content))

    def values(where):
        return glr.load(where).predict(ROWS) if is_model else glr.Statistics.load(where).sum_xx

    try:
        found = values(in_memory(content[:start] + inserted + content[start + cut :]))
    except glr.DataError as error:
        assert "fuzzed" in str(error)
    else:
        assert_array_equal(found, values(path))


@cache
def sample_text(version):
    if version == 1:
        return (HERE / "model-v1-groups.json").read_text()
    glr.PerGroup(glr.LinearRegression(), "c").fit(ROWS, "y").save("memory://sample.json")
    return fsspec.filesystem("memory").read_text("/sample.json")


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


ODD_VALUES = [None, -1, 10**30, 0.5, "", "Model", "array", "load", "O", [], [[]], {}, {"$": "os"}]


@settings(max_examples=300)
@given(st.integers(1, 2), st.integers(0, 10**6), st.sampled_from(ODD_VALUES))
def test_malformed_content_under_a_good_checksum_raises_only_data_errors(version, choice, value):
    document = json.loads(sample_text(version))
    found = list(places(document["content"]))
    holder, key = found[choice % len(found)]
    holder[key] = value
    document["checksum"] = documents._checksum(document["content"])
    with suppress(glr.DataError):
        assert isinstance(glr.load(in_memory(json.dumps(document).encode())), glr.PerGroup)
