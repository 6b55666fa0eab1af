"""Groups are solved in bulk where they are easy, and each gets what a fit of its own would."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import glr_dask as glr
from glr_dask.fitting import groups
from tests.helpers import sample_frame, write_files

ABC = {"features": ["a", "b", "c"]}
CASES = [
    (glr.LinearRegression(**ABC, degree=2), "y", {"sample_weight": "w", "offset": "o"}),
    (glr.Ridge(3.0, **ABC), "y", {}),
    (glr.GLM("poisson", **ABC), "count", {"offset": "o"}),
    (glr.GLM("poisson", alpha=0.1, **ABC), "count", {"sample_weight": "w"}),
    (glr.GLM("gamma", **ABC, weight_type="frequency"), "amount", {"sample_weight": "w"}),
    (glr.GLM("gamma", "inverse", features=["c"]), "amount", {}),
    (glr.GLM("binomial", "probit", **ABC), "label", {}),
    (glr.LogisticRegression(**ABC, class_weight={"yes": 2}), "answer", {}),
    (glr.LogisticRegression(0.5, **ABC), "answer", {}),
]


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(1), sample_frame(2_400)
    amount = 1e4 * rng.gamma(5, np.exp(rows.a / 3))
    rows = rows.assign(g=rng.integers(6, size=2_400), amount=amount, w=rng.integers(1, 4, 2_400))
    answer = np.where(rows.label, "yes", "no")
    return rows.assign(b=rows.b + 1e3 * rows.g, o=rng.normal(size=2_400) / 4, answer=answer)


@pytest.fixture
def singly(monkeypatch):
    """The groups that were left to the general solver."""
    rows, original = [], groups._Table.fit
    monkeypatch.setattr(groups._Table, "fit", lambda t, *a: rows.append(a[0]) or original(t, *a))
    return rows


@pytest.mark.parametrize(("estimator", "target", "roles"), CASES)
def test_easy_groups_take_no_python_each(frame, tmp_path, singly, estimator, target, roles):
    rows = frame.assign(b=frame.b % 1e3) if estimator.degree > 1 else frame
    files = write_files(rows.sort_values("c"), tmp_path)  # So the files differ in their levels.
    model = glr.PerGroup(estimator, "g").fit(files, target, **roles)
    assert singly == []
    for key, own in rows.groupby("g"):
        single = clone(estimator).fit(own, target, **roles)
        assert_allclose(model.coefficients_.loc[key], single.coef_table().coef, 1e-5, 1e-9)
        assert_allclose(model.std_errors_.loc[key], single.coef_table().std_error, 1e-4)
        if target != "answer":
            assert_allclose(model.predict(own), single.predict(own), 1e-5, 1e-8)


def test_only_the_hard_groups_are_solved_singly(frame, singly):
    rows = frame.assign(count=frame["count"] * ((frame.g != 1) | (frame.c != "west")))
    rows.loc[rows.g == 4, "b"] = 2 * rows.a
    with pytest.warns(glr.SeparationWarning), pytest.warns(glr.CollinearityWarning):
        model = glr.PerGroup(glr.GLM("poisson", **ABC), "g").fit(rows, "count")
    assert singly == [1, 4]
    assert (model.report_.separated, model.report_.aliased) == (["c[west]"], ["b"])
    assert model.coefficients_.isna().sum().to_dict() == dict.fromkeys(model.coefficients_, 0) | {
        "b": 1
    }


@pytest.mark.parametrize(
    ("family", "bounds"), [("gaussian", None), ("gaussian", {"c": (-50, 50)}), ("poisson", None)]
)
@pytest.mark.parametrize(
    ("absent", "unknown"),
    [("south", ["c[south]"]), ("north", ["Intercept", "c[south]", "c[west]"])],
)
def test_a_coefficient_means_what_its_name_says_or_is_nan(frame, family, bounds, absent, unknown):
    rows = frame[(frame.g != 3) | (frame.c != absent)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", glr.CollinearityWarning)
        model = glr.PerGroup(glr.GLM(family, **ABC, bounds=bounds), "g").fit(rows, "count")
    found, own = model.coefficients_.loc[3], rows[rows.g == 3]
    assert list(found.index[found.isna()]) == unknown
    single = glr.GLM(family, **ABC).fit(own, "count")
    assert_allclose(found[["a", "b"]], single.coef_[:2], 1e-5)
    assert_allclose(model.predict(own), single.predict(own), 1e-4, 1e-6)


def test_groups_with_levels_of_their_own_are_solved_on_those():
    rng, shop = np.random.default_rng(0), np.arange(14_000) % 7_000  # Past the limit on one matrix.
    rows = pd.DataFrame({"town": shop // 100, "shop": shop, "y": rng.normal(size=len(shop))})
    estimator = glr.LinearRegression(features=["shop"], categorical=["shop"], fit_intercept=False)
    with pytest.warns(glr.CollinearityWarning):
        model = glr.PerGroup(estimator, "town").fit(rows, "y")
    assert_allclose(model.coefficients_.sum(), rows.groupby("shop").y.mean(), atol=1e-12)
