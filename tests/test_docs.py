"""The manual's examples run, and its links, reference, limits and docstrings are true."""

import inspect
import re
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glr_dask as glr
from glr_dask.cli import main
from glr_dask.models.model import Report

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_FOR_USERS = {"narrowed"}  # Estimators call it on `Statistics`.


def text_of(page):
    return page.read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


def write_sales(folder, rows=400):
    rng = np.random.default_rng(0)
    for day in range(6):
        price, discount = rng.uniform(5, 40, rows), rng.uniform(0, 0.3, rows)
        region, log_days = rng.integers(4, size=rows), np.log(rng.integers(1, 8, rows))
        effect = np.array([0.0, 0.3, -0.2, 0.1])[region] - 0.03 * price + 1.5 * discount
        frame = pd.DataFrame(
            {
                "id": day * rows + np.arange(rows),
                "price": price,
                "discount": discount,
                "region": np.array(["east", "north", "south", "west"])[region],
                "store": [f"s{number:02}" for number in rng.integers(12, size=rows)],
                "revenue": 200 + 60 * effect + rng.normal(scale=8, size=rows),
                "units": rng.poisson(np.exp(1 + effect + log_days)),
                "returned": (rng.random(rows) < 1 / (1 + np.exp(-2 * effect))).astype(int),
                "log_days": log_days,
                "weight": rng.uniform(0.5, 2, rows),
            }
        )
        file = folder / f"date=2026-01-{day + 1:02}" / "part-0.parquet"
        file.parent.mkdir(parents=True)
        frame.to_parquet(file, index=False)


@each([page for page in PAGES if PYTHON_BLOCK.search(text_of(page))])
def test_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    write_sales(tmp_path / "sales")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = text_of(page), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        # The blank lines make a traceback point at the page's own line.
        code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(code, str(page), "exec"), namespace)
    assert namespace.keys() - {"__name__", "__builtins__"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\(([\w./-]+\.\w+)?(?:#([\w-]+))?\)", text_of(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


def test_changelog_starts_with_this_release():
    assert re.findall(r"^## (.*)", text_of(ROOT / "CHANGELOG.md"), re.M)[0] == glr.__version__


def test_reference_has_every_public_name_parameter_and_option():
    names = {*glr.__all__, *main.commands, *(field.name for field in fields(Report))}
    for name in glr.__all__:
        names |= our_members(getattr(glr, name))
    for _, public in public_callables():
        names |= set(inspect.signature(public).parameters) - {"self"}
    for command in main.commands.values():
        spellings = [text for each in command.params for text in each.opts + each.secondary_opts]
        names |= {text for text in spellings if text.startswith("-")}
    words = set(re.findall(r"[\w-]+", text_of(ROOT / "docs" / "reference.md")))
    assert names - words == set()


def limits():
    """Each constant in the tables of limits, and the text of its value there."""
    tables = text_of(ROOT / "docs" / "formats-and-limits.md").split("## Limits and tolerances")[1]
    for value, names in re.findall(r"^\|.*\|(.*)\|.*\| (`.*`) \|$", tables, re.MULTILINE):
        module = ""
        for name in re.findall(r"`(.*?)`", names):
            module = name.rpartition(".")[0] or module
            yield module, name.rpartition(".")[2], value


def test_limits_are_those_of_the_code():
    units = {"": 1, " KiB": 2**10, " MiB": 2**20}
    wrong, named = {}, list(limits())
    for module, name, value in named:
        constant = getattr(import_module(f"glr_dask.{module}"), name)
        numbers = re.findall(r"(\d[\d.]*(?:e-\d+)?)( [KM]iB)?", value.replace(",", ""))
        stated = [pytest.approx(float(text) * units[unit], 0.003, 0) for text, unit in numbers]
        if not callable(constant) and any(each not in stated for each in np.ravel(constant)):
            wrong[module, name] = constant
    assert named and wrong == {}


def public_callables():
    """Each exported class and function, and each method that we give those classes, by name."""
    for name in set(glr.__all__) - {"__version__"}:
        public = getattr(glr, name)
        if inspect.isclass(public) and issubclass(public, Exception):
            continue
        if public is not glr.Statistics:  # Users get these from `statistics`.
            yield name, public
        for member in our_members(public):
            if inspect.isroutine(method := getattr(public, member)):
                yield method.__qualname__, method


def our_members(public):
    """The public names of a class, without scikit-learn's."""
    ours = [kind for kind in getattr(public, "__mro__", ()) if "glr_dask" in kind.__module__]
    names = {name for kind in ours for name in vars(kind) if not name.startswith("_")}
    return {name for name in names if not name.endswith("_request")} - NOT_FOR_USERS


def test_docstrings_list_their_parameters():
    unlisted = {}
    for name, public in public_callables():
        entries = re.findall(r"^(\w[\w, ]*)\n    ", inspect.getdoc(public) or "", re.MULTILINE)
        listed = {"self", *re.findall(r"\w+", " ".join(entries)), *getattr(public, "_unused", ())}
        if missing := set(inspect.signature(public).parameters) - listed:
            unlisted[name] = sorted(missing)
    assert unlisted == {}
