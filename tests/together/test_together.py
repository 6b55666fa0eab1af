"""Seeded combinations of features, each against an independent solve.

A case agrees with the oracle, or is refused as the table of combinations says. It is skipped only
by one of the rules that raise `NoOracle`. For other cases than the usual ones, give their seeds:

    GLR_SEEDS=0:5000 pytest tests/together
    GLR_SEEDS=17,4012 pytest tests/together
"""

import os
import warnings
from dataclasses import replace
from itertools import product

import dask
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.together import drawing, fitting, matrix, oracle
from tests.together.solving import NoOracle

ACCURACY = 1e-5
"""Of standardised coefficients and of the linear predictor: ten times the default `tol`."""
ERROR_ACCURACY = 1e-4


def seeds():
    for piece in os.environ.get("GLR_SEEDS", "0:100").split(","):
        first, _, end = piece.partition(":")
        yield from range(int(first), int(end or int(first) + 1))


@pytest.mark.parametrize("seed", list(seeds()))
def test_case(seed, tmp_path, record_property):
    case = drawing.draw_case(seed)
    print(case)
    frame = drawing.draw_rows(case)
    if case.refusal:
        with pytest.raises(ValueError, match="A fit cannot combine"):
            fitting.fit(case, frame, tmp_path)
        record_property("outcome", "refused")
        return
    try:
        compare(case, frame, tmp_path)
    except NoOracle as rule:
        record_property("outcome", f"no oracle: {rule}")
        pytest.skip(str(rule))
    record_property("outcome", "agreed")


def compare(case, frame, folder):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model, data = fitting.fit(case, frame, folder)
        if case.saved:
            model.save(folder / "model.json")
            model = glr.load(folder / "model.json")
    print(model.report_, *(each.message for each in caught), sep="\n")

    if case.max_l1:
        case = as_a_lasso(case, model)
    rows, n_dropped = matrix.usable_rows(case, frame)
    knots = getattr(model, "knots_", {})
    check_knots(case, rows, knots)
    everything = matrix.build_table(case, rows, knots)
    names = ["Intercept"] * ("Intercept" in everything.terms) + model.terms_
    assert sorted(names) == sorted(everything.terms)
    table = oracle.informative_rows(case, everything.in_order(names))
    report = model.report_
    assert (report.n_rows, report.n_dropped) == (len(table), n_dropped)
    assert report.n_removed == len(everything) - len(table)

    groups = table.rows[case.by].unique() if case.by else [None]
    parts = {key: table.where(table.rows[case.by] == key) if key else table for key in groups}
    answers, doubts = {}, []
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for key, target in product(parts, case.targets):
            try:
                answers[key, target] = solve(case, model, parts[key], target)
            except NoOracle as rule:
                doubts.append(rule)

    predicted = predictions(case, model, frame.loc[table.rows.index])
    for (key, target), answer in answers.items():
        if key in report.skipped:
            assert answer.is_separated, f"{key!r} is skipped: {report.skipped[key]}"
            continue
        own = predicted.loc[parts[key].rows.index].to_numpy()
        own = own[:, [case.targets.index(target)]] if case.second_target else own
        check_fitted(case, parts[key], own, answer)
        check_coefficients(case, model, parts[key], key or case.second_target and target, answer)
        for name, value in () if case.by else answer.attributes.items():
            assert_allclose(getattr(model, name), value, ERROR_ACCURACY, err_msg=name)
    check_other_ways_to_predict(case, model, frame, data)
    if doubts:  # The other groups agree, but the warnings and passes are those of all.
        raise doubts[0]

    fitted = [answer for (key, _), answer in answers.items() if key not in report.skipped]
    check_warnings(case, frame, model, caught, fitted)
    with np.errstate(all="ignore"):
        if case.folds:
            check_folds(case, model, table)
        if case.instruments and (expected := oracle.first_stage_f(case, table)) > 0:
            assert_allclose(model.first_stage_.loc["d", "f_statistic"], expected, ERROR_ACCURACY)
    if not case.by:
        check_unseen_level(case, model, frame, table, answers[None, "y"])
    check_passes(case, report)


def as_a_lasso(case, model):
    """A limit on the norm is met exactly by some lasso, or does not bind."""
    norm = np.abs(model.coef_).sum()
    assert norm == pytest.approx(case.max_l1, ACCURACY) if model.alpha_ else norm <= case.max_l1
    return replace(case, max_l1=None, alpha=model.alpha_, l1_ratio=1.0)


def solve(case, model, table, target):
    """Cross-validation is judged at the penalty that it chose."""
    alpha = model.alpha_ if case.folds else case.alpha or 0.0
    if case.classifies and case.alpha:
        alpha *= case.n_rows / table.weight.sum()
    return oracle.solve(case, table, target, alpha)


def check_knots(case, rows, knots):
    if "x" in knots:
        x = rows["x"].dropna()
        counts = rows["w"][x.index] if case.weights == "frequency" else 1
        x = np.repeat(x.to_numpy(), np.asarray(counts, int))
        ranks = np.linspace(0, 1, len(knots["x"]))
        low, high = (np.quantile(x, (ranks + slack).clip(0, 1)) for slack in (-0.005, 0.005))
        if (high[:-1] < low[1:]).all():  # Knots that would coincide are spread out.
            assert (low <= knots["x"]).all() and (knots["x"] <= high).all()


def check_warnings(case, frame, model, caught, answers):
    aliased = {name for answer in answers for name in answer.aliased}
    expected = {glr.CollinearityWarning} if aliased else set()
    expected |= {glr.SeparationWarning} if any(a.is_separated for a in answers) else set()
    raised = {each.category for each in caught}
    if case.instruments and (model.first_stage_["f_statistic"] < 10).any():
        expected.add(glr.WeakInstrumentsWarning)
    if case.second_target and frame["y"].isna().any():
        expected.add(glr.DroppedRowsWarning)
    if model.report_.skipped:
        expected.add(glr.SkippedGroupsWarning)
    if case.by:  # A level that a group lacks has no coefficient there, and needs no warning.
        assert set(model.report_.aliased) <= aliased
        raised |= expected & {glr.CollinearityWarning}
    else:
        assert set(model.report_.aliased) == aliased, aliased
    assert raised == expected, (raised, expected)
    assert model.converged_ or glr.SeparationWarning in expected


def predictions(case, model, rows):
    values = model.predict_proba(rows) if case.classifies else model.predict(rows)
    return pd.DataFrame(values[:, 1] if case.family == "labels" else values, rows.index)


def check_fitted(case, table, predicted, answer):
    if answer.pinball:
        residuals = table.rows[["y"]].to_numpy() - predicted
        quantiles = np.array(drawing.QUANTILES[: len(answer.pinball)])
        losses = table.weight.to_numpy() @ (residuals * (quantiles - (residuals < 0)))
        assert_allclose(losses, answer.pinball, 1e-8, err_msg="pinball loss")
    if answer.mean is not None:
        rounding = 1e-9 * np.abs(answer.mean) + 1e-300
        errors = (predicted - answer.mean) / (answer.rate * answer.unit + rounding)
        error = np.sqrt(np.average(errors**2, 0, table.weight)).max()
        assert error < ACCURACY, f"fitted values are off by {error:.2g}"


def check_coefficients(case, model, table, key, answer):
    if answer.coefficients is None:
        return
    found, shape = model.coef_table(), answer.coefficients.shape
    found = found.loc[key] if key else found
    coefficients, errors, p_values = (
        found[name].to_numpy().reshape(shape) for name in ("coef", "std_error", "p_value")
    )
    # A group that lacks a level may leave other coefficients without their meaning.
    known = ~np.isnan(coefficients) if case.by and answer.aliased else np.ones(shape, bool)
    terms = table.terms.to_numpy()
    means = np.average(terms, 0, table.weight)
    sizes = np.sqrt(np.average((terms - means) ** 2, 0, table.weight))
    differences = np.where(known, coefficients - answer.coefficients, 0)
    allowed = ACCURACY * (answer.unit + np.abs(answer.coefficients * sizes))
    assert (np.abs(differences) * sizes <= allowed).all(), (coefficients, answer.coefficients)
    if known.all() and not case.absorb:  # The intercept is judged at the mean of the terms.
        assert np.abs(differences @ means).max() <= allowed.max(), "intercept"
    if answer.std_errors is not None:
        # Where rows are fitted exactly, a robust error is 0, and only its rounding is left.
        spans = np.where(table.terms.columns == "Intercept", 1, sizes)
        is_zero = (answer.std_errors * spans < 1e-6 * answer.unit) & (spans > 0)
        assert not (errors * spans > 1e-5 * answer.unit)[is_zero].any()
        known &= ~is_zero
        assert_allclose(errors[known], answer.std_errors[known], ERROR_ACCURACY, err_msg="errors")
        assert_allclose(p_values[known], answer.p_values[known], 1e-2, 1e-3, err_msg="p-values")


def check_folds(case, model, table):
    assert model.alpha_ == model.alphas_[model.cv_deviance_.mean(axis=1).argmin()]
    assert model.cv_deviance_.shape == (4, 3)
    if case.folds == "column":
        expected = np.array([oracle.held_out_deviances(case, table, a) for a in model.alphas_])
        known = ~np.isnan(expected)
        assert_allclose(model.cv_deviance_[known], expected[known], ERROR_ACCURACY, err_msg="folds")


def check_other_ways_to_predict(case, model, frame, data):
    """On the rows that were not fitted too, which may have no prediction."""
    (model.estimator if case.by else model).set_params(unseen="nan")
    predict = model.predict_proba if case.classifies else model.predict
    expected = predict(frame).reshape(len(frame), -1)
    rounding = {"rtol": 1e-7, "atol": 1e-8 * np.nanmedian(np.abs(expected))}
    if case.kind != "hive":  # Its folders put the rows in another order.
        found = np.asarray(dask.compute(predict(data))[0])
        assert_allclose(found.reshape(expected.shape), expected, **rounding, err_msg=case.kind)
    if case.sql:
        connection = duckdb.connect(config={"threads": 1})
        connection.register("rows", pa.Table.from_pandas(frame))
        found = connection.sql(model.to_sql("rows", probabilities=case.classifies)).df()
        found = found.filter(regex="^probability" if case.classifies else "^prediction")
        assert_allclose(found.astype(float), expected, **rounding, err_msg="SQL")


def check_unseen_level(case, model, frame, table, answer):
    """With `unseen="zero"`, it has none of its column's terms. Pooling would give it others'."""
    if ("c",) not in case.terms or answer.coefficients is None or case.absorb or case.min_count:
        return
    others = table.terms * ~table.terms.columns.str.contains(r"(?:^|:)c\[")
    eta = others.to_numpy() @ answer.coefficients.T + table.offset.to_numpy()[:, None]
    if case.link.startswith("inverse") or answer.aliased:
        return  # The mean may not exist, or depend on which terms were aliased.
    rows = frame.loc[table.rows.index].assign(c="new")
    found = predictions(case, model.set_params(unseen="zero"), rows).to_numpy()[:, : eta.shape[1]]
    expected = oracle.make_loss(case, table.rows["y"]).mean(eta)
    assert_allclose(found, expected, 1e-3, 1e-3 * expected.std(), err_msg="unseen level")


def check_passes(case, report):
    """Up to 5 more may learn the terms, find the newest row, balance classes and give errors."""
    if case.solver == "gradient":
        most = 400  # The manual says "many more".
    elif case.is_least_squares and not case.solver:
        most = 4
    else:
        most = 8 if case.family in ("quantile", "quantiles") else 44
    assert report.n_passes <= most + 5, f"{report.n_passes} passes"
