"""The `glr-dask` command. Heavy imports wait until a command runs, so that `--help` is quick."""

from glr_dask.cli.commands import main

__all__ = ["main"]
