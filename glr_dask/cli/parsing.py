"""The small languages of the command line: lists, filters, requirements and settings."""

from __future__ import annotations

import math
import operator
import re
from dataclasses import dataclass
from typing import Any

_FILTER = re.compile(
    r"\s*(?P<column>`[^`]+`|[^<>=!`]+?)\s*(?P<operator><=|>=|==|!=|<|>|=|\snot\s+in\s|\sin\s)"
    r"\s*(?P<value>[^<>=!\s].*?)\s*",
    re.DOTALL,
)
_ITEM = re.compile(r"""\s*+(?:'[^']*'|"[^"]*"|`[^`]*`)\s*(?=,|$)|[^,]+""")
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_COMPARISONS |= {"==": operator.eq, "=": operator.eq, "!=": operator.ne}
_NUMBER = r"(?:inf|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)"
_REQUIREMENT = re.compile(
    rf"(?P<metric>\w+) *(?P<comparison><=|>=|==|!=|<|>|=) *(?:(?P<limit>[-+]?{_NUMBER})"
    rf"|(?:(?P<before>{_NUMBER}) *\* *)?baseline(?: *\* *(?P<after>{_NUMBER}))?"
    rf"(?: *(?P<shift>[-+] *{_NUMBER}))?)"
)
_MAX_LENGTH = 2_000
METRICS = (
    *("n_rows", "n_skipped", "deviance", "rmse", "mae", "r2", "accuracy", "log_loss", "auc"),
    *("gini", "pinball", "mean_observed", "mean_predicted"),
)


def parse_list(text: str) -> list[str]:
    """Items between commas. An item in quotes may hold commas itself."""
    return [_unquoted(item.strip()) for item in _ITEM.findall(text) if item.strip()]


def parse_terms(text: str) -> list[str]:
    """A list in which a comma within brackets is part of a name, as in `bs(age, df=5)`."""
    names: list[str] = []
    for item in _ITEM.findall(text):
        if names and _open_brackets(names[-1]) > 0 and names[-1].strip()[0] not in "'\"`":
            names[-1] += f",{item}"
        else:
            names.append(item)
    return [_unquoted(name.strip()) for name in names if name.strip()]


def _open_brackets(text: str) -> int:
    return sum(map(text.count, "([")) - sum(map(text.count, ")]"))


def parse_numbers(text: str) -> list[float]:
    return list(map(float, parse_list(text)))


def parse_role(text: str) -> str | float:
    """A number, or else a column or an expression. A column named by a number needs backticks."""
    return float(text) if re.fullmatch(rf"[-+]?{_NUMBER}", text) else text


def parse_character(text: str) -> str:
    """A tab is hard to type."""
    return "\t" if text in (r"\t", "tab") else text


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"`" else text


def parse_filter(text: str) -> tuple[str, str, Any]:
    """`date>=2026-01-01` or `region in N,S`. Values stay text until the column's type is known."""
    match = _FILTER.fullmatch(text.strip()) if len(text) <= _MAX_LENGTH else None
    if match is None or _is_compound(match["value"]):
        raise ValueError(
            f"{text[:80]!r} is not one condition such as 'date>=2026-01-01' or 'region in N,S'. "
            "Repeat the option for several, and quote a value that holds an operator."
        )
    comparison, value = " ".join(match["operator"].split()), match["value"]
    if comparison.endswith("in"):
        bracketed = value[0] + value[-1] in ("()", "[]")
        items = parse_list(value[1:-1] if bracketed else value)
        return _unquoted(match["column"]), comparison, items
    return _unquoted(match["column"]), comparison, _unquoted(value)


def _is_compound(value: str) -> bool:
    return (
        re.search(
            r"(?i)[<>=]|(\s(and|or)\s|[&|]).*\sin\s", re.sub(r"'[^']*'|\"[^\"]*\"", "", value)
        )
        is not None
    )


@dataclass(frozen=True)
class Requirement:
    """A test of a figure against `limit`, plus the baseline's figure times any `factor`."""

    text: str
    metric: str
    comparison: str
    limit: float
    factor: float | None = None

    @property
    def of_baseline(self) -> bool:
        return self.factor is not None

    @property
    def figures(self) -> list[str]:
        """The names of the arguments of `is_met`."""
        return [self.metric, f"baseline_{self.metric}"] if self.of_baseline else [self.metric]

    def is_met(self, value: float, baseline: float = 0.0) -> bool:
        """Never, if the figure is infinite or NaN."""
        limit = self.limit + (self.factor or 0.0) * baseline
        is_defined = math.isfinite(value) and not math.isnan(limit)
        return is_defined and _COMPARISONS[self.comparison](value, limit)


def parse_requirement(text: str) -> Requirement:
    match = _REQUIREMENT.fullmatch(text.strip())
    if match is None or match["metric"] not in METRICS:
        raise ValueError(
            f"{text[:80]!r} is not a test such as 'r2>=0.8', 'rmse<=1.02*baseline' or "
            f"'auc>=baseline-0.01', of one of {', '.join(METRICS)}."
        )
    if match["limit"]:
        return Requirement(text, match["metric"], match["comparison"], float(match["limit"]))
    shift = float((match["shift"] or "0").replace(" ", ""))
    factor = float(match["before"] or 1) * float(match["after"] or 1)
    return Requirement(text, match["metric"], match["comparison"], shift, factor)


def parse_setting(text: str) -> tuple[str, str]:
    """The name ends at the first `=` outside brackets, since it may be `bs(age, df=5)`."""
    for place, character in enumerate(text):
        if character == "=" and place and _open_brackets(text[:place]) <= 0:
            return _unquoted(text[:place].strip()), text[place + 1 :].strip()
    raise ValueError(f"{text[:40]!r} must have the form NAME=VALUE.")


def parse_reference(text: str) -> tuple[str, str] | str:
    return text if text == "largest" else parse_setting(text)


def parse_half_life(text: str) -> tuple[str, str | float]:
    """`date=14d`, or with `:` or `,`. A bare number is in the column's own unit."""
    match = re.fullmatch(r"\s*(.+?)\s*[=:,]\s*([^=:,]+?)\s*", text[:_MAX_LENGTH])
    if match is None:
        raise ValueError(f"{text[:80]!r} must have the form COLUMN=TIME, such as date=14d.")
    return _unquoted(match[1]), float(match[2]) if re.fullmatch(_NUMBER, match[2]) else match[2]


def parse_weight(text: str) -> tuple[str, float]:
    name, value = parse_setting(text)
    return name, float(value)


def parse_bound(text: str) -> tuple[str, tuple[float | None, ...]]:
    name, value = parse_setting(text)
    if value.count(":") != 1:
        raise ValueError(
            f"{text[:80]!r} must have the form TERM=LOW:HIGH; either end may be empty."
        )
    return name, tuple(float(end) if end else None for end in value.split(":"))
