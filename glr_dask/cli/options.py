"""The options that several commands share, and help that lists options under headings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Any

import click

import glr_dask
from glr_dask.cli import parsing
from glr_dask.cli.running import running

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

Declaration = Callable[..., Decorator]
"""An option that lacks only its heading."""

_DIALECT = ("separator", "decimal", "thousands", "encoding", "day_first", "text")


class Option(click.Option):
    def __init__(self, *arguments: Any, heading: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                heading = getattr(parameter, "heading", "Help")
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def section(heading: str, *options: Declaration) -> Decorator:
    """Give a command some options, which its help lists together."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(heading=heading)(command)
        return command

    return decorate


def option(names: str, help: str, **settings: Any) -> Declaration:
    """`names` has the spellings, and perhaps the parameter that the option stands for."""
    return partial(click.option, *names.split(), cls=Option, help=help, **settings)


def flag(names: str, help: str) -> Declaration:
    """None unless it is given, so that the estimator keeps its default."""
    return option(names, help, is_flag=True, default=None)


def column(names: str, help: str) -> Declaration:
    return option(names, help, metavar="COLUMN")


def role(names: str, help: str) -> Declaration:
    return option(names, help, type=parsing.parse_role, metavar="COLUMN")


def columns(names: str, help: str) -> Declaration:
    return option(names, help, type=parsing.parse_list, metavar="A,B")


def choice(names: str, values: str, help: str) -> Declaration:
    return option(names, help, type=click.Choice(values.split()))


def repeatable(names: str, parse: Callable[[str], object], metavar: str, help: str) -> Declaration:
    return option(names, f"{help} Repeatable.", multiple=True, type=parse, metavar=metavar)


JSON = flag("--json as_json", "Print one JSON object.")
UNSEEN = choice("--unseen", "error nan zero", "What a new level predicts. Default: as fitted.")
TERMS = option(
    "--terms", "Show only these features or terms.", type=parsing.parse_terms, metavar="A,B"
)
model_argument = click.argument("model", metavar="MODEL")


@dataclass(frozen=True)
class Data:
    """What a command reads, and how."""

    paths: tuple[str, ...]
    filters: tuple[tuple[str, str, Any], ...]
    scheduler: str | None
    quiet: bool | None
    separator: str | None
    decimal: str | None
    thousands: str | None
    encoding: str | None
    day_first: bool | None
    text: list[str] | None

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The scan. Within the context, errors end the command with their exit status."""
        dialect = {name: value for name in _DIALECT if (value := getattr(self, name)) is not None}
        with running(self.scheduler, bool(self.quiet)):
            scan = glr_dask.scan_csv if dialect else glr_dask.scan_parquet
            yield scan(self.paths, list(self.filters), **dialect)

    @property
    def progress(self) -> bool | str:
        return False if self.quiet else "auto"

    def prepared(self, estimator: Any, unseen: str | None = None) -> Any:
        """A loaded estimator, with the settings of this run."""
        estimator._settings.progress = self.progress
        estimator._settings.unseen = unseen or estimator._settings.unseen
        return estimator


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Add the paths and the options for reading them, which the command gets as one `Data`."""

    @click.argument("paths", nargs=-1, required=True, metavar="DATA...")
    @section(
        "Reading",
        repeatable(
            "--filter filters",
            parsing.parse_filter,
            "CONDITION",
            "Keep the rows that meet 'date>=2026-01-01' or 'region in N,S'.",
        ),
        option("--scheduler", "Run on this Dask cluster.", metavar="ADDRESS"),
        flag("--quiet -q", "Show no progress."),
    )
    @section(
        "Text files, where they do not tell",
        option("--separator", r"Such as ';' or '\t'.", type=parsing.parse_character, metavar="C"),
        option("--decimal", "The decimal mark. Default: '.'.", metavar="C"),
        option("--thousands", "',' if 1,234 is a whole number.", metavar="C"),
        option("--encoding", "Such as cp1252. Default: utf-8.", metavar="NAME"),
        flag("--day-first/--month-first", "How to read a date such as 01/02/2026."),
        columns("--text", "Columns to read as text, although they look like numbers or dates."),
    )
    @wraps(command)
    def with_data(**options: Any) -> None:
        data = Data(**{field.name: options.pop(field.name) for field in fields(Data)})
        command(data=data, **options)

    return with_data
