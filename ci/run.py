"""Set up a virtual environment and run one of the project's tasks in it. Needs only Python.

    python ci/run.py quickstart             fit a model to a folder of Parquet files
    python ci/run.py test [PYTEST ARGS]     run the tests
    python ci/run.py lint                   check style, formatting and types
    python ci/run.py lowest [PYTEST ARGS]   run the tests at the lowest declared versions
    python ci/run.py benchmark NAME [ARGS]  run headline, grid, jobs, scale or chart

The environment is .venv in the checkout, or the folder that GLR_DASK_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036 - this runs before pip can check the version
    sys.exit("glr_dask needs Python 3.11 or later.")

import tomllib

ROOT = Path(__file__).resolve().parents[1]
PROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
VENV = Path(os.environ.get("GLR_DASK_VENV", ROOT / ".venv")).resolve()
UV_INSTALL = ["pip", "install", "--quiet", "--system-certs"]
PYTEST = ["-m", "pytest", "-n", "2", "--dist", "loadfile"]


def run(python, *arguments):
    """Run as if the environment were activated, and stop at the first failure."""
    path = os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])
    status = subprocess.call([python, *arguments], cwd=ROOT, env=os.environ | {"PATH": path})
    if status:
        sys.exit(status)


def environment(extra="", folder=VENV, pins=()):
    """The Python of an environment that holds the checkout, with one optional extra."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    receipt = folder / f"installed-{extra or 'base'}.toml"
    if not receipt.exists() or receipt.read_text(encoding="utf-8") != PROJECT:
        print(f"Installing into {folder}. Later runs skip this step.", file=sys.stderr, flush=True)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        target = f".[{extra}]" if extra else "."
        # pip takes minutes to find versions of the S3 test tools that agree; uv takes seconds.
        run(python, "-m", "pip", "install", "--quiet", "uv>=0.14")
        run(python, "-m", "uv", *UV_INSTALL, "--python", python, "--editable", target, *pins)
        receipt.write_text(PROJECT, encoding="utf-8")
    return python


def lowest_versions():
    project = tomllib.loads(PROJECT)["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["plot"]
    return [requirement.replace(">=", "==") for requirement in requirements]


def main(arguments):
    match arguments:
        case ["quickstart"]:
            run(environment(), "examples/quickstart.py")
        case ["test", *rest]:
            run(environment("test"), *PYTEST, *rest)
        case ["lint"]:
            python = environment("lint")
            run(python, "-m", "ruff", "check", ".")
            run(python, "-m", "ruff", "format", "--check", ".")
            run(python, "-m", "mypy")
        case ["lowest", *rest]:
            folder = VENV.with_name(f"{VENV.name}-lowest")
            run(environment("test", folder, lowest_versions()), *PYTEST, *rest)
        case ["benchmark", name, *rest]:
            run(environment("benchmark"), f"ci/benchmarks/{name}.py", *rest)
        case ["-h" | "--help"]:
            print(__doc__)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
