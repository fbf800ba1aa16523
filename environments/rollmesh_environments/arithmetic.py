"""Sums of two numbers: small enough for a tiny model to get some right."""

import itertools
import random
import re
from collections.abc import Iterator
from typing import Annotated

import pydantic

import rollmesh as rm

EVAL_TASKS = 100


class Sum(rm.Task):
    answer: int

    @rm.reward
    def correct(self, trace: rm.Trace) -> bool:
        """The last number in the reply is the sum."""
        return re.findall(r"-?\d+(?:\.\d+)?", trace.last_reply)[-1:] == [str(self.answer)]

    @rm.metric
    def number_only(self, trace: rm.Trace) -> bool:
        return trace.last_reply.strip().isdecimal()

    @rm.solution
    def solution(self) -> str:
        return str(self.answer)


@rm.taskset
def arithmetic(
    split: str, digits: Annotated[int, pydantic.Field(ge=1, le=100)] = 1
) -> Iterator[Sum]:
    """Add two numbers of up to `digits` digits. 100 eval tasks; the train split is endless."""
    draw = random.Random(split)
    for index in range(EVAL_TASKS) if split == "eval" else itertools.count():
        # From 1, so that a reply which only repeats the question is never right.
        a, b = draw.randrange(1, 10**digits), draw.randrange(1, 10**digits)
        yield Sum(id=f"{split}-{index}:{a}+{b}", prompt=f"What is {a} + {b}?", answer=a + b)
