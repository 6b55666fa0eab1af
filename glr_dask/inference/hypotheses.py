"""Linear hypotheses about coefficients, such as `a + 2*b = 1, c = 0`. No code is run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NoReturn

import numpy as np

from glr_dask.errors import suggestion
from glr_dask.models.naming import Spellings

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_SYMBOL = re.compile(r"==|[-+*/=,()]")
_WORD = re.compile(r"(?:\[[^][]*\]|[^\s=,*/+-])+|\S")
_MAX_DEPTH = 20


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`matrix @ coefficients = values`. `implied` marks the rows that a whole term's name made."""

    matrix: np.ndarray
    values: np.ndarray
    implied: np.ndarray

    @staticmethod
    def all_zero(positions: Sequence[int], width: int) -> Hypothesis:
        matrix = np.zeros((len(positions), width))
        matrix[np.arange(len(positions)), list(positions)] = 1
        return Hypothesis(matrix, np.zeros(len(matrix)), np.ones(len(matrix), bool))

    @staticmethod
    def joint(parts: Sequence[Hypothesis]) -> Hypothesis:
        columns = zip(*((part.matrix, part.values, part.implied) for part in parts), strict=True)
        return Hypothesis(*map(np.concatenate, columns))


@dataclass(frozen=True)
class _Name:
    text: str
    positions: Sequence[int]


Token = _Name | float | str


def parse_hypothesis(text: str, names: Mapping[str, Sequence[int]], width: int) -> Hypothesis:
    """`names` gives the positions of the coefficients that each name stands for."""
    return _Parser(text, names, width).hypothesis()


class _Parser:
    """A sum is held as an array: a factor for each coefficient, and then a constant."""

    def __init__(self, text: str, names: Mapping[str, Sequence[int]], width: int) -> None:
        self.text, self.width = text, width
        self.names = Spellings(names)
        self.longest = 2 * max(map(len, names), default=0)
        self.tokens: list[Token] = []
        rest = text.strip()
        while rest:
            token, length = self._token(rest)
            self.tokens.append(token)
            rest = rest[length:].lstrip()
        self.tokens = [*self.tokens, "the end"][::-1]

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"The hypothesis {self.text[:80]!r} {problem}")

    def _name(self, text: str) -> _Name | None:
        positions = self.names.find(text)
        return None if positions is None else _Name(text, positions)

    def _token(self, rest: str) -> tuple[Token, int]:
        """The longest name comes first, since names hold operators: `I(a * b)`, `age[18-25]`."""
        for end in range(min(len(rest), self.longest), 0, -1):
            splits_word = re.fullmatch(r"\w[\w\[(.:]", rest[end - 1 : end + 1])
            if not splits_word and (name := self._name(rest[:end])):
                return name, end
        if quoted := re.match(r"`(.*?)`", rest):
            return self._name(quoted[1]) or self._unknown(quoted[1]), quoted.end()
        if number := _NUMBER.match(rest):
            return float(number[0]), number.end()
        if symbol := _SYMBOL.match(rest):
            return symbol[0][0], symbol.end()
        return self._unknown(_WORD.findall(rest)[0])

    def _unknown(self, word: str) -> NoReturn:
        note = "A reference level has none. " if self._name(word.partition("[")[0]) else ""
        self._refuse(
            f"names {word!r}, which is no coefficient. {note}{suggestion(word, self.names.exact)}"
        )

    def _takes(self, *symbols: str) -> str | None:
        return str(self.tokens.pop()) if self.tokens[-1] in symbols else None

    def _expect(self, symbol: str) -> None:
        if not self._takes(symbol):
            self._refuse("is not a list of equations such as 'a + 2*b = 1, c = 0'.")

    def hypothesis(self) -> Hypothesis:
        parts = [self._equation()]
        while self._takes(","):
            parts.append(self._equation())
        self._expect("the end")
        return Hypothesis.joint(parts)

    def _equation(self) -> Hypothesis:
        """With no `=`, its one side is 0. `a = b = c` is two equations."""
        name = self.tokens[-1]
        for ending in ([], ["=", 0.0]):
            *following, last = self.tokens[-2 : -3 - len(ending) : -1] or [""]
            if isinstance(name, _Name) and following == ending and last in (",", "the end"):
                del self.tokens[-1 - len(ending) :]
                return Hypothesis.all_zero(name.positions, self.width)
        sides = [self._sum(0)]
        while self._takes("="):
            sides.append(self._sum(0))
        rows = np.array([left - right for left, right in pairwise(sides)] or sides)
        if not np.isfinite(rows).all() or not rows[:, :-1].any(axis=1).all():
            self._refuse(
                "has an equation with no coefficient in it, or a number that is not finite."
            )
        return Hypothesis(rows[:, :-1], -rows[:, -1], np.zeros(len(rows), bool))

    def _sum(self, depth: int) -> np.ndarray:
        result = self._product(depth)
        while self.tokens[-1] in ("+", "-"):
            result = result + self._product(depth)
        return result

    @np.errstate(all="ignore")
    def _product(self, depth: int) -> np.ndarray:
        result = self._factor(depth)
        while operator := self._takes("*", "/"):
            factor = self._factor(depth)
            if operator == "*" and not result[:-1].any():
                result, factor = factor, result
            if factor[:-1].any():
                self._refuse("is not linear: multiply and divide coefficients by numbers only.")
            result = result * factor[-1] if operator == "*" else result / factor[-1]
        return result

    def _factor(self, depth: int) -> np.ndarray:
        if depth > _MAX_DEPTH:
            self._refuse("is nested too deeply.")
        if sign := self._takes("+", "-"):
            return self._factor(depth + 1) * (-1 if sign == "-" else 1)
        token, result = self.tokens[-1], np.zeros(self.width + 1)
        if isinstance(token, str):
            self._expect("(")
            result = self._sum(depth + 1)
            self._expect(")")
            return result
        self.tokens.pop()
        if isinstance(token, float):
            result[-1] = token
        elif len(token.positions) == 1:
            result[token.positions[0]] = 1
        else:
            self._refuse(
                f"uses {token.text!r}, which has several coefficients. Name one, or it alone."
            )
        return result
