"""With only categorical features, rows that repeat are added up. That changes no figure."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import coefficients, write_files

FAMILIES = {
    "poisson": ("count", {}, sm.families.Poisson()),
    "gamma": ("amount", {}, sm.families.Gamma(sm.families.links.Log())),
    "inverse_gaussian": ("amount", {}, sm.families.InverseGaussian(sm.families.links.Log())),
    "tweedie": ("count", {"power": 1.5}, sm.families.Tweedie(var_power=1.5)),
    "negative_binomial": ("count", {"theta": 2.0}, sm.families.NegativeBinomial(alpha=0.5)),
    "binomial": ("label", {}, sm.families.Binomial()),
}


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 3_000
    a, b = rng.geometric(0.5, n) % 4, np.sort(rng.integers(5, size=n))  # Files differ in levels.
    offset = rng.normal(size=n) / 2
    mean = np.exp(a / 4 - b / 5 + offset)
    columns = {"a": [f"a{i}" for i in a], "b": [f"b{i}" for i in b], "offset": offset}
    columns |= {"count": rng.poisson(mean), "amount": 1e6 * rng.gamma(4, mean / 4)}
    return pd.DataFrame(columns | {"label": (rng.random(n) < 0.2 + a / 8) * 1, "w": 1 + a % 3})


@pytest.mark.parametrize("offset", [None, "offset"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_figure_is_that_of_the_rows(frame, tmp_path, family, offset):
    target, settings, theirs = FAMILIES[family]
    model = glr.GLM(family, features=["a", "b"], dispersion="pearson", **settings)
    model.fit(write_files(frame, tmp_path), target, "w", offset=offset)
    extras = {"offset": offset and frame.offset, "var_weights": frame.w}
    expected = smf.glm(f"{target} ~ a + b", frame, family=theirs, **extras)
    expected = expected.fit(start_params=coefficients(model) * 0.99, tol=1e-20, scale="X2")
    assert_allclose(coefficients(model), expected.params, atol=1e-6)
    assert_allclose(model.coef_table().std_error, expected.bse, rtol=1e-5)
    assert_allclose([model.deviance_, model.dispersion_], [expected.deviance, expected.scale], 1e-6)
    assert (model.report_.n_rows, model.df_residual_) == (3_000, expected.df_resid)
    can_pool = offset is None or family not in ("binomial", "negative_binomial")
    assert (model.report_.n_passes == 1) == can_pool


@pytest.mark.parametrize(
    ("model", "target", "roles"),
    [
        (glr.GLM("poisson", cov_type="HC1"), "count", {"offset": "offset"}),
        (glr.GLM("poisson", alpha=0.01, standardize=True), "count", {"offset": "offset"}),
        (glr.GLM("gamma", "inverse", weight_type="frequency"), "amount", {"sample_weight": "w"}),
        (glr.LogisticRegression(0.1, class_weight="balanced"), "label", {}),
        (glr.LogisticRegression(), "w", {}),
    ],
)
def test_every_option_holds(frame, monkeypatch, model, target, roles):
    frame = frame.assign(w=frame.w.sample(frac=1, random_state=0).to_numpy())
    pooled = model.set_params(features=["a", "b"]).fit(frame, target, **roles)
    monkeypatch.setattr("glr_dask.summaries.cells._MAX_CELLS", 3)
    plain = type(model)(**model.get_params()).fit(frame, target, **roles)
    assert pooled.report_.n_passes < plain.report_.n_passes
    assert_allclose(pooled.coef_table(), plain.coef_table(), rtol=1e-4, atol=1e-7)
    for name in ("deviance_", "null_deviance_", "aic_", "dispersion_"):
        assert_allclose(getattr(pooled, name), getattr(plain, name), rtol=1e-6)


def test_a_level_with_no_events_is_named_in_a_saturated_model(frame):
    rows = frame.assign(label=frame.label * (frame.a != "a2"))
    with pytest.warns(glr.SeparationWarning):
        model = glr.GLM("binomial", features=["a"]).fit(rows, "label")
    assert model.report_.separated == ["a[a2]"] and model.converged_
