"""Draw the speed-ups that headline.py measured as a bar chart."""

import argparse
import json
from pathlib import Path

import matplotlib
from harness import RESULTS
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator


def draw(cells):
    figure = Figure(figsize=(8, 1 + 0.34 * len(cells)), layout="constrained")
    axes, speedups = figure.subplots(), [cell["speedup"] for cell in cells.values()]
    # On a logarithmic axis, bars start from parity, so a loss points to the left.
    bars = axes.barh(list(cells), [s - 1 for s in speedups], left=1, color="#2b6cb0")
    labels = [f"{cell['speedup']:.1f}x {cell['fastest']}" for cell in cells.values()]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    left = 0.9 if min(speedups) >= 1 else min(speedups) / 4  # Room for a loss's label.
    axes.set(xscale="log", xlim=(left, max(speedups) * 4))
    axes.set_xlabel("Speed of glr_dask, as a multiple of the fastest peer's")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS / "headline.json")
    parser.add_argument("--output", default=Path(__file__).parents[2] / "docs" / "performance.svg")
    options = parser.parse_args()
    figure = draw(json.loads(options.results.read_text())["cells"])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "glr_dask"}):
        figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
