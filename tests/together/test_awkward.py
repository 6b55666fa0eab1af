"""Combinations that are too rare for the usual seeds to draw."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import glr_dask as glr
from glr_dask.fitting.combinations import Feature, refusal
from tests.together import drawing
from tests.together.test_together import compare

SEEDS = {
    "an unseen level with a robust loss and no intercept": [3020, 3185, 3423],
    "HC3 at a leverage near 1": [3838],
    "slow steps by the expected curvature": [111, 277, 779, 832, 2097, 2107, 3826],
    "no separation under an inverse link": [3421],
    "a penalty, and rows that two effects separate together": [3501],
    "steps that pass the pole of an inverse link": [3862],
}


@pytest.mark.parametrize(("what", "seed"), [(k, seed) for k in SEEDS for seed in SEEDS[k]])
def test_rare_cases_agree_with_the_oracle(what, seed, tmp_path):
    case = drawing.draw_case(seed)
    compare(case, drawing.draw_rows(case), tmp_path)


def three_levels(means):
    codes = np.arange(600) % 3
    y = np.array(means)[codes] * np.random.default_rng(0).uniform(0.9, 1.1, 600)
    return pd.DataFrame({"c": np.array(["a", "b", "c"])[codes], "y": y})


@pytest.mark.parametrize("gap", [8, 10, 11, 12, 13, 14, 16, 20, 25])
@pytest.mark.parametrize("heights", [(0, 1, 1), (0, 0.5, 1), (1, 0, 1)])
def test_far_apart_means_are_right_or_said_not_to_converge(gap, heights):
    frame = three_levels(np.exp(gap * np.array(heights)))
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = glr.GLM(family="gaussian", link="log", features=["c"]).fit(frame, "y")
    assert model.converged_ or (gap > 12 and heights[0] == 0)
    if model.converged_:
        assert_allclose(model.predict(frame), frame.groupby("c")["y"].transform("mean"), 1e-5)
    else:
        assert [each.category for each in caught] == [ConvergenceWarning]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("weight", [1e-12, 1e-15, 1e-100])
def test_a_reference_of_next_to_no_weight_is_refused_with_advice_that_works(family, weight):
    frame = three_levels([1.0, 5.0, 9.0])
    frame["w"] = np.where(frame["c"] == "a", weight, 1.0)
    model = glr.GLM(family=family, features=["c"])
    with pytest.raises(glr.DataError, match='reference="largest"'):
        model.fit(frame, "y", sample_weight="w")
    model.set_params(reference="largest").fit(frame, "y", sample_weight="w")
    assert_allclose(model.predict(frame), frame.groupby("c")["y"].transform("mean"), 1e-6)


@pytest.mark.parametrize("other", [Feature.NO_ROWS, Feature.EFFECTS, Feature.INSTRUMENTS])
def test_only_groups_of_several_quantiles_are_advised_to_use_per_group(other):
    quantiles = [Feature.OTHER_LOSS, Feature.ROBUST_LOSS, Feature.QUANTILES]
    assert "PerGroup" not in refusal([*quantiles, other])
    assert "PerGroup for each quantile" in refusal([*quantiles, Feature.GROUPS])
