"""What every command does around its work: logging, the cluster, errors and exit statuses."""

from __future__ import annotations

import json
import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from glr_dask.cli.wording import for_command_line
from glr_dask.errors import DataError


class GateError(click.ClickException):
    """The work ran, but its result is not good enough."""

    exit_code = 3


@contextmanager
def running(scheduler: str | None = None, quiet: bool = True) -> Iterator[None]:
    """Bad data or I/O ends with status 1, and bad usage with 2, neither with a traceback."""
    logger, handler = logging.getLogger("glr_dask"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: _warn(str(message))
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.addHandler(handler)
        logger.setLevel(logging.WARNING if quiet else logging.INFO)
        try:
            if scheduler is not None:
                from glr_dask.execution.cluster import connect

                stack.enter_context(connect(scheduler))
            yield
        except (DataError, OSError, ImportError, MemoryError) as error:
            raise click.ClickException(
                for_command_line(str(error) or type(error).__name__)
            ) from None
        except ValueError as error:
            raise click.UsageError(for_command_line(str(error))) from None


def _warn(message: str) -> None:
    click.echo(f"Warning: {for_command_line(message)}", err=True)


def echo_figures(figures: Mapping[str, float], as_json: bool | None) -> None:
    if as_json:
        echo_json(figures)
        return
    width = max(map(len, figures))
    click.echo("\n".join(f"{name:{width}} {value:.10g}" for name, value in figures.items()))


def echo_table(frame: Any, as_json: bool | None) -> None:
    """As JSON, a DataFrame is an object with an entry for each row."""
    from glr_dask.reporting.text import as_text

    if as_json:
        echo_json(frame.to_dict("index"))
    else:
        click.echo(as_text(frame))


def echo_json(value: Any) -> None:
    click.echo(json.dumps(_strict(value), indent=2, allow_nan=False, default=str))


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {_key(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _key(key: Any) -> str:
    return ",".join(map(str, key)) if isinstance(key, tuple) else str(key)
