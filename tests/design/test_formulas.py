"""Formulas against statsmodels, and what they refuse."""

import json
import random
import re

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.design.formula import parse_formula
from tests.helpers import sample_frame, write_files


@pytest.fixture(scope="module")
def frame():
    frame, rng = sample_frame(500), np.random.default_rng(5)
    frame = frame.assign(
        d=rng.choice(["p", "q"], 500),
        e=rng.choice(["u", "v", "w"], 500),
        zip=rng.choice([9, 10, 200], 500),
        size=np.exp(frame["y"] / 4),
    )
    # The first file lacks the reference level, and no file has all the levels.
    return frame.sort_values(["c", "zip"], ascending=False, ignore_index=True)


@pytest.fixture(scope="module")
def files(frame, tmp_path_factory):
    return write_files(frame, tmp_path_factory.mktemp("formulas"), 5)


def by_name(values):
    """ByKey by each term's factors, whichever library spelt them."""
    names = (re.sub(r"C\((\w+)\)", r"\1", name).replace("[T.", "[") for name in values.index)
    keys = (frozenset(name.replace(" ", "").split(":")) for name in names)
    return dict(zip(keys, values, strict=True))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ a * b",
        "y ~ a * c",
        "y ~ c * d",
        "y ~ a:c",
        "y ~ a:c + a:d",
        "y ~ c / a",
        "y ~ c + c:d",
        "y ~ c + c:d + c:e",
        "y ~ 0 + c:d",
        "y ~ 0 + a + c + d",
        "y ~ a * c - 1",
        "y ~ 0 + a:b",
        "y ~ a * c * d",
        "y ~ d:a:b + c",
        "y ~ (a + b + c)**2",
        "y ~ a * b - b",
        "y ~ C(zip) * a",
        "y ~ C(zip) + zip:a",
        "y ~ I(a**2) + I(a * b) + I(a + b)",
        "y ~ a + I(b**2):c",
        "y ~ np.log(b) * c + np.exp(a / 2)",
        "np.log(size) ~ a + np.sqrt(b)",
        "I(y - b) ~ a + np.maximum(a - 0.5, 0)",
    ],
)
def test_least_squares_equals_statsmodels(frame, files, formula):
    model, expected = (
        glr.LinearRegression(formula=formula).fit(files),
        smf.ols(formula, frame).fit(),
    )
    table = model.coef_table()
    assert by_name(table["coef"]) == pytest.approx(by_name(expected.params), rel=1e-8)
    assert by_name(table["std_error"]) == pytest.approx(by_name(expected.bse), rel=1e-8)
    assert_allclose(model.predict(frame.drop(columns=["y", "size"])), expected.fittedvalues, 1e-8)
    assert_allclose(model.evaluate(files)["rmse"], np.sqrt(np.mean(expected.resid**2)))


def test_other_families_equal_statsmodels(frame, files):
    right = " ~ a * c + np.log(b) + C(zip)"
    for model, family in [
        (glr.GLM(family="poisson", formula="count" + right), sm.families.Poisson()),
        (glr.LogisticRegression(formula="label" + right), sm.families.Binomial()),
    ]:
        table = model.fit(files).coef_table()
        expected = smf.glm(model.formula, frame, family=family).fit(tol=1e-12)
        assert by_name(table["coef"]) == pytest.approx(by_name(expected.params), abs=1e-6)
        assert by_name(table["std_error"]) == pytest.approx(by_name(expected.bse), rel=1e-5)


def test_back_quotes_take_any_name(frame, tmp_path):
    names = {"y": "net (€)", "a": "a + b", "b": "Sepal.Length", "zip": "class", "c": "it's"}
    formula = "`net (€)` ~ `a + b` * `it's` + log(`Sepal.Length`) + I(`a + b`**2) + C(`class`)"
    odd = frame.rename(columns=names)
    glr.LinearRegression(formula=formula).fit(odd).save(tmp_path / "model.json")
    expected = smf.ols("y ~ a * c + np.log(b) + I(a**2) + C(zip)", frame).fit()
    assert_allclose(glr.load(tmp_path / "model.json").predict(odd), expected.fittedvalues, 1e-8)


def test_similar_quoted_names_stay_apart(frame):
    odd = frame.rename(columns={"a": "x y", "b": "x.y", "size": "x_y"})
    model = glr.LinearRegression(formula="y ~ I(`x y` - 2 * `x.y` + x_y)").fit(odd)
    assert model.terms_ == ["I(`x y` - 2 * `x.y` + x_y)"]
    assert_allclose(model.predict(odd), smf.ols("y ~ I(a - 2 * b + size)", frame).fit().predict())


@pytest.mark.parametrize("text", ["(18, 25]", "a | b ~ `c", "O'Neil", 'say "é\\'])
def test_any_text_can_be_compared(frame, text):
    term = f"I(c == {json.dumps(text)})"
    model = glr.LinearRegression(formula=f"y ~ {term}").fit(frame.replace({"west": text}))
    assert model.terms_ == [term]
    assert_allclose(model.coef_, smf.ols("y ~ I(c == 'west')", frame).fit().params.iloc[1])


def test_a_comparison_does_not_hide_a_missing_value(frame):
    holed = frame.assign(a=frame["a"].mask(frame.index < 7))
    model = glr.LinearRegression(formula="y ~ I(a > 0)", missing="drop").fit(holed)
    assert model.report_.n_dropped == 7
    means = holed[7:].groupby(holed["a"][7:] > 0)["y"].mean()
    assert_allclose(model.coef_, means[True] - means[False])
    assert np.isnan(model.predict(holed)[:7]).all()


@pytest.mark.parametrize("term", ["log(a)", "sqrt(a)", "I(1 / (zip - 9))", "I(log(a) > 0)"])
def test_values_outside_a_functions_domain_name_the_term(frame, term):
    with pytest.raises(glr.DataError, match=re.escape(term)):
        glr.LinearRegression(formula=f"y ~ {term}").fit(frame)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("y ~ I(a - np.mean(a))", "chunking"),
        ("y ~ I(a - a.mean())", "chunking"),
        ("y ~ C(c, Treatment('west'))", "reference="),
        ("y ~ factor(zip)", r"C\(column\)"),
        ("y ~ a + offset(b)", "offset="),
        ("y ~ I(a^2)", r"\*\*"),
        ("y ~ log(Sepal.Length)", "back quotes"),
        ("y ~ log(a, 2)", "1 argument"),
        ("y ~ .", "features"),
        ("y ~ a + y", "both sides"),
        ("y ~ log(c)", "text"),
        ("y ~ aa", "aa"),
        ("a + b", "target ~ terms"),
        ("~ a", "target ~ terms"),
        ("y ~ a | b | c", "target ~ terms"),
        ("y ~ a | log(b)", "must be columns"),
        ("y ~ a | a ~ b", "two parts"),
        ("y ~ a + a^2", r"I\(a\*\*2\)"),
        ("y ~ log(b)**3", r"I\(log\(b\)\*\*3\)"),
        ("y ~ `a", "back quote"),
        ("y ~ a +", "cannot be parsed"),
        ("y ~ 0", "no terms"),
        ("y ~ (a + b + c + d + e)**20", "limit"),
        ("y ~ (a + b + c + d + e)**(20 + 20)", "whole number"),
    ],
)
def test_refusals_give_the_reason(frame, formula, reason):
    with pytest.raises(ValueError, match=reason):
        glr.LinearRegression(formula=formula).fit(frame)


@pytest.mark.parametrize(
    "code",
    [
        "open('marker', 'w')",
        "I(a + open('marker', 'w').write('x'))",
        "log(open('marker', 'w').close())",
        "np.save('marker', a)",
        "a.tofile('marker')",
        "I([open('marker', 'w') for _ in a])",
        "C(open('marker', 'w'))",
    ],
)
def test_no_formula_runs_code_typed_or_loaded(frame, tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    for formula in (f"y ~ {code}", f"y ~ {{{code}}}", f"{code} ~ a", f"{{{code}}} ~ a"):
        with pytest.raises(ValueError, match="not allowed"):
            glr.LinearRegression(formula=formula).fit(frame)
    path = tmp_path / "model.json"
    model = glr.LinearRegression(formula="y ~ log(b)").fit(frame)
    # Saved rather than edited, so that the file's checksum is right.
    vars(model.model_.design.expressions["log(b)"])["text"] = code
    model.save(path)
    with pytest.raises(ValueError, match="not allowed"):
        glr.load(path).predict(frame)
    assert list(tmp_path.iterdir()) == [path]


PIECES = [
    *("a", "b", "c", "d", "zip", "y", "0", "1", "2", "2.5", "1e999", "`a`", "``", "'a'", "é"),
    *("+", "+", "+", "-", "*", ":", "/", "**", "^", "%in%", "|", "~", ",", ".", ">", "==", "\\"),
    *("(", ")", ")", "[", "]", "{", "}", "`", '"', "I(", "C(", "log(", "np.", " ", "\n", "\0"),
    *("I(a)", "C(c)", "C(zip)", "log(b)", "I(a*b)", "I(a**0)", "I(2)", "{a}", "minimum(a,b)"),
]


@pytest.mark.filterwarnings("ignore::glr_dask.CollinearityWarning")
def test_random_formulas_fit_or_raise_a_clear_error(frame):
    rng, rows, fitted = random.Random(0), frame[::10], 0
    for _ in range(1500):
        pieces = rng.choices(PIECES, k=rng.randint(1, 5))
        formula = rng.choice(["y ~ ", "y ~ ", ""]) + rng.choice(["", "+", ":"]).join(pieces)
        try:
            model = glr.LinearRegression(formula=formula).fit(rows)
        except ValueError as error:
            assert re.search("formula|[Cc]olumn|target", str(error)), (formula, error)
        else:
            fitted += 1
            assert np.isfinite(model.predict(rows)).all(), formula
    assert fitted > 50


def test_a_caret_combines_effects_as_in_fixest():
    assert parse_formula("y ~ (a + b)^2 | firm^year + worker") == parse_formula(
        "y ~ (a + b)^2 | firm:year + worker"
    )
