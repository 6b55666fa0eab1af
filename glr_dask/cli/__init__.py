"""The `glr-dask` command. Heavy imports wait until a command runs, so that `--help` is quick."""

import click

from glr_dask.cli import describe, evaluate, fit, predict, questions, show
from glr_dask.version import __version__

__all__ = ["main"]


@click.group(
    commands=[
        describe.describe,
        fit.fit,
        evaluate.evaluate,
        predict.predict,
        show.show,
        questions.test,
        questions.effects,
        questions.compare,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="glr-dask")
def main() -> None:
    """Exact regression on data of any size.

    \b
    Examples:
      glr-dask describe sales/
      glr-dask fit sales/ --target revenue --features price,region --output model.json
      glr-dask predict model.json tomorrow/ --output scored/ --keep id
      glr-dask evaluate model.json holdout/ --require 'r2>=0.8'
      glr-dask show model.json

    Exit status: 0 done; 1 bad data or I/O; 2 bad usage; 3 not converged, or a --require failed.
    Unless it is 0, the previous output is left as it was.
    """
