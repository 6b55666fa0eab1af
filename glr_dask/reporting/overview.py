"""A picture file of all that can be drawn without the data."""

from __future__ import annotations

import io
import os
from typing import Any

from glr_dask.models.model import Model
from glr_dask.models.naming import Names
from glr_dask.reporting import plots
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.storage.atomic import FileKind, replace_file


def _is_plot(head: bytes) -> bool:
    """Whether matplotlib drew it. Its PDFs say so only at their end, but start unlike others."""
    is_picture = head.startswith((b"\x89PNG", b"<?xml", b"%!PS"))
    return (is_picture and b"Matplotlib" in head) or head.startswith(
        b"%PDF-1.4\n%\xac\xdc \xab\xba"
    )


_PLOT_FILE = FileKind("an earlier plot", _is_plot)


def overview(model: Model, terms: Names = None) -> Any:
    """A figure that is tied to no window."""
    if model.groups is not None:
        raise ValueError("There is no plot of a model for each group. Use its coefficients.")
    figure = plots.matplotlib_module("figure").Figure(layout="constrained")
    grid = figure.add_gridspec(1 if model.validation is None else 3)
    ax = plots.coefficients(model, ax=figure.add_subplot(grid[0]), terms=terms)
    heights = [plots.height_for(len(ax.get_yticks()))]
    if model.validation is not None:
        plots.path(model, figure.add_subplot(grid[1]))
        plots.validation_curve(model, figure.add_subplot(grid[2]))
        heights += [3.5, 3.5]
    grid.set_height_ratios(heights)
    figure.set_size_inches(8, sum(heights))
    return figure


def save_overview(model: Model, path: str, terms: Names = None) -> None:
    """The suffix of the path gives the format."""
    figure = overview(model, terms)
    picture, files = io.BytesIO(), FileSystem(path)
    figure.savefig(picture, format=os.path.splitext(path)[1][1:] or "png", dpi=150)
    replace_file(files, files.root, picture.getvalue(), _PLOT_FILE)
