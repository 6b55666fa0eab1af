"""The command line: its results, streams and exit statuses."""

import json
import math
import shlex
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.cli import main, parsing, wording
from tests.helpers import sample_frame, write_files

FRAME = sample_frame(300).assign(id=np.arange(300), w=np.arange(300) % 3 + 1)
FIT = "fit data --output model.json"
PLAIN = f"{FIT} --target y --features a,b,c"


def run(line, status=0):
    arguments = shlex.split(line) if isinstance(line, str) else line
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert status is None or result.exit_code == status, result.output
    return result


def as_json(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout, parse_constant=pytest.fail)


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A working folder with data and an earlier model."""
    monkeypatch.chdir(tmp_path)
    write_files(FRAME, tmp_path / "data")
    glr.LinearRegression(features=["a", "c"]).fit(FRAME, "y").save("model.json")
    return tmp_path


@pytest.mark.parametrize("command", ["", *main.commands])
def test_help_has_examples(command):
    assert "Example" in run(f"{command} --help").stdout


def test_as_a_module_with_results_and_progress_apart(job):
    command = [sys.executable, "-m", "glr_dask", *PLAIN.split(), "--json"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(ended.stdout)["report"]["n_rows"] == 300
    assert "300 rows" in ended.stderr


def test_fit_and_show(job):
    found = as_json(f"{FIT} --target count --features a,c --family poisson --weights w --offset b")
    expected = smf.glm(
        "count ~ a + c", FRAME, family=sm.families.Poisson(), var_weights=FRAME.w, offset=FRAME.b
    ).fit()
    named = expected.params.rename(lambda name: name.replace("T.", "")).to_dict()
    assert found["coefficients"] == pytest.approx(named, abs=1e-5)
    assert as_json("show model.json") == found
    assert "c[south]" in run("show model.json --plot model.png").stdout
    assert (job / "model.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.parametrize(
    ("options", "estimator", "roles"),
    [
        ("--formula 'y ~ a * c'", glr.GLM(formula="y ~ a * c"), {"y": None}),
        ("--features a,w --categorical w", glr.GLM(features=["a", "w"], categorical=["w"]), {}),
        ("--degree 2 --no-intercept", glr.GLM(degree=2, fit_intercept=False), {}),
        ("--alpha 0.1 --l1-ratio 0.5", glr.GLM(alpha=0.1, l1_ratio=0.5), {}),
        ("--cv 3 --l1-ratio 0.5,1 --rule 1se", glr.GLMCV(cv=3, l1_ratio=[0.5, 1], rule="1se"), {}),
        ("--folds w --alphas 0.1,0.01", glr.GLMCV(alphas=[0.1, 0.01]), {"folds": "w"}),
        (
            "--bound a=:0.1 --reference c=west",
            glr.GLM(bounds={"a": (None, 0.1)}, reference={"c": "west"}),
            {},
        ),
        (
            "--alpha 1 --penalty-weight a=0 --standardize",
            glr.GLM(alpha=1, penalty_weights={"a": 0}, standardize=True),
            {},
        ),
        ("--cluster w", glr.GLM(), {"cluster": "w"}),
        ("--cluster count --cluster c", glr.GLM(), {"cluster": ["count", "c"]}),
        ("--cov-type HC3", glr.GLM(cov_type="HC3"), {}),
        ("--absorb w,label", glr.GLM(absorb=["w", "label"]), {}),
        ("--formula 'y ~ c | w | b ~ a'", glr.GLM(formula="y ~ c | w | b ~ a"), {"y": None}),
        (
            "--missing impute --min-count 99 --reference largest",
            glr.GLM(missing="impute", min_count=99, reference="largest"),
            {},
        ),
        ("--half-life id=100", glr.GLM(half_life=("id", 100)), {}),
        ("--weights 1/w --offset 2", glr.GLM(), {"sample_weight": "1/w", "offset": 2}),
        (
            "--target count --family negative_binomial --exposure w",
            glr.GLM("negative_binomial"),
            {"y": "count", "exposure": "w"},
        ),
        ("--quantile 0.1 --quantile 0.9", glr.QuantileRegression([0.1, 0.9]), {}),
        ("--huber --epsilon 2", glr.HuberRegression(epsilon=2), {}),
        (
            "--target w --family multinomial --alpha 0.01",
            glr.LogisticRegression(C=1 / 3),
            {"y": "w"},
        ),
        (
            "--formula 'c ~ a + y' --family binomial",
            glr.LogisticRegression(formula="c ~ a + y"),
            {"y": None},
        ),
        (
            "--target label --family multinomial --cv 3 --alphas 0.1,0.01",
            glr.LogisticRegressionCV(cv=3, alphas=[0.1, 0.01]),
            {"y": "label"},
        ),
        (
            "--target label --family binomial --link probit",
            glr.GLM("binomial", "probit"),
            {"y": "label"},
        ),
    ],
)
def test_options_mirror_the_estimators(job, options, estimator, roles):
    if estimator.formula is None:
        options = f"--target y --features a,c {options}"
        estimator.features = estimator.features or ["a", "c"]
    run(f"{FIT} {options}")
    expected = estimator.fit("data", **{"y": "y"} | roles).coef_table()
    pd.testing.assert_frame_equal(glr.load("model.json").coef_table(), expected)


def test_text_files_as_people_save_them(job):
    FRAME.replace("west", "wést").to_csv("data.csv", sep=";", decimal=",", encoding="cp1252")
    line = "fit data.csv --target y --features a,c -o model.json"
    assert "--encoding" in run(line, 1).stderr
    assert "--decimal ','" in run(f"{line} --encoding cp1252", 1).stderr
    found = as_json(f"{line} --encoding cp1252 --decimal , --separator ';'")["coefficients"]
    assert found["c[wést]"] == pytest.approx(smf.ols("y ~ a + c", FRAME).fit().params["c[T.west]"])


def test_a_delta_table_is_read_and_never_written_into(job):
    deltalake = pytest.importorskip("deltalake")
    for rows in (FRAME, FRAME[:100]):
        deltalake.write_deltalake("table", rows, mode="overwrite")
    assert as_json("fit table --target y --features a -o model.json")["report"]["n_rows"] == 100
    assert "overlaps" in run("predict model.json table -o table/scored", 1).stderr


def test_groups(job):
    found = as_json(f"{FIT} --target y --features a --by c,w")["coefficients"]
    expected = smf.ols("y ~ a", FRAME.query("c == 'west' and w == 2")).fit().params
    assert found["west,2"] == pytest.approx(expected.to_dict())
    assert "west" in run("show model.json").stdout
    run("predict model.json data --output scored")
    assert as_json("evaluate model.json data")["n_rows"] == len(pd.read_parquet("scored")) == 300


def test_filters_store_and_missing(job):
    FRAME.assign(a=np.nan).to_parquet("holes.parquet")
    line = f"{PLAIN} holes.parquet --missing drop --store state --filter id>=100"
    line += " --filter 'c in north, west'"
    reports = [as_json(line)["report"] for _ in range(2)]
    rows = len(FRAME.query("id >= 100 and c != 'south'"))
    assert [(r["n_rows"], r["n_dropped"], r["files_reused"]) for r in reports] == [
        (rows, rows, 0),
        (rows, rows, 4),
    ]


def test_quiet_is_silent_and_is_not_saved(job):
    assert run(f"{PLAIN} --quiet").stderr == ""
    assert glr.load("model.json").progress == "auto"


def test_predict(job):
    run("predict model.json data --output scored --keep id,c")
    assert "overwrite" in run("predict model.json data --output scored", 1).stderr
    FRAME.assign(c="new").to_parquet("new.parquet")
    run("predict model.json new.parquet --output scored --overwrite", 1)
    assert_allclose(pd.read_parquet("scored").prediction, glr.load("model.json").predict(FRAME))
    run("predict model.json new.parquet --output scored --overwrite --unseen nan")
    assert pd.read_parquet("scored").prediction.isna().all()


def test_evaluate_as_a_gate(job):
    r2 = smf.ols("y ~ a + c", FRAME).fit().rsquared
    line = "evaluate model.json data --require 'n_rows == 300' --require"
    assert as_json(f"{line} r2>={r2 - 1e-6}")["r2"] == pytest.approx(r2)
    failed = run(f"{line} r2>={r2 + 1e-6}", 3)
    assert "rmse" in failed.stdout
    assert "failed: r2 is" in failed.stderr


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_an_undefined_figure_fails_every_gate(value):
    assert not any(parsing.parse_requirement(f"auc{c}0").is_met(value) for c in ("!=", "<", ">"))


def test_a_gate_fails_if_many_more_rows_are_skipped_than_in_the_fit(job):
    for share in (0.2, 0.3, 0.4):
        FRAME.assign(a=FRAME.a.mask(FRAME.id < 300 * share)).to_parquet(f"{share}.parquet")
    run("fit 0.2.parquet --target y --features a --missing drop -o model.json")
    gate = "evaluate model.json --require 'r2>-1'"
    assert as_json(f"{gate} 0.3.parquet")["n_skipped"] == 90
    assert "120 of 300 rows" in run(f"{gate} 0.4.parquet", 3).stderr
    run(f"{gate} 0.4.parquet --max-skipped 0.5")
    run(f"{gate} 0.4.parquet --require 'n_skipped<=120'")
    run("evaluate model.json 0.4.parquet")
    assert as_json("predict model.json 0.4.parquet -o scored") == {"n_rows": 180, "n_skipped": 120}


def test_gates_against_a_baseline_and_by_segment(job):
    run("fit data --target y --features a,b,c -o better.json")
    test = "--require 'rmse<=1.02*baseline' --require 'r2 >= baseline - 0.01'"
    found = as_json(f"evaluate better.json data --baseline model.json {test}")
    assert found["baseline_r2"] == pytest.approx(smf.ols("y ~ a + c", FRAME).fit().rsquared)
    assert (
        "baseline_rmse is"
        in run(f"evaluate model.json data --baseline better.json {test}", 3).stderr
    )
    assert list(as_json("evaluate model.json data --by c")) == ["north", "south", "west"]
    assert (
        "for 'west'" in run("evaluate model.json data --by c --require 'mean_observed>0'", 3).stderr
    )


def test_evaluate_takes_unseen(job):
    FRAME.replace("west", "new").to_parquet("new.parquet")
    assert "--unseen nan or --unseen zero" in run("evaluate model.json new.parquet", 1).stderr
    found = as_json("evaluate model.json new.parquet --unseen nan")
    assert found["n_skipped"] == sum(FRAME.c == "west")


def test_scores_name_the_model_file(job):
    run("predict model.json data -o scored --partition-by c --unseen zero --quiet")
    footer = pq.read_metadata(next(job.glob("scored/c=west/*"))).metadata
    assert (
        footer[b"glr_dask.model"].decode() == json.loads(Path("model.json").read_text())["checksum"]
    )
    assert footer[b"glr_dask.model_file"].endswith(b"model.json")


def test_show_says_how_to_score(job):
    family = "--family binomial --link probit --offset b"
    run(f"{FIT} --target label --features a,c {family} --reference c=south")
    found = as_json("show model.json")
    assert [found[key] for key in ("family", "link", "offset")] == ["binomial", "probit", "b"]
    assert found["reference_levels"] == {"c": "south"}
    assert "Offset: b\nReference levels: c[south]" in run("show model.json").stdout


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_a_plot_replaces_only_a_plot(job, suffix):
    for _ in range(2):
        run(f"show model.json --plot plot.{suffix}")
    Path(f"mine.{suffix}").write_bytes(b"%PDF-1.4 mine")
    run(f"show model.json --plot mine.{suffix}", 1)
    assert Path(f"mine.{suffix}").read_bytes() == b"%PDF-1.4 mine"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Or pass missing="drop" to go on.', "Or pass --missing drop to go on."),
        ("Pass categorical=['zip code'].", "Pass --categorical 'zip code'."),
        ('Pass scan_csv(..., decimal=",").', "Pass --decimal ','."),
        ("Pass scan_csv(..., day_first=False) then.", "Pass --month-first then."),
        ("Name them in features=[...].", "Name them in --features."),
        ("Raise max_iter. Pass overwrite=True.", "Raise --max-iter. Pass --overwrite."),
        ("bounds names 'max_iter', no term.", "--bound names 'max_iter', no term."),
        (
            "/lake/store=7/max_iter.pq and store=7/a.pq",
            "/lake/store=7/max_iter.pq and store=7/a.pq",
        ),
    ],
)
def test_messages_name_options(message, expected):
    with click.Context(main):
        assert wording.for_command_line(message) == expected


def test_the_help_of_fit_is_in_sections():
    text = run("fit --help").stdout
    assert text.index("Family or loss:") < text.index("--link") < text.index("Cross-validation:")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("fit nowhere --target y -o model.json", 1, "does not exist"),
        (f"{FIT} --target cuont", 1, "Did you mean 'count'"),
        (f"{FIT} --target y --features a --family poisson", 1, "negative"),
        (f"{PLAIN} --filter id<0", 1, "no rows"),
        (f"{PLAIN} --filter id<many", 1, "many"),
        (f"{PLAIN} --store model.json", 1, "model.json"),
        ("fit data --target y -o data", 1, "is a folder"),
        ("fit data --target y -o data/part-000.parquet", 1, "Parquet file"),
        ("fit data --target y -o file://data/part-000.parquet", 1, "Parquet file"),
        ("fit data --target y -o model.json/inner.json", 1, "model.json"),
        ("evaluate model.json data --require r2>baseline", 2, "needs --baseline"),
        ("show absent.json", 1, "absent.json"),
        ("show data/part-000.parquet", 1, "not a glr_dask model"),
        ("predict model.json data -o data/scored", 1, "overlaps"),
        (FIT, 2, "--target or --formula"),
        ("fit data --target y", 2, "--output"),
        (f"{FIT} --formula 'y ~ a +'", 2, "formula"),
        (f"{PLAIN} --family normalish", 2, "family"),
        (f"{PLAIN} --alpha -1", 2, "--alpha must"),
        (f"{PLAIN} --huber --family poisson", 2, "--family does not go with --huber"),
        (f"{PLAIN} --epsilon 2", 2, "--epsilon does not go with"),
        (f"{PLAIN} --half-life 14d", 2, "date=14d"),
        (f"{FIT} --target c --features a", 1, "--family binomial"),
        (f"{PLAIN} --degree 0", 2, "degree"),
        (f"{PLAIN} --cv 3 --alpha 1", 2, "--cv chooses"),
        (f"{PLAIN} --rule 1se", 2, "need --cv"),
        (f"{PLAIN} --cv 3 --by w", 2, "fixed penalty"),
        (f"{PLAIN} --bound a=1", 2, "LOW:HIGH"),
        (f"{PLAIN} --filter 'a>1 and b<2'", 2, "one condition"),
        ("evaluate model.json data --require r2>high", 2, "r2>=0.8"),
        ("evaluate model.json data --require auc>0.5", 2, "has no auc"),
        ("show model.json --plot model.json", 2, "json"),
        (f"{FIT} --target count --features a,b --family poisson --max-iter 1", 3, "not converge"),
    ],
)
@pytest.mark.filterwarnings("default::sklearn.exceptions.ConvergenceWarning")
def test_a_failure_is_explained_and_changes_nothing(job, line, status, cause):
    def files():
        return {path: path.read_bytes() for path in job.rglob("*") if path.is_file()}

    before = files()
    assert cause in run(line, status).stderr
    assert files() == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("date>=2026-01-01", ("date", ">=", "2026-01-01")),
        (" unit price != -1.5 ", ("unit price", "!=", "-1.5")),
        ("`a<b` = 'x>y'", ("a<b", "=", "x>y")),
        ("origin not in (JFK, LGA)", ("origin", "not in", ["JFK", "LGA"])),
        ("city in 'Paris, TX', O'Hare,''", ("city", "in", ["Paris, TX", "O'Hare", ""])),
        ("kind in new,other (old)", ("kind", "in", ["new", "other (old)"])),
    ],
)
def test_filter_spellings(text, expected):
    assert parsing.parse_filter(text) == expected


PIECES = st.sampled_from(
    [*"ac<>=!,'\"`() \n-.", "r2", "id", " in ", " not in ", "1", "1e999", "nan", "2026-01-01", "é"]
)
JUMBLE = st.lists(PIECES, max_size=5).map("".join) | st.text(max_size=8)
OPERATORS = st.sampled_from(["", "<", ">=", "==", "!=", " in ", " not in "])


@settings(max_examples=300)
@given(st.tuples(JUMBLE | st.just("r2"), OPERATORS, JUMBLE).map("".join))
def test_fuzzed_conditions_parse_or_show_an_example(text):
    for parse in (parsing.parse_filter, parsing.parse_requirement):
        try:
            assert parse(text)
        except ValueError as error:
            assert "such as" in str(error)


def test_fuzzed_filters_end_in_a_result_or_a_message(job):
    FRAME.assign(t=pd.Timestamp("2026-01-01"), f=True).to_parquet("all.parquet")

    @settings(max_examples=150)
    @given(st.sampled_from(["a", "c", "id", "t", "f"]), OPERATORS, JUMBLE)
    def check(column, comparison, value):
        condition = f"--filter={column}{comparison}{value}"
        result = run(["evaluate", "model.json", "all.parquet", condition], None)
        assert (
            result.exit_code == 0
            or "filter" in result.stderr.lower()
            or "no column" in result.stderr
        )

    check()


@pytest.mark.parametrize("text", ["g not in a and z in 1", "g in a,b OR z not in 1,2"])
def test_two_memberships_are_not_one_filter(text):
    with pytest.raises(ValueError, match="not one condition"):
        parsing.parse_filter(text)
