"""One task class for each way of scoring."""

from decimal import Decimal
from typing import ClassVar

import pydantic

from rollmesh.core.answers import last_boxed, last_number, parse_number
from rollmesh.core.errors import InputError
from rollmesh.core.hooks import reward
from rollmesh.core.task import Task
from rollmesh.core.trace import Trace
from rollmesh.taskset.data import symbolic


class Question(Task):
    rows_checked_ahead: ClassVar[int] = 20_000
    """About a second's worth."""

    answer: str | list[str]
    """A list holds alternatives."""

    @property
    def acceptable(self) -> list[str]:
        return [self.answer] if isinstance(self.answer, str) else self.answer

    @classmethod
    def check(cls, answer: str) -> None:
        """Refuses an answer that no reply could match."""
        if not answer.strip():
            raise InputError("The answer is empty. Fill it in, or delete the row.")

    @pydantic.field_validator("answer")
    @classmethod
    def _check_each(cls, answer: str | list[str]) -> str | list[str]:
        for alternative in [answer] if isinstance(answer, str) else answer or [""]:
            cls.check(alternative)
        return answer


class ExactQuestion(Question):
    @reward
    def correct(self, trace: Trace) -> bool:
        return trace.last_reply.strip() in map(str.strip, self.acceptable)


class BoxedQuestion(Question):
    @classmethod
    def check(cls, answer: str) -> None:
        super().check(answer)
        content = _unboxed(answer)
        if not content or last_boxed(rf"\boxed{{{content} }}") != content:
            raise InputError(
                rf"No \boxed{{...}} can hold the answer {answer!r:.80}. "
                "Balance its braces, and leave no box empty."
            )

    @reward
    def correct(self, trace: Trace) -> bool:
        return last_boxed(trace.last_reply) in {_unboxed(answer) for answer in self.acceptable}


class NumericQuestion(Question):
    tolerance: Decimal = pydantic.Field(default=Decimal(0), ge=0)

    @classmethod
    def check(cls, answer: str) -> None:
        super().check(answer)
        try:
            parse_number(answer)
        except InputError as error:
            raise InputError(
                f"{error} Write the answer like -1234.5 or 2/3, or choose another taskset.scoring."
            ) from None

    @reward
    def correct(self, trace: Trace) -> bool:
        number = last_number(trace.last_reply)
        return number is not None and any(
            abs(number - parse_number(answer)) <= self.tolerance for answer in self.acceptable
        )


class MathQuestion(Question):
    rows_checked_ahead: ClassVar[int] = 500

    @classmethod
    def check(cls, answer: str) -> None:
        super().check(answer)
        symbolic.check(_unboxed(answer))

    @reward
    def correct(self, trace: Trace) -> bool:
        return symbolic.matches(trace.last_reply, map(_unboxed, self.acceptable))


SCORINGS: dict[str, type[Question]] = {
    "exact": ExactQuestion,
    "boxed": BoxedQuestion,
    "numeric": NumericQuestion,
    "math": MathQuestion,
}


def _unboxed(answer: str) -> str:
    """Datasets often give a worked solution, with the answer in a box."""
    boxed = last_boxed(answer)
    return answer.strip() if boxed is None else boxed
