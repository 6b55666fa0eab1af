"""The package's messages as a user of the command line should read them: with options."""

from __future__ import annotations

import re
from collections.abc import Mapping

import click

_PHRASES = {
    "(for your own, pass folds= to fit)": "(for your own, use --folds)",
    "See report_.aliased.": "The summary lists them.",
    "report_.skipped gives the reasons.": "--json gives the reasons.",
    "See first_stage_, and find": "Find",
    " Use coef_table().": "",
    'cov_type="HC2" or "HC3"': "--cov-type HC2 or HC3",
    'cov_type="HC1", or cluster': "--cov-type HC1, or --cluster",
    "is for a LinearRegression": "is for --family gaussian",
    "QuantileRegression and HuberRegression": "--quantile and --huber",
    "Give theta, such as the theta_ of a plain GLM": "Give --theta, such as that of a plain fit",
    "use LogisticRegression": "use --family binomial or --family multinomial",
    'GLM(family="binomial")': "--family binomial",
    "amounts LinearRegression": "amounts --family gaussian",
    "PerGroup needs a glr_dask estimator with": "--by needs",
    "PerGroup": "--by",
    "Give folds or groups": "Give --folds or --groups",
    "few groups as folds": "few groups as --folds",
    "instead of features and degree": "instead of --features and --degree",
    "also in features": "also in --features",
    "so X must be": "so DATA must be",
    "pass y here": "pass --target here",
}
_SCAN = re.compile(r"(?:glr\.|glr_dask\.)?scan_csv\(\.\.\., ([^()]*)\)")
_QUOTED = r"(?<!\w)'(?:[^'\\]|\\.)*'"  # A user's own text, which stays as it is.
_VALUE = r"""\"[^"]*\"|'[^']*'|\[[^\]]*\]|True|False|\d+(?:\.\d+)?(?![\w/-])|(?=[\s,]|\.\s|$)"""
_SETTING = rf"(?<![\w/.=-])(?P<name>[a-z]\w*)=(?P<value>{_VALUE})"
_SUBJECT = r"^(?P<subject>[a-z]\w*)(?=,? (?:must|names|is|needs|the|and|cannot)\b)"
_SNAKE = r"(?<![\w/.=-])(?P<snake>[a-z][a-z0-9]*(?:_[a-z]+)+)(?![\w/=]|\.\w)"
_PARAMETER = re.compile("|".join([_SETTING, _QUOTED, _SUBJECT, _SNAKE]))


def for_command_line(message: str) -> str:
    """`missing="drop"` becomes `--missing drop`, and `max_iter` becomes `--max-iter`."""
    options, message = _options(), _SCAN.sub(r"\1", message)
    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _PARAMETER.sub(lambda match: _spelt(match, options), message)


def option_for(parameter: str) -> str:
    return _options()[parameter].opts[0]


def _options() -> dict[str, click.Option]:
    """By the parameter that each stands for: those of every command, the running one's last."""
    context = click.get_current_context()
    commands = [*getattr(context.find_root().command, "commands", {}).values(), context.command]
    parameters = (parameter for command in commands for parameter in command.params)
    return {str(each.name): each for each in parameters if isinstance(each, click.Option)}


def _spelt(match: re.Match[str], options: Mapping[str, click.Option]) -> str:
    name, value = match["name"] or match["subject"] or match["snake"], match["value"]
    if name == "fit_intercept":
        return "--no-intercept" if value == "False" else "an intercept"
    if name not in options:
        return match[0]
    option = options[name]
    if value == "False":
        return (option.secondary_opts or [f"no {option.opts[0]}"])[0]
    if not value or value in ("True", "[...]"):
        return option.opts[0]
    items = ",".join(text[1:-1] for text in re.findall(r"'[^']*'|\"[^\"]*\"", value)) or value
    is_plain = re.fullmatch(r"\w[\w,.-]*", items)
    return f"{option.opts[0]} {items if is_plain else repr(items)}"
