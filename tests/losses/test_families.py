"""Every family's loss, against numerical derivatives and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.losses.families import FAMILIES, make_family
from glr_dask.losses.multinomial import MULTINOMIAL
from tests.helpers import coefficients

EXTRA = {"tweedie": {"power": 1.4}, "negative_binomial": {"theta": 2.5}}
CASES = [(name, link.name) for name, kind in FAMILIES.items() for link in kind.links]


def oracle(name, link):
    links, families = sm.families.links, sm.families
    function = {
        **{"identity": links.Identity, "log": links.Log, "logit": links.Logit},
        **{"probit": links.Probit, "cloglog": links.CLogLog, "inverse": links.InversePower},
        "inverse_squared": links.InverseSquared,
    }[link]()
    if name == "tweedie":
        return families.Tweedie(function, var_power=1.4)
    if name == "negative_binomial":
        return families.NegativeBinomial(function, alpha=1 / 2.5)
    return getattr(families, name.title().replace("_", ""))(function)


def draw(name, mean, rng):
    if name == "binomial":
        return rng.binomial(4, mean) / 4
    if name in ("poisson", "negative_binomial", "tweedie"):
        return rng.poisson(mean).astype(float)
    return rng.gamma(5, mean / 5)


@pytest.mark.parametrize(("name", "link"), CASES)
def test_derivatives(name, link):
    family, rng = make_family(name, link, **EXTRA.get(name, {})), np.random.default_rng(0)
    eta = rng.uniform(0.2 if "inverse" in link else -2, 1.5, (1, 50))
    mean = family.mean(eta)
    y, h = draw(name, np.abs(mean), rng), 1e-6
    at, above, below = (family.row_loss(y, eta + step) for step in (0, h, -h))
    assert_allclose(2 * at.loss.sum(), oracle(name, link).deviance(y[0], mean[0]), rtol=1e-9)
    assert_allclose(at.slope, (above.loss - below.loss) / (2 * h), atol=1e-6)
    assert_allclose(family.predictor(mean), eta)

    expected = (family.row_loss(mean, eta + h).slope - family.row_loss(mean, eta - h).slope) / (
        2 * h
    )
    assert_allclose(family.information(eta), expected, rtol=1e-6)
    steps_by_expectation = link == "log" and name in ("gaussian", "inverse_gaussian")
    observed = (above.slope - below.slope) / (2 * h)
    assert_allclose(at.curvature, expected if steps_by_expectation else observed, atol=1e-6)


def test_multinomial_derivatives():
    rng = np.random.default_rng(0)
    eta, y = rng.normal(size=(3, 20)), np.eye(3)[rng.integers(3, size=20)].T
    at = MULTINOMIAL.row_loss(y, eta)
    for k, step in enumerate(1e-6 * np.eye(3)[:, :, None]):
        above, below = MULTINOMIAL.row_loss(y, eta + step), MULTINOMIAL.row_loss(y, eta - step)
        assert_allclose(at.slope[k], (above.loss - below.loss)[0] / 2e-6, atol=1e-8)
        p = at.curvature
        assert_allclose((step * 1e6 - p) * p[k], (above.slope - below.slope) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_tails_stay_finite(link):
    eta = np.array([[-35.0, -35.0, 35.0, 35.0]])
    found = make_family("binomial", link).row_loss(np.array([[0.0, 1, 0, 1]]), eta)
    assert np.isfinite(found).all()
    assert (found.loss[0, [1, 2]] >= 34).all() and (found.loss[0, [0, 3]] < 1e-14).all()


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("solver", ["newton", "gradient"])
@pytest.mark.parametrize(("n", "intercept"), [(300, True), (300, False), (40_000, True)])
@pytest.mark.parametrize(("name", "link"), CASES)
def test_fits_equal_statsmodels(name, link, n, intercept, solver):
    rng, family = np.random.default_rng(1), oracle(name, link)
    x = rng.uniform(0.2, 1, (n, 3)) * [1, 100, 0.01]
    offset, weights = rng.uniform(0, 0.2, n), rng.integers(1, 4, n) * 4.0
    y = draw(name, family.link.inverse(x @ [0.5, 0.002, 20] + offset), rng)
    model = glr.GLM(name, link, solver=solver, fit_intercept=intercept, **EXTRA.get(name, {}))
    model.fit(x, y, weights, offset=offset)
    columns = sm.add_constant(x) if intercept else x
    expected = sm.GLM(y, columns, family, offset=offset, var_weights=weights).fit(tol=1e-13)
    scale = np.r_[1, x.std(axis=0)][not intercept :]
    assert_allclose(
        coefficients(model)[not intercept :] * scale, expected.params * scale, atol=1e-6
    )
    assert_allclose(model.deviance_, expected.deviance, rtol=1e-8)
    assert (model.report_.solver, model.converged_) == (solver, True)


@pytest.mark.parametrize(
    ("name", "y"),
    [("binomial", 1.5), ("poisson", -1), ("gamma", 0), ("inverse_gaussian", 0), ("tweedie", -1)],
)
def test_a_target_outside_the_range_is_refused(name, y):
    with pytest.raises(glr.DataError, match=f"{name} family needs"):
        glr.GLM(name, **EXTRA.get(name, {})).fit([[1], [2], [3]], [0.5, y, 0.25])


@pytest.mark.parametrize(
    "parameters",
    [
        {"family": "poison"},
        {"family": "poisson", "link": "logit"},
        {"family": "tweedie"},
        {"family": "tweedie", "power": 0.5},
        {"family": "negative_binomial", "theta": 0},
        {"family": "poisson", "solver": "normal"},
        {"alpha": -1},
        {"l1_ratio": 2},
        {"max_iter": 0},
        {"alpha": 1, "penalty_weights": {"x9": 1}},
        {"bounds": {"x0": (1, 0)}},
    ],
)
def test_bad_parameters_are_refused(parameters):
    with pytest.raises(ValueError, match="|".join(parameters)):
        glr.GLM(**parameters).fit([[1], [2], [3]], [1, 2, 4])
