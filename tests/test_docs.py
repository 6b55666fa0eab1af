"""The manual's examples run, and its links and reference are whole."""

import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glr_dask as glr
from glr_dask.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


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


@each(PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]*)?\)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


def test_reference_has_every_public_name_parameter_and_option():
    names = set(glr.__all__) - {"__version__"}
    for public in [getattr(glr, name) for name in names]:
        if hasattr(public, "fit"):
            names |= set(inspect.signature(public).parameters)
    for command in main.commands.values():
        names |= {parameter.opts[0] for parameter in command.params if "-" in parameter.opts[0]}
    words = set(re.findall(r"[\w-]+", text_of(ROOT / "docs" / "reference.md")))
    assert names - words == set()
