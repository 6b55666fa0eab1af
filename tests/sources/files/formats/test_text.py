"""CSV and JSON Lines as people save them give what the same rows give as a frame."""

import csv
import gzip
import json
import multiprocessing
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glr_dask as glr
from glr_dask.sources.files import tasks
from glr_dask.sources.files.formats import lines
from glr_dask.sources.files.formats.csv import Csv
from glr_dask.sources.files.scan import scan_csv
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Request
from tests.helpers import coefficients
from tests.input_helpers import FRAME, assert_like, put, read_columns, solve

ROWS = FRAME.assign(c=FRAME["c"].replace({"south": "süd, weit", "west": "NA"}))
TEXT = ROWS.to_csv(index=False, lineterminator="\n")
HEADER, _, BODY = TEXT.partition("\n")
DAYS = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(240) % 50, "D")
DATED = FRAME[["a", "y"]].assign(day=np.arange(240) % 50 + 20_454)


def cut_small(patch, block=2048):
    for name, size in {"BLOCK": block, "HEAD": 1024, "WINDOW": 256}.items():
        patch.setattr(lines, f"{name}_BYTES", size)
    patch.setattr(tasks, "_TASK_BYTES", (1, 4096))


@pytest.fixture(params=["whole", "in blocks"])
def any_size(request, monkeypatch):
    if request.param == "in blocks":
        cut_small(monkeypatch)


SAVED = {
    "semicolons": ROWS.to_csv(sep=";", index=False),
    "tabs": ROWS.to_csv(sep="\t", index=False),
    "bars": ROWS.to_csv(sep="|", index=False),
    "all quoted": ROWS.to_csv(quoting=csv.QUOTE_ALL, index=False),
    "with an index": ROWS.to_csv(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "no last line break": TEXT.rstrip(),
    "other case": f"{HEADER.upper()}\n{BODY}",
    "empty rows": f"\n{HEADER}\n,,,\n" + BODY.replace("\n", "\n\n  \n,,,\n", 99) + '"","","",""\n',
    "last separator": TEXT.replace("\n", ",\n"),
    "spaces": FRAME.to_csv(index=False)
    .replace(",", " , ")
    .replace("south", "süd")
    .replace("west", "NA"),
    "title": f"Sales of 2026\n\n{TEXT}",
    "padded title": f"Sales,,,\n,,,\n{TEXT}",
    "comments": f"# from the shop, by hand\n# twice\n{TEXT}",
    "separator line": "sep=;\n" + ROWS.to_csv(sep=";", index=False),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_csv_file_as_people_save_it(way, any_size, tmp_path):
    assert_like(put(tmp_path / "rows.csv", SAVED[way]), ROWS)


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".zst", ".xz", ".zip"])
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_compressed_files(kind, suffix, any_size, tmp_path):
    path, rows = tmp_path / f"rows.{kind}{suffix}", ROWS.round(8)
    if kind == "csv":
        rows.to_csv(path, index=False)
    else:
        rows.to_json(path, orient="records", lines=True)
    assert_like(path, rows)
    put(path, path.read_bytes()[:-30])
    with pytest.raises(glr.DataError, match=f"rows.{kind}.*truncated"):
        glr.LinearRegression(missing="drop").fit(path, "y")


@settings(max_examples=40)
@given(
    st.lists(st.text('a1,"\n\r;', max_size=12).map("a{}a".format), min_size=1, max_size=5),
    st.permutations(["note", "row", "x"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.integers(600, 3000),
    st.sampled_from(["rows.csv", "rows.csv.gz"]),
)
def test_quoted_line_breaks_wherever_a_block_ends(notes, order, quoting, block, name):
    rows = pd.DataFrame({"note": np.resize(notes, 400), "row": range(400), "x": 0.5})[order]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        cut_small(patch, block)
        rows.to_csv(path := Path(folder, name), index=False, quoting=quoting, lineterminator="\r\n")
        assert read_columns(path, "note", "row") == rows[["note", "row"]].to_dict("list")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y,n\n1,'tis\n2,boys'\n", ["'tis", "boys'"]),
        ("'n','y'\n'a,b',1\n'c',2\n", ["a,b", "c"]),
        ('n,y\n5" pipe,1\n6" pipe,2\n', ['5" pipe', '6" pipe']),
        ('n,y\n"C:\\a\\",1\n', ["C:\\a\\"]),
        ("n,y\n#1,1\nb,2\n", ["#1", "b"]),
        (",n,y\nMazda,a,b\nFord,c,d\n", ["a", "c"]),
        ("n;y;z\na;1,5;2,5\nb;3,5;4,5\n", ["a", "b"]),
        ("n;a, kg;b, m\na;1,5;2,5\nb;3,5;4,5\n", ["a", "b"]),
        ("Exported,2026-01-01\nBy,me\n\nn,b,y\na,2,3\nb,5,6\n", ["a", "b"]),
        ("n,2025,2026\na,1,2\n", ["a"]),
    ],
)
def test_files_that_mislead_a_sniffer(content, expected, tmp_path):
    assert read_columns(put(tmp_path / "rows.csv", content), "n") == {"n": expected}


@pytest.mark.parametrize(
    "content", ["1,2\n3,4\n", "y\n1,5\n2,5\n", "a,y\n1,2\na,y,z\n1,2,3\n4,5,6\n", "n,k\nx,2\n"]
)
def test_a_file_without_the_header_is_not_dropped(content, tmp_path):
    put(tmp_path / "0.csv", TEXT)
    put(tmp_path / "1.csv", content)
    with pytest.raises(glr.DataError, match="1.csv .*header"):
        glr.LinearRegression(features=["a"], missing="drop").fit(tmp_path, "y")


def test_quotes_as_spark_escapes_them(any_size, tmp_path):
    path = put(tmp_path / "rows.csv", "note,x\n" + '"a \\"b\\", c",1\nplain,2\n' * 300)
    assert read_columns(path, "note") == {"note": ['a "b", c', "plain"] * 300}


def test_tasks_share_a_file_and_do_not_move_the_folds(tmp_path, monkeypatch):
    path, errors, counts = put(tmp_path / "rows.csv", TEXT), [], []
    cut_small(monkeypatch)
    for size in (4096, 1 << 30):
        monkeypatch.setattr(tasks, "_TASK_BYTES", (size, size))
        counts.append(len(open_source(path, {}).plan(Request(("a",))).parts))
        errors.append(glr.LassoCV(cv=4).fit(path, "y").cv_deviance_)
    assert counts[0] > counts[1] == 1
    assert_allclose(*errors)


def test_formats_side_by_side_with_keys_filters_and_the_store(tmp_path):
    data, rows = tmp_path / "data", ROWS.round(8).assign(day=np.arange(240) // 60)
    parts = [part.drop(columns="day") for _, part in rows.groupby("day")]
    put(data / "day=0/a.parquet", parts[0].to_parquet(index=False))
    put(data / "day=1/a.csv.gz", gzip.compress(parts[1].to_csv(index=False).encode()))
    put(data / "day=2/a.tsv", parts[2][["y", "c", "b", "a"]].to_csv(sep="\t", index=False))
    put(data / "day=3/part-00000.json", parts[3].to_json(orient="records", lines=True))
    for name in ("README.txt", "notes.txt", "settings.json", "day=0/schema.json"):
        put(data / name, '{"a": 1, "y": 2}')
    assert_like(data, rows)
    scan = glr.scan_parquet(data, [("day", ">", 0), ("a", ">", 0), ("c", "!=", "NA")])
    kept = rows.query("day > 0 and a > 0 and c != 'NA'")
    for n_read in (3, 0):
        model = glr.LinearRegression().fit(scan, "y", store=tmp_path / "store")
        assert_allclose(coefficients(model), solve(kept)[0])
        assert model.report_.files_read == n_read


def test_the_store_tells_options_apart(tmp_path):
    path = put(tmp_path / "rows.csv", "x;y\n1.000;1\n2.000;2\n3.000;3\n")
    for decimal, slope in [(".", 1), (",", 0.001)]:
        model = glr.LinearRegression().fit(
            scan_csv(path, decimal=decimal), "y", store=tmp_path / "s"
        )
        assert model.coef_ == pytest.approx([slope])


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y"],
)
def test_dates(spelling, any_size, tmp_path):
    path = put(tmp_path / "rows.csv", DATED.assign(day=DAYS.strftime(spelling)).to_csv())
    assert_like(path, DATED)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d 06:00:00", "%Y-%m-%dT08:00+02:00", "%m/%d/%Y 6:00 AM"]
)
def test_times(spelling, tmp_path):
    rows = DATED.round(8).assign(day=DAYS.strftime(spelling))
    rows.to_csv(tmp_path / "rows.csv")
    rows.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        assert_like(path, DATED.round(8).assign(day=DATED["day"] + 0.25))


EARLY = DAYS.day <= 12
AMBIGUOUS = {
    'decimal=","': (ROWS.to_csv(sep=";", decimal=","), {"decimal": ","}, ROWS),
    'encoding="cp1252"': (TEXT.encode("cp1252"), {"encoding": "cp1252"}, ROWS),
    "day_first=True": (
        DATED.assign(day=DAYS.strftime("%d/%m/%Y"))[EARLY].to_csv(),
        {"day_first": True},
        DATED[EARLY],
    ),
}


@pytest.mark.parametrize("option", AMBIGUOUS)
def test_an_ambiguous_file_names_the_option(option, any_size, tmp_path):
    content, options, clean = AMBIGUOUS[option]
    path = put(tmp_path / "rows.csv", content)
    with pytest.raises(glr.DataError, match=f"rows.csv.*{re.escape(option)}"):
        glr.LinearRegression().fit(path, "y")
    assert_like(scan_csv(path, **options), clean)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,2,north,3,4", "does not fit its header"),
        ("1,2,north", "does not fit its header"),
        ('1,2,north,"3', "quote"),
        ("1,about 2,north,3", "'b'.*'about 2'"),
        ("Total,5,,9", "totals"),
    ],
)
def test_a_bad_row_is_never_data(last, message, any_size, tmp_path):
    with pytest.raises(glr.DataError, match=message):
        glr.LinearRegression(features=["b"], missing="drop").fit(
            put(tmp_path / "rows.csv", f"{TEXT}{last}\n"), "y"
        )


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_types_that_change_late(kind, tmp_path, monkeypatch):
    cut_small(monkeypatch)
    x, late = [*range(999), 0.5], [None] * 990 + ["u", "v"] * 5
    records = [{"x": x[i]} | ({"late": late[i]} if late[i] else {}) for i in range(1000)]
    content = "x,late\n" + "".join(f"{a},{b or ''}\n" for a, b in zip(x, late, strict=True))
    if kind == "jsonl":
        put(tmp_path / "first.jsonl", '{"x": 1, "late": "u"}')
        content = "\n".join(map(json.dumps, records))
    put(tmp_path / f"rows.{kind}", content)
    found = read_columns(tmp_path, "x", "late")
    assert (found["x"][-1000:], found["late"][-1000:]) == (x, late)


@pytest.mark.parametrize(
    "codes", [("501", "00501"), ("1.1", "1.10"), ("7", "A7"), (f"{10**20}", f"{10**20 + 1}")]
)
def test_codes_keep_their_spelling(codes, any_size, tmp_path):
    rows = FRAME[["y"]].assign(zip=[codes[0]] * 200 + list(codes) * 20)
    path = put(tmp_path / "data" / "rows.csv", rows.to_csv(index=False))
    model = assert_like(path, rows, categorical=["zip"])
    assert model.terms_ == [f"zip[{max(codes)}]"]
    glr.LinearRegression(features=[]).fit(rows, "y").predict_parquet(path, tmp_path / "out", "zip")
    assert pd.read_parquet(tmp_path / "out")["zip"].tolist() == rows["zip"].tolist()


def test_a_code_past_the_survey_is_refused_with_the_option(tmp_path, monkeypatch):
    cut_small(monkeypatch)
    monkeypatch.setattr(lines, "SURVEY_BYTES", 0)
    rows = FRAME[["y"]].assign(zip=["501"] * 239 + ["00501"])
    path = put(tmp_path / "rows.csv", rows.to_csv(index=False))
    for categorical in (None, ["zip"]):
        with pytest.raises(glr.DataError, match=r"'zip'.*'00501'.*text=\["):
            glr.LinearRegression(categorical=categorical).fit(path, "y")
    assert_like(scan_csv(path, text="zip"), rows, categorical=["zip"])


def test_labels_and_whole_categories_are_numbers(tmp_path):
    rows = FRAME.assign(c=np.resize([2, 10, 9], 240), y=FRAME["y"] > FRAME["y"].median())
    path = put(tmp_path / "rows.csv", rows.to_csv(index=False))
    found, expected = (glr.LogisticRegression(categorical=["c"]).fit(d, "y") for d in (path, rows))
    assert (found.terms_, found.classes_.tolist()) == (expected.terms_, [False, True])
    assert_allclose(found.coef_, expected.coef_, rtol=1e-6)


def test_missing_values_as_r_and_python_write_them(tmp_path):
    by_r = put(tmp_path / "r.csv", '"","x","c"\n"1",NA,"NA"\n"2",1.5,NA\n"3",2,"EU"\n')
    assert read_columns(by_r, "x", "c") == {"x": [None, 1.5, 2], "c": ["NA", None, "EU"]}
    by_python = put(tmp_path / "p.jsonl", '{"x": NaN, "z": 1}\n{"x": 1.5, "z": "mixed"}\n')
    assert read_columns(by_python, "x") == {"x": [None, 1.5]}


def sum_of_x(path, expected):
    os._exit(int(sum(read_columns(path, "x")["x"]) != expected))


def test_large_blocks_of_numbers_are_parsed_exactly_and_checked(tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(2, 60_000))
    path = tmp_path / "rows.csv"
    pa.csv.write_csv(pa.table(dict(zip("xy", values, strict=True))), path)
    with monkeypatch.context() as patch:
        source = open_source(path, {})
        plan = source.plan(Request(("x",)))
        patch.setattr(Csv, "_by_arrow", None)
        found = [chunk.table.column("x") for part in plan.parts for chunk in part.read()]
    assert_array_equal(np.concatenate(found), values[0])
    if hasattr(os, "fork"):
        arguments = path, sum(values[0].tolist())
        child = multiprocessing.get_context("fork").Process(target=sum_of_x, args=arguments)
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0
    content = path.read_text()
    for last in ("1.5\n", "1,2,3\n"):
        with pytest.raises(glr.DataError, match="does not fit its header"):
            read_columns(put(path, content + last), "x")


def test_bad_options():
    for options in [{"decimal": ";"}, {"separator": "ab"}, {"encoding": "no"}, {"day_first": "y"}]:
        with pytest.raises(ValueError, match=next(iter(options))):
            scan_csv("rows.csv", **options)


@pytest.mark.parametrize(
    "content",
    [
        "Exported by,Ann\n\nx,y\n1,2\n3,4\n",
        "Report,2026,\nx,y,z\n1,2,0\n3,4,0\n",
        '"x"\t"y"\n"1"\t1\t2\n"2"\t3\t4\n',
        "x,y\n1,2,\n3,4,\n",
        "x,y,\n1,2\n3,4\n",
        "x,y\r\n1,2\r3,4\n",
        "x,y,n\n\n1,2,a\n\n3,4,b\n",
        f'n,x,y\n"{"a" * 140_000}",1,2\nb,3,4\n',
    ],
    ids=range(8),
)
def test_the_header_is_found_and_lined_up(content, tmp_path):
    assert read_columns(put(tmp_path / "rows.csv", content), "x", "y") == {"x": [1, 3], "y": [2, 4]}


def test_backslashes_among_doubled_quotes_are_text(tmp_path):
    notes = [json.dumps({"said": 'a "b", c'}), "C:\\data"]
    pd.DataFrame({"note": notes, "x": 1}).to_csv(path := tmp_path / "rows.csv", index=False)
    assert read_columns(path, "note") == {"note": notes}


@pytest.mark.parametrize(
    "spelt",
    [
        *("January 31st, 1975", "31JAN1975", "1975-Jan-31", "31/Jan/1975", "31. 1. 1975"),
        *("31-01-75", "1/31/75", "31-Jan-75", "Jan 31, 75", "Fri Jan 31 00:00:00 1975"),
    ],
)
def test_more_spellings_of_a_date(spelt, tmp_path):
    (found,) = read_columns(put(tmp_path / "rows.csv", f'day,y\n"{spelt}",1\n'), "day")["day"]
    assert not isinstance(found, str)
    assert pd.Timestamp(found) == pd.Timestamp("1975-01-31")


def test_thousands_are_read_where_the_file_shows_them(tmp_path):
    for i, (other, options) in enumerate(
        [("0.5", {}), ('"1,000,000"', {}), (5, {"thousands": ","})]
    ):
        path = put(tmp_path / f"{i}.csv", f'x,y\n"1,234",{other}\n950,1\n')
        assert read_columns(scan_csv(path, **options), "x") == {"x": [1234, 950]}
    with pytest.raises(glr.DataError, match='decimal=",".*thousands=","'):
        read_columns(path, "x")


def test_points_beside_decimal_commas_are_not_taken_for_decimal(tmp_path):
    path = put(tmp_path / "rows.csv", "x;unused\n1.234;1,5\n950;2,5\n")
    with pytest.raises(glr.DataError, match='1.234.*decimal=","'):
        read_columns(path, "x")
    assert read_columns(scan_csv(path, decimal=","), "x") == {"x": [1234, 950]}
    assert read_columns(scan_csv(path, thousands=","), "x") == {"x": [1.234, 950]}


def test_other_programs_words_for_a_gap(tmp_path):
    path = put(tmp_path / "rows.csv", '"x","c"\n1.5,NA\n.,?\n<NA>,DE\n?,.\n')
    assert read_columns(path, "x", "c") == {"x": [1.5, *[None] * 3], "c": ["NA", "?", "DE", "."]}


def test_json_with_quoted_amounts_and_an_infinity(tmp_path):
    rows = [{"x": "12.50", "shop": "7", "z": 1e999}, {"x": "3", "shop": "8", "z": 1.0}]
    path = put(tmp_path / "rows.jsonl", "\n".join(map(json.dumps, rows)))
    assert read_columns(path, "x", "shop") == {"x": [12.5, 3], "shop": ["7", "8"]}
    assert read_columns(scan_csv(path, text="x"), "x") == {"x": ["12.50", "3"]}
    with pytest.raises(glr.DataError, match="'z'.*infinite"):
        read_columns(path, "z")


def test_each_file_of_a_series_counts_and_no_backup(tmp_path):
    put(tmp_path / "notes.txt", "x,y\nthe price,the sales\n")
    put(tmp_path / "day1.csv", "x,y\n1,0\n")
    put(tmp_path / "day2.txt", "x,y\n2,0\n")
    put(tmp_path / "day10.json", '{"x": 3}')
    for name in ("day1.json", "day1.csv.bak", "day1.csv~", "~$day1.csv"):
        put(tmp_path / name, "x,y\n9,0\n")
    assert sorted(read_columns(scan_csv(tmp_path), "x")["x"]) == [1, 2, 3]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_padded_digits_are_numbers_where_only_numbers_will_do(kind, tmp_path):
    rows, path = FRAME[["a"]].round(8).assign(m=np.arange(240) % 12 + 1), tmp_path / f"rows.{kind}"
    padded = rows.assign(m=rows["m"].map("{:02}".format))
    as_json = padded.to_json(orient="records", lines=True)
    put(path, padded.to_csv(index=False) if kind == "csv" else as_json)
    for formula in ("a ~ I(m)", "m ~ a", "a ~ ns(m, 3)"):
        found, expected = (glr.LinearRegression(formula=formula).fit(d) for d in (path, rows))
        assert_allclose(found.coef_, expected.coef_)
        assert_allclose(expected.predict(path), expected.predict(rows))
    assert glr.LinearRegression(formula="a ~ C(m)").fit(path).terms_[0].endswith("[02]")


@pytest.mark.parametrize("spelt", ["Ümsatz", "ümsatZ", " ümsatz "])
@pytest.mark.parametrize("escaped", [True, False])
def test_a_key_may_change_its_case_within_a_file(spelt, escaped, any_size, tmp_path):
    rows = [{"ümsatz" if i < 200 else spelt: i, "note": f'"{spelt}": 1'} for i in range(400)]
    text = "\n".join(json.dumps(row, ensure_ascii=escaped) for row in rows)
    found = read_columns(put(tmp_path / "rows.jsonl", text), "ümsatz", "note")
    assert found == {"ümsatz": list(range(400)), "note": [row["note"] for row in rows]}


def test_keys_that_share_a_row_are_two_columns(tmp_path):
    path = put(tmp_path / "rows.jsonl", '{"a": 1, "A": 2}\n{"A": 3}\n{"a": 4}\n')
    assert read_columns(path, "a") == {"a": [1, None, 4]}
    assert read_columns(path, "A") == {"A": [2, 3, None]}


def test_dates_that_may_start_with_their_year_are_refused(any_size, tmp_path):
    path = put(tmp_path / "rows.csv", DATED.assign(day=DAYS.strftime("%y/%m/%d")).to_csv())
    with pytest.raises(glr.DataError, match="the day or the year first"):
        read_columns(path, "day")
    put(path, DATED.assign(day=DAYS.strftime("%d/%m/%y")).to_csv())
    assert_like(path, DATED)
    put(path, "day,y\n26/01/31,1\n")
    (found,) = read_columns(scan_csv(path, day_first=True), "day")["day"]
    assert pd.Timestamp(found) == pd.Timestamp("2031-01-26")
