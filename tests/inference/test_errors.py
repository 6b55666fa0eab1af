"""Multi-way clusters, HC2 and HC3, against statsmodels and plain matrix arithmetic."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import glr_dask as glr
from tests.helpers import sample_frame, write_files
from tests.inference.test_inference import FEATURES, matrix


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    return sample_frame(500).assign(
        firm=[f"firm {i}" for i in rng.integers(40, size=500)],
        year=rng.integers(12, size=500),
        state=rng.integers(30, size=500) * 10**12,
        w=rng.uniform(0.5, 2, 500),
        times=rng.integers(1, 4, 500),
    )


def by_shared_clusters(frame, columns, fit):
    """The products of every two rows' scores, if they share any cluster."""
    scores, bread = fit.model.score_obs(fit.params, scale=1), fit.normalized_cov_params
    shared = np.any([np.equal.outer(*[frame[c].factorize()[0]] * 2) for c in columns], axis=0)
    fewest, (n, p) = frame[columns].nunique().min(), scores.shape
    return fewest / (fewest - 1) * (n - 1) / (n - p) * bread @ scores.T @ shared @ scores @ bread


@pytest.mark.parametrize("columns", [["firm", "year"], ["state", "firm", "year"]])
@pytest.mark.parametrize(("family", "target"), [("gaussian", "y"), ("poisson", "count")])
def test_rows_that_share_any_cluster_are_multiplied_once(frame, tmp_path, columns, family, target):
    model = glr.GLM(family, features=FEATURES)
    model.fit(write_files(frame, tmp_path, 7), target, "w", cluster=columns)
    theirs = getattr(sm.families, family.title())()
    fit = sm.GLM(frame[target].to_numpy(), matrix(frame), theirs, var_weights=frame["w"].to_numpy())
    expected = by_shared_clusters(frame, columns, fit.fit(tol=1e-12))
    assert_allclose(model.covariance_, expected, 1e-5, 1e-9)
    table, test = model.coef_table(), stats.t(11) if family == "gaussian" else stats.norm
    assert_allclose(table["p_value"], 2 * test.sf(table["statistic"].abs()))


def test_a_negative_variance_of_two_way_clusters_is_mended(frame):
    rows = frame.head(36).assign(firm=np.arange(36) // 6, year=np.arange(36) % 6)
    rows["y"] = (-1.0) ** (rows["firm"] + rows["year"])
    fit = sm.GLM(rows["y"].to_numpy(), sm.add_constant(rows[["a"]].to_numpy())).fit()
    assert np.diagonal(by_shared_clusters(rows, ["firm", "year"], fit)).min() < 0
    model = glr.LinearRegression(features=["a"]).fit(rows, "y", cluster=["firm", "year"])
    assert np.linalg.eigvalsh(model.covariance_).min() > -1e-15


@pytest.mark.parametrize(("kind", "weight"), [("HC2", None), ("HC2", "w"), ("HC3", "w")])
def test_leverages_equal_statsmodels(frame, tmp_path, kind, weight):
    model = glr.LinearRegression(features=FEATURES, cov_type=kind)
    model.fit(write_files(frame, tmp_path), "y", weight)
    fit = sm.WLS(frame["y"], matrix(frame), frame[weight] if weight else 1).fit(cov_type=kind)
    assert_allclose(model.covariance_, fit.cov_params(), 1e-9)
    assert model.report_.n_passes == 2


def test_the_leverages_of_a_glm_are_those_of_its_last_weighted_fit(frame):
    fit = sm.GLM(frame["count"].to_numpy(), matrix(frame), sm.families.Poisson()).fit(tol=1e-12)
    scores = fit.model.score_obs(fit.params) / (1 - fit.get_hat_matrix_diag())[:, None]
    expected = fit.cov_params() @ scores.T @ scores @ fit.cov_params()
    model = glr.GLM("poisson", features=FEATURES, cov_type="HC3").fit(frame, "count")
    assert_allclose(model.covariance_, expected, 1e-5)


def test_leverages_of_frequency_weights_are_those_of_repeated_rows(frame):
    settings = {"features": FEATURES, "cov_type": "HC3"}
    weighted = glr.LinearRegression(weight_type="frequency", **settings).fit(frame, "y", "times")
    repeated = frame.loc[frame.index.repeat(frame["times"])]
    assert_allclose(
        weighted.covariance_, glr.LinearRegression(**settings).fit(repeated, "y").covariance_
    )


def test_a_row_with_a_term_of_its_own_leaves_the_other_errors_alone(frame):
    model = glr.LinearRegression(features=["a", "first"], cov_type="HC3")
    found = model.fit(frame.assign(first=frame.index == 0), "y").coef_table()["std_error"]
    expected = sm.OLS(frame["y"][1:], sm.add_constant(frame["a"][1:])).fit(cov_type="HC3").bse
    assert_allclose(found[:2], expected)


def test_leverages_are_refused_where_they_are_not_defined(frame):
    with pytest.raises(ValueError, match="leave cov_type out"):
        glr.LinearRegression(features=["a"], cov_type="HC2").fit(frame, "y", cluster="firm")
    with pytest.raises(glr.DataError, match="three or more classes"):
        glr.LogisticRegression(features=["a"], cov_type="HC2").fit(frame, "c")
