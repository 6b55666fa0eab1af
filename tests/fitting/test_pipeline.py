"""What is written once in the pipeline acts alike in single fits, folds and groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import sample_frame

AB = {"features": ["a", "b"]}


@pytest.fixture(scope="module")
def frame():
    return sample_frame(900).assign(g=np.arange(900) % 3)


@pytest.mark.parametrize(
    "model",
    [
        glr.GLM("poisson", warm_start=True, **AB),
        glr.GLMCV("poisson", alphas=[0.1, 0.01, 0.001], warm_start=True, **AB),
        glr.PerGroup(glr.GLM("poisson", warm_start=True, **AB), "g"),
        glr.PerGroup(glr.GLM("poisson", alpha=0.01, l1_ratio=1, warm_start=True, **AB), "g"),
    ],
    ids=["single", "folds", "groups in bulk", "groups singly"],
)
def test_a_warm_start_saves_passes_and_changes_nothing(frame, model):
    cold, expected = model.fit(frame, "count").report_.n_passes, model.predict(frame)
    assert model.fit(frame, "count").report_.n_passes < cold
    assert_allclose(model.predict(frame), expected, rtol=1e-5)


@pytest.mark.parametrize("split", [lambda model: model, lambda model: glr.PerGroup(model, "g")])
def test_a_mistyped_class_weight_is_named(frame, split):
    model = split(glr.LogisticRegression(class_weight={"Yes": 5, "no": 1}, **AB))
    with pytest.raises(ValueError, match="'Yes'"):
        model.fit(frame.assign(label=np.where(frame.label, "yes", "no")), "label")


@pytest.mark.parametrize("n_groups", [2, 5, 6, 9])
@pytest.mark.parametrize("seed", range(3))
def test_few_groups_fill_the_folds(frame, n_groups, seed):
    rows = frame.assign(g=np.arange(900) % n_groups)
    model = glr.LassoCV(alphas=2, random_state=seed, **AB).fit(rows, "y", groups="g")
    assert model.cv_deviance_.shape == (2, min(n_groups, 5))


def test_folds_may_be_drawn_afresh_but_not_in_absurd_numbers(frame):
    model = glr.LassoCV(alphas=2, random_state=None, **AB)
    assert not np.allclose(model.fit(frame, "y").cv_deviance_, model.fit(frame, "y").cv_deviance_)
    with pytest.raises(ValueError, match="cv, the number of folds"):
        glr.LassoCV(cv=10**9).fit("no such folder", "y")


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (glr.Ridge(cov_type="HC1"), "y"),
        (glr.ConstrainedRegression(1.0, solver="newton"), "y"),
        (glr.PerGroup(glr.LassoCV(), "g"), "y"),
        (glr.GLM("poisson"), ["count", "label"]),
    ],
)
def test_what_does_not_combine_is_refused_before_a_row_is_read(frame, model, target):
    with pytest.raises(ValueError, match="cannot combine"):
        model.fit(frame.assign(a=np.inf), target)
