"""Imports run one way, and the heavy libraries load only where they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "glr_dask"
# Each layer may import those of a lower rank.
RANKS = {
    "execution": 0,
    "kernels": 0,
    "sources": 1,
    "matrix": 1,
    "losses": 2,
    "summaries": 3,
    "solvers": 4,
    "design": 5,
    "models": 6,
    "storage": 7,
    "inference": 7,
    "fitting": 8,
    "reporting": 9,
    "estimators": 10,
    "cli": 11,
}
WORKER_LAYERS = [layer for layer in RANKS if RANKS[layer] <= RANKS["fitting"]]


def imports_of(layer):
    """Each file with each name that it imports, at the top or inside a function."""
    for file in sorted((PACKAGE / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file.name, f"{node.module}.{alias.name}") for alias in node.names)


def libraries_of(layer):
    names = {name.split(".")[0] for _, name in imports_of(layer)}
    return names - sys.stdlib_module_names - {"glr_dask"}


def loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().split(".")[0] for line in log.splitlines()}


def test_every_folder_is_a_layer():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == set(RANKS)


@pytest.mark.parametrize("layer", RANKS)
def test_imports_run_downwards(layer):
    banned = [other for other in RANKS if other != layer and RANKS[other] >= RANKS[layer]]
    prefixes = tuple(f"glr_dask.{other}." for other in banned)
    assert [pair for pair in imports_of(layer) if f"{pair[1]}.".startswith(prefixes)] == []


@pytest.mark.parametrize("layer", ["losses", "solvers"])
def test_the_mathematics_needs_only_numpy_and_scipy(layer):
    assert libraries_of(layer) == {"numpy", "scipy"}


def test_only_execution_and_sources_import_dask():
    assert {layer for layer in RANKS if libraries_of(layer) & {"dask", "distributed"}} == {
        "execution",
        "sources",
    }


def test_workers_do_not_load_scikit_learn():
    files = [file for layer in WORKER_LAYERS for file in (PACKAGE / layer).glob("[!_]*.py")]
    loaded = loaded_by("-c", ";".join(f"import glr_dask.{f.parent.name}.{f.stem}" for f in files))
    assert "numpy" in loaded
    assert not loaded & {"sklearn", "matplotlib"}


@pytest.mark.parametrize("command", [[], ["fit"]])
def test_help_loads_no_numerical_library(command):
    loaded = loaded_by("-m", "glr_dask", *command, "--help")
    assert "click" in loaded
    assert not loaded & {"sklearn", "numpy", "scipy", "pandas", "pyarrow", "dask"}
