"""Replace this task with your own."""

import random
from collections.abc import Iterator

import rollmesh as rm


class CountLetter(rm.Task):
    expected: int

    @rm.reward
    def correct(self, trace: rm.Trace) -> bool:
        return trace.last_reply.strip() == str(self.expected)

    @rm.solution
    def solution(self) -> str:
        """What `rollmesh validate` replies, in place of a model."""
        return str(self.expected)


@rm.taskset
def tasks(split: str, size: int = 20) -> Iterator[CountLetter]:
    """Count a letter in a string."""
    draw = random.Random(split)  # seeded, since a run that restarts lists its tasks again
    for _ in range(size):
        text = "".join(draw.choices("abc", k=16))
        prompt = f"How often is 'a' in {text!r}? Reply with the number alone."
        yield CountLetter(prompt=prompt, expected=text.count("a"))
