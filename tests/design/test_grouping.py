"""The coefficients of each term, and the levels that have none."""

import pytest

import glr_dask as glr
from glr_dask.design.grouping import reference_levels, term_groups
from tests.helpers import sample_frame


def test_each_coefficient_belongs_to_its_term():
    model = glr.LinearRegression(formula="y ~ c + log(b) + a + a:c").fit(sample_frame()).model_
    groups = term_groups(model.design, model.layout, model.terms)
    assert {g.title: (g.features, [model.terms[i] for i in g.positions]) for g in groups} == {
        "c": (("c",), ["c[south]", "c[west]"]),
        "log(b)": (("b",), ["log(b)"]),
        "a": (("a",), ["a"]),
        "a:c": (("a", "c"), ["a:c[south]", "a:c[west]"]),
    }


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (glr.LinearRegression(formula="y ~ a * c", reference={"c": "west"}), {"c": 2}),
        (glr.LinearRegression(formula="y ~ a + a:c"), {"c": 0}),
        (glr.LinearRegression(formula="y ~ 0 + c"), {}),
        (glr.Ridge(formula="y ~ c"), {}),
    ],
)
def test_reference_levels(estimator, expected):
    model = estimator.fit(sample_frame()).model_
    assert reference_levels(model.design, model.layout, model.terms) == expected
