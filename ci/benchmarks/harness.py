"""Timing, comparing answers, keeping results and printing tables."""

import argparse
import json
import logging
import os
import platform
import time
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cells import OURS, READING
from datasets import CACHE, digest

logging.disable(logging.INFO)  # Importing pyfixest turns on everybody's log.

RESULTS = Path(__file__).parent / "results"
_LIBRARIES = [
    "glr_dask",
    "numpy",
    "scipy",
    "pyarrow",
    "pandas",
    "dask",
    "scikit-learn",
    "glum",
    "numba",
    "polars",
    "polars-ds",
    "pyfixest",
]


def parser(description):
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    made.add_argument("--seed", type=int, default=0)
    return made


def choose(description, cells):
    """The command line's options, and the cells that it names."""
    made = parser(description)
    made.add_argument("names", nargs="*", help="names of cells, or parts of names; default: all")
    made.add_argument("--only-ours", action="store_true", help="reuse the peers' stored results")
    options = made.parse_args()
    chosen = {}
    for part in options.names or [""]:
        matches = [part] if part in cells else [name for name in cells if part in name]
        if not matches:
            made.error(f"no cell matches {part!r}; choose from {', '.join(cells)}")
        chosen |= {name: cells[name].adjusted(options.scale, options.seed) for name in matches}
    return options, chosen


def best_time(function, least=1, most=50, budget=1.0, quiet=False):
    """The shortest of repeated runs, which stop once `budget` seconds are spent, and the answer."""
    times = []
    with warnings.catch_warnings(action="ignore" if quiet else None):
        while len(times) < least or (len(times) < most and sum(times) < budget):
            start = time.perf_counter()
            answer = function()
            times.append(time.perf_counter() - start)
    return min(times), answer


def difference(ours, reference):
    """The largest error, relative where the reference exceeds 1."""
    if np.shape(ours) != np.shape(reference):
        raise ValueError(f"An answer has the shape {np.shape(ours)}, not {np.shape(reference)}.")
    return float(np.max(np.abs(ours - reference) / np.maximum(1, np.abs(reference))))


@dataclass
class Results:
    """A JSON file of the latest result of each cell. Only standard runs are kept in results/."""

    name: str
    options: argparse.Namespace

    def __post_init__(self):
        scale, seed = self.options.scale, self.options.seed
        trial = CACHE / f"{self.name}-scale{scale}-seed{seed}.json"
        self.file = RESULTS / f"{self.name}.json" if (scale, seed) == (1, 0) else trial
        self.cells = json.loads(self.file.read_text())["cells"] if self.file.exists() else {}
        CACHE.mkdir(exist_ok=True)
        self.file.parent.mkdir(exist_ok=True)

    def keep(self, name, result):
        self.cells[name] = result
        machine = {"cores": len(os.sched_getaffinity(0)), "architecture": platform.machine()}
        versions = {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
        content = {"machine": machine, "versions": versions, "cells": self.cells}
        self.file.write_text(json.dumps(content, indent=1) + "\n")
        return result

    def contest(self, name, cell, measure):
        """Run a cell. `measure` gives a contestant's figures and its answer."""
        reference = CACHE / f"{self.name}-{name}-{digest(cell.data)}.npy"
        if self.options.only_ours and name in self.cells and reference.exists():
            figures = self.cells[name]["contestants"]
        else:
            runs = {contestant: measure(contestant) for contestant in [READING, *cell.peers]}
            figures = {contestant: run[0] for contestant, run in runs.items()}
            np.save(reference, runs[cell.peers[0]][1])
        figures[OURS], answer = measure(OURS)
        fastest = min(cell.peers, key=lambda peer: figures[peer]["seconds"])
        error = difference(answer, np.load(reference))
        result = {"rows": cell.data.rows, "columns": len(cell.data.features), "fastest": fastest}
        result["speedup"] = figures[fastest]["seconds"] / figures[OURS]["seconds"]
        result |= {"difference": error, "agrees": error <= cell.task.tolerance}
        return self.keep(name, result | {"contestants": figures})


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1e3:.2f} ms"


def print_row(*values):
    print("|", " | ".join(map(str, values)), "|", flush=True)


def print_heading(*extra):
    titles = ["job", "rows x columns", OURS, "fastest peer", "speed-up", READING, "difference"]
    print_row(*titles, *extra)
    print("|---" * (len(titles) + len(extra)) + "|")


def print_result(name, result, *extra):
    times = {who: duration(figures["seconds"]) for who, figures in result["contestants"].items()}
    print_row(
        name,
        f"{result['rows']:,} x {result['columns']:,}",
        times[OURS],
        f"{times[result['fastest']]}, {result['fastest']}",
        f"{result['speedup']:.2f}x",
        times[READING],
        f"{result['difference']:.0e}" + ("" if result["agrees"] else " DISAGREES"),
        *extra,
    )


def verdict(met):
    return "met" if met else "MISSED"
