"""One task class for each way of scoring."""

from decimal import Decimal
from typing import ClassVar

import pydantic

from rollmesh.core.errors import InputError
from rollmesh.core.hooks import reward, solution
from rollmesh.core.judge import Judge
from rollmesh.core.task import Task
from rollmesh.core.trace import Trace
from rollmesh.grading import check_math, matches_reference, same_math
from rollmesh.grading.answers import last_boxed, last_number, parse_number, unboxed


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

    @solution
    async def reference(self) -> str:
        return self.acceptable[0]


class ExactQuestion(Question):
    @reward
    def correct(self, trace: Trace) -> bool:
        return trace.last_reply.strip() in map(str.strip, self.acceptable)


class BoxedQuestion(Question):
    @classmethod
    def check(cls, answer: str) -> None:
        super().check(answer)
        content = unboxed(answer)
        if not content or last_boxed(_in_box(answer)) != content:
            raise InputError(
                rf"No \boxed{{...}} can hold the answer {answer!r:.80}. "
                "Balance its braces, and leave no box empty."
            )

    @reward
    def correct(self, trace: Trace) -> bool:
        return last_boxed(trace.last_reply) in {unboxed(answer) for answer in self.acceptable}

    async def reference(self) -> str:
        return _in_box(self.acceptable[0])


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
        check_math(answer)

    @reward
    def correct(self, trace: Trace) -> bool:
        return same_math(trace.last_reply, self.acceptable)

    async def reference(self) -> str:
        return _in_box(self.acceptable[0])


class JudgedQuestion(Question):
    @reward
    async def correct(self, trace: Trace, judge: Judge) -> bool:
        return await matches_reference(judge, trace, self.acceptable)


SCORINGS: dict[str, type[Question]] = {
    "exact": ExactQuestion,
    "boxed": BoxedQuestion,
    "numeric": NumericQuestion,
    "math": MathQuestion,
    "judge": JudgedQuestion,
}


def _in_box(answer: str) -> str:
    """The space keeps a backslash at the end from escaping the brace."""
    return rf"\boxed{{{unboxed(answer)} }}"
