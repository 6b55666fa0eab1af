"""Questions that a pass answers, and solvers that ask them.

A solver is a generator: it yields the questions for the next pass and is sent their answers. It
never reads data itself, so the solvers of many folds, penalties or groups can share each pass.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeAlias, TypeVar

from glr_dask.matrix.block import DesignBlock

Answer = TypeVar("Answer")
Result = TypeVar("Result")

Key: TypeAlias = Hashable
"""A fold or a group. Rows that are not split all have the key None."""


class Question(Generic[Answer]):
    """Something to sum over the rows. It travels to the workers, and must be pure."""

    @property
    def name(self) -> str:
        """The name of its pass, in progress bars and on Dask's dashboard."""
        raise NotImplementedError

    @property
    def reason(self) -> str | None:
        """Why it takes a further pass, for the report."""
        return None

    def answer(self, block: DesignBlock) -> Answer:
        """The answer for some rows. The answers of all blocks are added."""
        raise NotImplementedError

    @classmethod
    def answer_all(cls, questions: Sequence[Self], block: DesignBlock) -> list[Answer]:
        """Questions of one class may share their work."""
        return [question.answer(block) for question in questions]

    def condensed(self, answer: Answer) -> Answer:
        """The sum over all rows, as it leaves the workers."""
        return answer


Questions: TypeAlias = list[Question[Any]]
"""Those of one pass differ in their answers' types. `ask` gives each its own type back."""

Solver: TypeAlias = Generator[Questions, list[Any], Result]
Answerer: TypeAlias = Callable[[Questions], list[Any]]


def answer_questions(questions: Questions, block: DesignBlock) -> list[Any]:
    by_class: dict[type[Question[Any]], Questions] = {}
    for question in questions:
        by_class.setdefault(type(question), []).append(question)
    answers = {kind: iter(kind.answer_all(alike, block)) for kind, alike in by_class.items()}
    return [next(answers[type(question)]) for question in questions]


def ask(question: Question[Answer]) -> Solver[Answer]:
    """In a solver: `answer = yield from ask(question)`."""
    (answer,) = yield [question]
    return answer


def at_once(result: Result) -> Solver[Result]:
    """A solver that needs no pass."""
    yield from ()
    return result


def run(solver: Solver[Result], answer: Answerer) -> Result:
    """Drive a solver to its end. Each call of `answer` is a pass."""
    try:
        questions = next(solver)
        while True:
            questions = solver.send(answer(questions))
    except StopIteration as end:
        return end.value


def together(solvers: Sequence[Solver[Result]]) -> Solver[list[Result]]:
    """Several solvers as one, which lasts as many passes as the slowest."""
    results: dict[int, Result] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(solvers)))
    while True:
        asking = {}
        for i in list(answers):  # Answers may be large, so none is held through the next pass.
            try:
                asking[i] = solvers[i].send(answers.pop(i))
            except StopIteration as end:
                results[i] = end.value
        if not asking:
            return [results[i] for i in range(len(solvers))]
        sums = iter((yield [question for questions in asking.values() for question in questions]))
        answers = {i: [next(sums) for _ in questions] for i, questions in asking.items()}
        del sums


def in_group(key: Key, solver: Solver[Result]) -> Solver[Result]:
    """The solver, answered by the rows of one group."""
    try:
        questions = next(solver)
        while True:
            questions = solver.send((yield [_InGroup(each, key) for each in questions]))
    except StopIteration as end:
        return end.value


@dataclass(frozen=True)
class Stage(Question[None]):
    """Asks nothing of the rows, but says how far a long job has come: `done` of `count` units."""

    unit: str
    done: int
    count: int

    def answer(self, block: DesignBlock) -> None:
        return None


def in_stage(stage: Stage, solver: Solver[Result]) -> Solver[Result]:
    """The solver, whose passes are shown as part of a longer job."""
    try:
        questions = next(solver)
        while True:
            questions = solver.send((yield [*questions, stage])[:-1])
    except StopIteration as end:
        return end.value


@dataclass(frozen=True, eq=False)
class Scoped(Question[Answer]):
    """Another `question`, put to a selection of each block's rows."""

    question: Question[Any]

    @property
    def name(self) -> str:
        return self.question.name

    @property
    def reason(self) -> str | None:
        return self.question.reason


@dataclass(frozen=True, eq=False)
class _InGroup(Scoped[Answer | None]):
    key: Key

    @classmethod
    def answer_all(cls, questions: Sequence[Self], block: DesignBlock) -> list[Answer | None]:
        asked: dict[Key, Questions] = {}
        for each in questions:
            asked.setdefault(each.key, []).append(each.question)
        found = {key: iter(answer_questions(asked[key], rows)) for key, rows in block.by_key(asked)}
        return [next(found[each.key]) if each.key in found else None for each in questions]

    def condensed(self, answer: Answer | None) -> Answer | None:
        return self.question.condensed(answer)


@dataclass(frozen=True, eq=False)
class ForEachKey(Scoped[dict[Key, Answer]]):
    """A question that each fold or group answers for itself."""

    question: Question[Answer]

    @classmethod
    def answer_all(cls, questions: Sequence[Self], block: DesignBlock) -> list[dict[Key, Answer]]:
        inner: Questions = [each.question for each in questions]
        found = {key: answer_questions(inner, rows) for key, rows in block.by_key()}
        return [{key: answers[i] for key, answers in found.items()} for i in range(len(inner))]

    def condensed(self, answer: dict[Key, Answer]) -> dict[Key, Answer]:
        return {key: self.question.condensed(answer[key]) for key in sorted(answer)}  # type: ignore[type-var]
