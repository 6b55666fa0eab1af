"""How absorbed effects, instruments and clusters enter a design and its blocks."""

import numpy as np
import pytest

from glr_dask.design.building import Specification, build_design
from glr_dask.design.coefficients import Coding, CoefficientIndex
from glr_dask.design.encoding import Encoder
from glr_dask.estimators.arguments import open_data
from glr_dask.matrix.layout import WorkingLayout
from tests.helpers import sample_frame

FRAME = sample_frame(40)[["a", "b", "c", "y"]].assign(
    firm=np.arange(40) % 5, year=np.arange(40) % 4, near=["no", "yes"] * 20
)


def designed(y=None, cluster=None, **settings):
    source, roles = open_data(FRAME, y, cluster=cluster)
    design = build_design(source, Specification(**settings), roles)
    block = Encoder(design)(next(source.chunks(design.request(), range(40)))).block
    levels = tuple(column.levels for column in block.categories)
    layout = WorkingLayout(design.shape, levels, block.centre())
    return design, block, CoefficientIndex.of(design, layout, Coding())


@pytest.mark.parametrize(
    "settings",
    [
        {"y": "y", "absorb": ["firm", "firm:year", "year:firm"]},
        {"formula": "y ~ a + b + c + near | firm + firm:year"},
    ],
)
def test_effects_stand_in_for_the_intercept_and_are_not_features(settings):
    design, block, index = designed(cluster=["year", "firm"], **settings)
    assert design.absorbed == (("firm",), ("firm", "year"))
    assert index.names == ["a", "b", *(f"c[{c}]" for c in sorted(set(FRAME.c))[1:]), "near[yes]"]
    for coded, name in zip(
        block.effects + block.clusters, ["firm", "year", "year", "firm"], strict=True
    ):
        assert coded.levels[coded.codes].tolist() == FRAME[name].tolist()


@pytest.mark.parametrize("effects", ["", "| firm"])
def test_instruments_have_columns_but_no_coefficients(effects):
    design, _, index = designed(formula=f"y ~ a {effects} | b + a:b ~ near + a:near")
    assert [index.names[i] for i in index.endogenous] == ["b", "a:b"]
    assert list(index.instruments) == ["near[yes]", "a:near[yes]"]
    assert not set(index.instruments.values()) & set(index.columns)
    assert "near" not in design.without_instruments().request().columns
