"""Small sums with a held-out split, which a tiny model can be trained on in minutes."""

import itertools
import random
import re
from collections.abc import Iterator

import rollmesh as rm

# From 1, so that a reply which only repeats the question is never right.
PAIRS = list(itertools.combinations(range(1, 13), 2))
HELD_OUT = random.Random(0).sample(PAIRS, 16)


class Sum(rm.Task):
    answer: int

    @rm.reward(weight=0.5)
    def right_answer(self, trace: rm.Trace) -> bool:
        """The last number in the reply is the sum."""
        return re.findall(r"-?\d+(?:\.\d+)?", trace.last_reply)[-1:] == [str(self.answer)]

    @rm.reward(weight=0.5)
    def right_format(self, trace: rm.Trace) -> bool:
        """The reply is a number, right or wrong, and nothing else."""
        return trace.last_reply.strip().isdecimal()


@rm.taskset
def sums(split: str) -> Iterator[Sum]:
    """Add two numbers up to 12. No pair of the 32 eval tasks is among the 100 for training."""
    for pair in PAIRS:
        if (pair in HELD_OUT) == (split == "eval"):
            for a, b in itertools.permutations(pair):
                yield Sum(
                    id=f"{a}+{b}",
                    system_prompt="Answer with a number.",
                    prompt=f"{a} + {b} =",
                    answer=a + b,
                )
