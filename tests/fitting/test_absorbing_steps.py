"""Every family with absorbed effects, against a dummy column for each level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import write_files
from tests.inference.test_inference import MODELS
from tests.panels import dummies, fit_with, fixest_errors, informative, panel, terms, with_dummies

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

FEATURES, EFFECTS = ["a", "b", "kind"], ["worker", "year"]
FRAME = panel()
BOUNDS = {"count": [0], "label": [0, 1], "size": []}


def poisson(**options):
    return glr.GLM("poisson", **{"features": FEATURES, "absorb": EFFECTS} | options)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(FRAME.sort_values(["kind", "b"]), tmp_path_factory.mktemp("panel"))


@pytest.mark.parametrize(
    "name", [name for name in MODELS if MODELS[name][0] != "y" and name != "gamma-inverse"]
)
def test_every_family_equals_its_fit_with_dummies(files, name):
    target, options, family = MODELS[name]
    model = glr.GLM(name.split("-")[0], features=FEATURES, absorb=EFFECTS, **options)
    kept = informative(FRAME, EFFECTS, target, BOUNDS[target])
    expected = with_dummies(kept, EFFECTS, target, family, "w")
    for errors in ("nonrobust", ["state"]):
        table = fit_with(errors, model, files, target, "w").coef_table()
        assert_allclose(table["coef"], expected.params[:4], 2e-6)
        assert_allclose(table["std_error"], fixest_errors(expected, kept, EFFECTS, errors), 1e-5)
    assert (model.report_.n_rows, model.report_.n_removed) == (len(kept), len(FRAME) - len(kept))
    assert_allclose(model.predict(kept), expected.fittedvalues, 1e-5, 1e-9)
    assert_allclose(model.deviance_, expected.deviance, 1e-8)
    assert_allclose(model.null_deviance_, expected.null_deviance, 1e-7)
    assert model.converged_


def test_an_inverse_link_solves_its_equations_within_its_range():
    model = glr.GLM("gamma", "inverse", features=FEATURES, absorb=EFFECTS).fit(FRAME, "size")
    residuals = (FRAME["size"] - model.predict(FRAME)).to_numpy()
    assert_allclose(residuals @ np.c_[terms(FRAME), dummies(FRAME, EFFECTS)], 0, atol=1e-7)


@pytest.mark.parametrize("errors", ["HC1", ["firm", "state"]], ids=str)
@pytest.mark.parametrize(
    "effects", [["worker"], ["firm", "worker", "year"], ["state:year", "firm"]]
)
def test_poisson_with_an_offset_and_any_effects(files, effects, errors):
    model = fit_with(errors, poisson(absorb=effects), files, "count", offset="shift")
    kept = informative(FRAME, effects, "count", [0])
    expected = with_dummies(kept, effects, "count", sm.families.Poisson(), offset="shift")
    assert_allclose(model.coef_, expected.params[:4], 1e-7)
    found = model.coef_table()["std_error"]
    assert_allclose(found, fixest_errors(expected, kept, effects, errors), 2e-6)
    assert_allclose(model.null_deviance_, expected.null_deviance, 1e-7)
    assert model.report_.n_rows == len(kept)
    assert model.report_.n_passes <= 12


def test_removed_levels_predict_their_rows_but_are_not_among_the_effects(tmp_path):
    poisson().fit(FRAME, "count").save(tmp_path / "model.json")
    model, kept = glr.load(tmp_path / "model.json"), informative(FRAME, EFFECTS, "count", [0])
    removed = FRAME.drop(kept.index)
    assert removed["count"].min() == 0 < removed["count"].max()
    assert_allclose(model.predict(removed), removed["count"], atol=1e-6)
    assert set(model.effects_["worker"].index) == set(kept["worker"])
    expected = with_dummies(kept, EFFECTS, "count", sm.families.Poisson())
    assert_allclose(model.aic_, expected.aic)
    plain = poisson(dispersion=1.0).fit(FRAME, "count").coef_table()
    assert_allclose(plain["std_error"], expected.bse[:4], 1e-6)


def test_levels_of_zeros_cost_no_pass_though_they_leave_singletons():
    frame = FRAME.assign(count=FRAME["count"] * (FRAME["year"] != FRAME["year"].min()), two=2.0)
    kept = informative(frame, EFFECTS, "count", [0])
    model, weighted = poisson().fit(frame, "count"), poisson().fit(frame, "count", "two")
    assert model.report_.n_rows == weighted.report_.n_rows == len(kept)
    assert model.report_.n_passes < weighted.report_.n_passes
    expected = with_dummies(kept, EFFECTS, "count", sm.families.Poisson())
    assert_allclose(model.coef_, expected.params[:4], 1e-7)
    assert_allclose(model.effects_["year"], weighted.effects_["year"], atol=1e-7)


def test_rows_that_are_sorted_by_their_largest_effect_give_the_same_fit(files, monkeypatch):
    def table():
        return poisson().fit(files, "count", "w", offset="shift", cluster="firm").coef_table()

    expected = table()
    monkeypatch.setattr("glr_dask.summaries.effect_levels._CACHED_LEVELS", 0)
    assert_allclose(table(), expected, 1e-7)


def test_a_classifier_takes_any_two_labels():
    frame = FRAME.assign(answer=np.where(FRAME["label"], "yes", "no")).sort_values("answer")
    model = glr.LogisticRegression(features=FEATURES, absorb=EFFECTS)
    expected = glr.GLM("binomial", features=FEATURES, absorb=EFFECTS).fit(frame, "label")
    assert_allclose(model.fit(frame, "answer").coef_table(), expected.coef_table(), 1e-7)
    assert_allclose(model.predict_proba(frame)[:, 1], expected.predict(frame), atol=1e-8)
    with pytest.raises(glr.DataError, match="two classes"):
        model.fit(frame, "state")


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_flows_of_very_different_sizes_converge_in_any_unit(scale):
    rng = np.random.default_rng(2)
    origin, goal = np.divmod(np.arange(900), 30)
    a, sizes = rng.normal(size=900), rng.normal(0, 3, 30)
    flow = np.exp(sizes[origin] + sizes[goal] - a + rng.normal(size=900)) * (rng.random(900) < 0.7)
    frame = pd.DataFrame({"origin": origin, "goal": goal, "a": a, "flow": flow * scale})
    model = glr.GLM("poisson", formula="flow ~ a | origin + goal").fit(frame)
    fitted = frame.assign(fitted=model.predict(frame))
    for side in ("origin", "goal"):
        totals = fitted.groupby(side).sum()
        assert_allclose(totals["fitted"], totals["flow"], 1e-6)
    assert_allclose(a @ fitted["fitted"], a @ frame["flow"], 1e-7)
    assert model.report_.n_passes <= 11


def test_large_means_do_no_harm_and_what_the_effects_explain_is_aliased():
    near = FRAME.assign(a=(FRAME["a"] * 1024).round() / 1024)
    far = near.assign(a=near["a"] + 2.0**24 * near["state"], b=near["b"] + 1e7)
    with pytest.warns(glr.CollinearityWarning):
        model = poisson(features=["state", *FEATURES]).fit(far, "count", cluster="firm")
    expected = poisson().fit(near, "count", cluster="firm")
    assert model.report_.aliased == ["state"]
    assert_allclose(model.coef_table()[1:], expected.coef_table(), 1e-5, 1e-7)
    assert_allclose(model.predict(far), expected.predict(near), 1e-5, 1e-7)


def test_a_term_that_separates_is_named_and_leaves_the_others_exact():
    frame = FRAME.assign(never=(FRAME["count"] == 0) & (FRAME.index % 9 == 0))
    with pytest.warns(glr.SeparationWarning):
        model = poisson(features=[*FEATURES, "never"]).fit(frame, "count")
    assert model.report_.separated == ["never"]
    assert_allclose(model.coef_[:4], poisson().fit(frame[~frame["never"]], "count").coef_, 1e-6)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.02, "l1_ratio": 0.5}], ids=str)
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_effects_that_separate_only_together_are_named_and_leave_the_slopes_exact(family, options):
    """The workers of one town have only zeros in the other's firms, whose own never leave."""
    rng = np.random.default_rng(3)
    worker, firm, a = rng.integers(8, size=900), rng.integers(6, size=900), rng.normal(size=900)
    frame = pd.DataFrame({"worker": worker, "firm": firm, "a": a})
    frame["y"] = 1.0 * (a + rng.logistic(size=900) > 0) * ((worker < 4) == (firm < 3))
    frame, rest = frame[(worker < 4) | (firm >= 3)], frame[(worker < 4) == (firm < 3)]
    model = glr.GLM(family, formula="y ~ a | worker + firm", **options)
    with pytest.warns(glr.SeparationWarning, match="worker.*firm"):
        slopes = model.fit(frame).coef_
    assert model.report_.separated == ["worker", "firm"]
    assert_allclose(model.predict(frame.drop(rest.index)), 0, atol=1e-8)
    assert np.isfinite(model.coef_table()["coef"]).all() and model.summary()
    if options:  # A penalty is set against the mean loss of all the rows.
        model.set_params(alpha=options["alpha"] * len(frame) / len(rest))
    assert_allclose(slopes, model.fit(rest).coef_, 1e-7)


@pytest.mark.parametrize("options", [{"alpha": 0.05, "l1_ratio": 0.6}, {"bounds": {"b": (0.1, 1)}}])
def test_a_penalty_or_a_bound_acts_on_the_other_terms(options):
    kept = informative(FRAME, EFFECTS, "count", [0])
    model = poisson(features=["a", "b", "w"], **options).fit(FRAME, "count")
    explicit = glr.GLM("poisson", formula="count ~ a + b + w + C(worker) + C(year)", **options)
    explicit.set_params(penalty_weights={"worker": 0, "year": 0}, tol=1e-9).fit(kept)
    assert_allclose(model.coef_, explicit.coef_[:3], 1e-6, 1e-9)


def test_frequency_weights_equal_repeated_rows():
    frame = FRAME.assign(times=np.arange(len(FRAME)) % 3)
    weighted = poisson(weight_type="frequency").fit(frame, "count", "times", cluster="firm")
    repeated = poisson().fit(frame.loc[frame.index.repeat(frame["times"])], "count", cluster="firm")
    assert_allclose(weighted.coef_table(), repeated.coef_table(), 1e-6)


def test_effects_alone_are_the_levels_means():
    model = glr.GLM("poisson", formula="count ~ 1 | year").fit(FRAME)
    assert_allclose(np.exp(model.effects_["year"]), FRAME.groupby("year")["count"].mean())


def test_a_fit_with_no_informative_row_is_refused():
    with pytest.raises(glr.DataError, match="No rows are left"):
        poisson().fit(FRAME.assign(count=0), "count")
