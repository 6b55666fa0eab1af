"""Standard errors, tests and intervals against statsmodels and plain matrix arithmetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

import glr_dask as glr
from tests.helpers import sample_frame, write_files

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

FEATURES = ["a", "b", "c"]
families, links = sm.families, sm.families.links
MODELS = {
    "gaussian": ("y", {}, families.Gaussian()),
    "gaussian-newton": ("y", {"solver": "newton"}, families.Gaussian()),
    "gaussian-log": ("size", {"link": "log"}, families.Gaussian(links.Log())),
    "binomial": ("label", {}, families.Binomial()),
    "binomial-probit": ("label", {"link": "probit"}, families.Binomial(links.Probit())),
    "binomial-cloglog": ("label", {"link": "cloglog"}, families.Binomial(links.CLogLog())),
    "poisson": ("count", {}, families.Poisson()),
    "gamma": ("size", {}, families.Gamma(links.Log())),
    "gamma-inverse": ("size", {"link": "inverse"}, families.Gamma()),
    "inverse_gaussian": ("size", {}, families.InverseGaussian(links.Log())),
    "tweedie": ("count", {"power": 1.5}, families.Tweedie(var_power=1.5)),
    "negative_binomial": ("count", {"theta": 2.0}, families.NegativeBinomial(alpha=0.5)),
}
ERRORS = ["nonrobust", "HC0", "HC1", "cluster"]


@pytest.fixture(scope="module")
def frame():
    frame, rng = sample_frame(400), np.random.default_rng(1)
    n = len(frame)
    return frame.assign(
        size=rng.gamma(8, np.exp(0.1 * frame["a"]) / 8),
        kind=np.array(["x", "y", "z"])[np.digitize(frame["y"] + rng.normal(size=n), [-0.7, 0.7])],
        w=rng.uniform(0.5, 2, n),
        times=rng.integers(0, 4, n),
        shift=rng.uniform(0, 0.1, n),
        firm=[f"firm {i}" for i in rng.integers(25, size=n)],
    ).sort_values("c", ignore_index=True)


@pytest.fixture(scope="module")
def files(frame, tmp_path_factory):
    return write_files(frame, tmp_path_factory.mktemp("inference"))


def matrix(frame, intercept=True):
    levels = pd.get_dummies(frame["c"], drop_first=intercept)
    X = np.c_[frame[["a", "b"]], levels].astype(float)
    return np.c_[np.ones(len(X)), X] if intercept else X


def ours(name, **options):
    family = name.split("-")[0]
    return glr.GLM(family=family, features=FEATURES, **MODELS[name][1], **options)


def theirs(name, frame, intercept=True, **arguments):
    target, _, family = MODELS[name]
    model = sm.GLM(frame[target].to_numpy(), matrix(frame, intercept), family, **arguments)
    known_scale = name.startswith(("binomial", "poisson", "negative_binomial"))
    return model.fit(tol=1e-11, tol_criterion="params", use_t=not known_scale)


def fit_with(errors, estimator, data, *arguments, **roles):
    if errors == "cluster":
        return estimator.fit(data, *arguments, cluster="firm", **roles)
    return estimator.set_params(cov_type=errors).fit(data, *arguments, **roles)


def sandwich(errors, bread, scores, clusters):
    """R's conventions, those of the sandwich package."""
    n, p = scores.shape
    factor = n / (n - p) if errors == "HC1" else 1
    if errors == "cluster":
        scores = pd.DataFrame(scores).groupby(clusters.to_numpy()).sum().to_numpy()
        factor = len(scores) / (len(scores) - 1) * (n - 1) / (n - p)
    return factor * bread @ scores.T @ scores @ bread


def assert_same_covariance(found, expected):
    scale = np.sqrt(np.outer(np.diagonal(expected), np.diagonal(expected)))
    assert_allclose(found / scale, expected / scale, atol=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_table_and_figures_equal_statsmodels(frame, files, name, intercept):
    model = ours(name, fit_intercept=intercept).fit(files, MODELS[name][0], "w", offset="shift")
    roles = {"var_weights": frame["w"].to_numpy(), "offset": frame["shift"].to_numpy()}
    expected = theirs(name, frame, intercept, **roles)

    columns = (expected.params, expected.bse, expected.tvalues, expected.pvalues)
    assert_allclose(model.coef_table(), np.c_[*columns, expected.conf_int()], 2e-5, 1e-6)
    assert_same_covariance(model.covariance_, expected.cov_params())
    assert_allclose(model.deviance_, expected.deviance, 1e-7)
    assert_allclose(model.dispersion_, expected.scale, 1e-5)
    assert model.df_residual_ == expected.df_resid
    if intercept:
        assert_allclose(model.null_deviance_, expected.null_deviance, 1e-6)


@pytest.mark.parametrize("errors", ERRORS[1:])
@pytest.mark.parametrize("name", MODELS)
def test_sandwiches_have_the_expected_information_as_bread(frame, files, name, errors):
    model = fit_with(errors, ours(name), files, MODELS[name][0], "w", offset="shift")
    fit = theirs(name, frame, var_weights=frame["w"].to_numpy(), offset=frame["shift"].to_numpy())
    scores = fit.model.score_obs(fit.params, scale=1)
    expected = sandwich(errors, fit.normalized_cov_params, scores, frame["firm"])
    assert_same_covariance(model.covariance_, expected)


@pytest.mark.parametrize("errors", ERRORS)
def test_least_squares_equals_statsmodels_in_one_or_two_passes(frame, files, errors):
    model = fit_with(errors, glr.LinearRegression(features=FEATURES), files, "y", "w")
    groups = {"groups": pd.factorize(frame["firm"])[0]} if errors == "cluster" else None
    expected = sm.WLS(frame["y"].to_numpy(), matrix(frame), frame["w"].to_numpy())
    expected = expected.fit(cov_type=errors, cov_kwds=groups)
    assert_allclose(model.coef_table()["std_error"], expected.bse, 1e-9)
    assert_allclose(model.aic_, expected.aic + 2, 1e-9)  # R counts the variance as a parameter.
    assert model.report_.n_passes == (1 if errors == "nonrobust" else 2)


@pytest.mark.parametrize("name", ["binomial", "binomial-probit", "poisson", "negative_binomial"])
def test_aic_equals_statsmodels(frame, files, name):
    assert_allclose(ours(name).fit(files, MODELS[name][0]).aic_, theirs(name, frame).aic, 1e-8)


def test_quasi_poisson_estimates_the_dispersion_and_uses_t(frame, files):
    model = ours("poisson", dispersion="pearson").fit(files, "count")
    expected = sm.GLM(frame["count"], matrix(frame), families.Poisson()).fit(scale="X2", use_t=True)
    assert_allclose(model.dispersion_, expected.scale, 1e-5)
    assert_allclose(model.coef_table()[["ci_low", "ci_high"]], expected.conf_int(), 1e-5)


@pytest.mark.parametrize("errors", ERRORS)
def test_multinomial_errors_equal_statsmodels(frame, files, errors):
    model = fit_with(errors, glr.LogisticRegression(features=FEATURES), files, "kind")
    X, y = matrix(frame), pd.get_dummies(frame["kind"]).to_numpy(float)
    fit = sm.MNLogit(y, X).fit(disp=0, tol=1e-12)
    expected = fit.cov_params()
    if errors != "nonrobust":
        residuals = (y - softmax(np.c_[np.zeros(len(X)), X @ fit.params], axis=1))[:, 1:]
        scores = (residuals[:, :, None] * X[:, None]).reshape(len(X), -1)
        expected = sandwich(errors, expected, scores, frame["firm"])
    table = model.coef_table()
    assert_allclose(table.loc[["y", "z"], "std_error"], np.sqrt(np.diagonal(expected)), 1e-5)
    assert table.loc["x", "std_error"].isna().all()
    assert_same_covariance(model.covariance_[5:, 5:], expected)
    assert_allclose([model.aic_, model.null_deviance_], [fit.aic, -2 * fit.llnull], 1e-6)


@pytest.mark.parametrize("solver", ["normal", "newton"])
@pytest.mark.parametrize("errors", ERRORS)
def test_several_targets_equal_one_at_a_time(files, errors, solver):
    def fit(y):
        estimator = glr.LinearRegression(features=FEATURES, solver=solver)
        return fit_with(errors, estimator, files, y, "w", offset="shift")

    both = fit(["y", "size"])
    for i, target in enumerate(["y", "size"]):
        alone = fit(target)
        assert_allclose(both.coef_table().loc[target], alone.coef_table(), 1e-7)
        assert_same_covariance(both.covariance_[i], alone.covariance_)
        assert_allclose([both.aic_[i], both.dispersion_[i]], [alone.aic_, alone.dispersion_])


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("name", [*MODELS, "multinomial"])
def test_frequency_weights_equal_repeated_rows(frame, files, name, errors):
    def estimator(**options):
        if name == "multinomial":
            return glr.LogisticRegression(features=FEATURES, **options)
        return ours(name, **options)

    target = MODELS.get(name, ["kind"])[0]
    weighted = fit_with(errors, estimator(weight_type="frequency"), files, target, "times")
    repeated = fit_with(errors, estimator(), frame.loc[frame.index.repeat(frame["times"])], target)
    assert_allclose(weighted.coef_table(), repeated.coef_table(), 1e-5, 1e-6)
    for figure in ("deviance_", "null_deviance_", "dispersion_", "aic_", "df_residual_"):
        assert_allclose(getattr(weighted, figure), getattr(repeated, figure), 1e-5, err_msg=figure)


@pytest.mark.parametrize("errors", ERRORS)
def test_an_aliased_term_leaves_the_other_errors_alone(frame, errors):
    frame = frame.assign(twice=2 * frame["a"])
    with pytest.warns(glr.CollinearityWarning, match="twice"):
        model = fit_with(errors, glr.GLM(features=["a", "twice", "b", "c"]), frame, "y")
    table = model.coef_table()
    assert table.loc["twice"].isna().tolist() == [False, *[True] * 5]
    assert np.isnan(model.covariance_[2]).all()
    assert_allclose(
        table.drop("twice"), fit_with(errors, ours("gaussian"), frame, "y").coef_table()
    )


@pytest.mark.parametrize("errors", ERRORS)
def test_a_huge_mean_costs_the_errors_no_digits(frame, errors):
    near = frame.assign(a=(frame["a"] * 64).round() / 64)
    far = near.assign(a=near["a"] + 2.0**30, y=near["y"] + 1e6)
    found, expected = (fit_with(errors, ours("gaussian"), rows, "y") for rows in (far, near))
    assert_allclose(
        found.coef_table()["std_error"][1:], expected.coef_table()["std_error"][1:], 1e-7
    )
    assert_allclose(found.predict_interval(far) - 1e6, expected.predict_interval(near), atol=1e-7)


@pytest.mark.parametrize("spell", [int, float, "id {}".format])
def test_clusters_that_span_many_files_are_matched_by_value(tmp_path, spell):
    frame = sample_frame(3000)
    codes = np.random.default_rng(2).integers(900, size=len(frame))
    files = write_files(frame.assign(firm=list(map(spell, codes))), tmp_path, 23)
    model = ours("gaussian").fit(files, "y", cluster="firm")
    expected = sm.OLS(frame["y"], matrix(frame)).fit(cov_type="cluster", cov_kwds={"groups": codes})
    assert_allclose(model.coef_table()["std_error"], expected.bse, 1e-9)
    assert f"{len(set(codes))} clusters" in str(model.summary())


def test_clusters_match_across_files_of_different_types(frame, tmp_path):
    frame = frame.assign(firm=frame.index % 30)
    frame[:200].to_parquet(tmp_path / "whole.parquet")
    frame[200:].astype({"firm": float}).to_parquet(tmp_path / "float.parquet")
    found, expected = (fit_with("cluster", ours("gaussian"), X, "y") for X in (tmp_path, frame))
    assert_same_covariance(found.covariance_, expected.covariance_)


def test_errors_that_cannot_be_computed_are_refused_or_nan(frame):
    with pytest.raises(glr.DataError, match="one cluster"):
        ours("gaussian").fit(frame.assign(firm=1), "y", cluster="firm")
    with pytest.raises(ValueError, match="no penalty"):
        ours("gaussian", alpha=0.1, cov_type="HC1").fit(frame, "y")
    with pytest.raises(ValueError, match="three or more classes"):
        glr.LogisticRegression(features=FEATURES, dispersion="pearson").fit(frame, "kind")
    for options in ({"alpha": 0.1}, {"solver": "gradient"}):
        model = ours("poisson", **options).fit(frame, "count")
        assert model.coef_table().drop(columns="coef").isna().all(axis=None)
        with pytest.raises(ValueError, match="standard errors"):
            model.predict_interval(frame)
        with pytest.raises(ValueError, match="level"):
            model.coef_table(level=95)
    saturated = glr.LinearRegression(features=["a"]).fit(frame.head(2), "y")
    assert saturated.coef_table()["std_error"].isna().all()
    assert "nan" in str(saturated.summary())


@pytest.mark.parametrize("kind", ["mean", "observation"])
def test_least_squares_intervals_equal_statsmodels(frame, files, kind):
    model = glr.LinearRegression(features=FEATURES).fit(files, "y")
    expected = sm.OLS(frame["y"], matrix(frame)).fit().get_prediction(matrix(frame))
    expected = np.c_[expected.predicted_mean, expected.conf_int(kind == "observation", alpha=0.1)]
    assert_allclose(model.predict_interval(frame, 0.9, kind), expected, atol=1e-9)
    assert_allclose(model.predict_interval(files, 0.9, kind).compute(), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["binomial-probit", "poisson", "gamma", "gamma-inverse"])
def test_intervals_of_other_families_are_symmetric_on_the_link_scale(frame, files, name):
    model = ours(name).fit(files, MODELS[name][0], offset="shift")
    fit, X = theirs(name, frame, offset=frame["shift"].to_numpy()), matrix(frame)
    critical = (stats.norm if fit.scale == 1 else stats.t(fit.df_resid)).ppf(0.975)
    eta = X @ fit.params + frame["shift"].to_numpy()
    margin = critical * np.sqrt(np.vecdot(X @ fit.cov_params(), X))
    ends = np.sort(fit.family.link.inverse(np.c_[eta - margin, eta + margin]))
    assert_allclose(model.predict_interval(frame), np.c_[fit.fittedvalues, ends], 1e-5)
    with pytest.raises(ValueError, match="least squares"):
        model.predict_interval(frame, kind="observation")


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("target", ["y", "label", "kind"])
def test_errors_survive_saving(frame, files, tmp_path, target, errors):
    kind = glr.LinearRegression if target == "y" else glr.LogisticRegression
    model = fit_with(errors, kind(features=FEATURES), files, target)
    model.save(tmp_path / "model.json")
    loaded = glr.load(tmp_path / "model.json")
    assert_allclose(loaded.coef_table(), model.coef_table(), 1e-12)
    assert_allclose(loaded.covariance_, model.covariance_, 1e-12)
    assert str(loaded.summary()) == str(model.summary())
    assert "firm 1" not in (tmp_path / "model.json").read_text()
    if target != "kind":
        rows = frame[FEATURES]
        assert_array_equal(
            loaded.predict_interval(rows).round(9), model.predict_interval(rows).round(9)
        )
