"""On large Parquet data a fit starts from a few files. Whatever they hold, the answer is exact."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files

FEATURES, FILES, ROWS = ["a", "b"], 20, 200_000
HEAD = np.isin(np.arange(ROWS) // (ROWS // FILES), [5, 15])


@pytest.fixture(autouse=True)
def every_dataset_is_large(monkeypatch):
    monkeypatch.setattr("glr_dask.fitting.head_start._HEAD_BYTES", 0)
    monkeypatch.setattr("glr_dask.sources.files.tasks._TASK_BYTES", (1, 1))
    monkeypatch.setattr("glr_dask.sources.files.source.FileSource._split", lambda _, pieces: pieces)


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    return sample_frame(ROWS).assign(w=rng.integers(1, 4, ROWS), o=rng.normal(size=ROWS) / 5)


def assert_as_in_memory(model, frame, folder, target="label", **roles):
    expected = type(model)(**model.get_params()).fit(frame, target, **roles)
    model.fit(write_files(frame, folder, FILES), target, **roles)
    assert_allclose(coefficients(model), coefficients(expected), rtol=1e-6, atol=1e-7)
    assert_allclose(model.coef_table().std_error, expected.coef_table().std_error, rtol=1e-5)
    assert_allclose(model.dispersion_, expected.dispersion_, rtol=1e-5)
    for name in ("deviance_", "null_deviance_", "aic_", "df_residual_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-7)
    assert model.report_.n_rows == expected.report_.n_rows
    assert model.report_.aliased == expected.report_.aliased
    return model.report_


@pytest.mark.parametrize(("target", "family"), [("label", "Binomial"), ("count", "Poisson")])
def test_two_passes_are_enough(tmp_path, target, family):
    frame = sample_frame(1_000_000)
    model = glr.GLM(family=family.lower(), features=FEATURES)
    model.fit(write_files(frame, tmp_path, FILES), target)
    x = sm.add_constant(frame[FEATURES])
    expected = sm.GLM(frame[target], x, getattr(sm.families, family)()).fit(tol=1e-12)
    assert model.report_.n_passes == 2
    assert_allclose(coefficients(model), expected.params, rtol=1e-8)
    assert_allclose(model.coef_table().std_error, expected.bse, rtol=1e-5)
    found = [model.aic_, model.deviance_, model.null_deviance_]
    assert_allclose(found, [expected.aic, expected.deviance, expected.null_deviance], rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "target", "roles"),
    [
        (glr.LogisticRegression(C=1e-4, l1_ratio=0.5), "label", {}),
        (glr.LogisticRegression(C=1e-4, standardize=True), "label", {}),
        (glr.LogisticRegression(class_weight={0: 3}, cov_type="HC1"), "label", {}),
        (glr.LogisticRegression(class_weight="balanced"), "label", {}),
        (glr.LogisticRegression(fit_intercept=False, persist=True), "label", {}),
        (glr.LogisticRegression(bounds={"a": (None, 0.5)}, degree=2), "label", {}),
        (glr.LogisticRegression(), "c", {}),
        (glr.GLM(family="binomial", link="probit"), "label", {"sample_weight": "w"}),
        (glr.GLM(family="poisson"), "count", {"sample_weight": "w", "offset": "o"}),
        (glr.GLM(family="tweedie", power=1.5), "count", {}),
        (glr.LinearRegression(solver="newton"), "y", {"sample_weight": "w"}),
    ],
)
def test_every_option_holds(frame, tmp_path, model, target, roles):
    assert_as_in_memory(model.set_params(features=FEATURES), frame, tmp_path, target, **roles)


UNLIKE_HEADS = {
    "one class": lambda f: f.assign(label=f.label * ~HEAD),
    "lacks a class": lambda f: f.assign(label=f.label + 2 * (~HEAD & (f.c == "west"))),
    "other slopes": lambda f: f.assign(a=np.where(HEAD, -f.a, f.a)),
    "constant": lambda f: f.assign(a=f.a * ~HEAD),
    "collinear": lambda f: f.assign(b=np.where(HEAD, 2 * f.a, f.b)),
    "tiny": lambda f: f.assign(a=f.a * np.where(HEAD, 1e-4, 1)),
    "past float32": lambda f: f.assign(b=f.b * np.where(HEAD, 1, 1e25)),
    "separated": lambda f: f.assign(label=np.where(HEAD, f.a > 0, f.label)),
    "all missing": lambda f: f.assign(a=f.a.mask(HEAD)),
    "complete": lambda f: f.assign(a=f.a.mask(~HEAD & (f.c == "west"))),
    "sorted": lambda f: f.sort_values("a"),
}


@pytest.mark.parametrize("change", UNLIKE_HEADS.values(), ids=UNLIKE_HEADS)
def test_a_head_unlike_the_rest_costs_only_passes(frame, tmp_path, change):
    model = glr.LogisticRegression(features=FEATURES, missing="drop")
    assert assert_as_in_memory(model, change(frame), tmp_path).n_passes <= 8


def test_aliases_are_found(frame, tmp_path):
    model = glr.LogisticRegression(features=[*FEATURES, "sum"])
    with pytest.warns(glr.CollinearityWarning):
        report = assert_as_in_memory(model, frame.assign(sum=frame.a + frame.b), tmp_path)
    assert report.aliased == ["sum"]


@pytest.mark.parametrize(("value", "problem"), [(np.inf, "infinite"), (np.nan, "missing")])
def test_a_bad_value_outside_the_head_is_named(frame, tmp_path, value, problem):
    frame.loc[ROWS - 1, "b"] = value
    with pytest.raises(glr.DataError, match=f"'b' in .*part-019.* has {problem}"):
        glr.LogisticRegression(features=FEATURES).fit(write_files(frame, tmp_path, FILES), "label")
