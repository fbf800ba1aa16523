"""Write a text backwards, with partial credit, so that even a tiny model has a gradient."""

import difflib
import itertools
import random
from collections.abc import Iterator

import rollmesh as rm

EVAL_TASKS = 100
PROMPT = "Write this backwards, letter by letter, between <reversed> and </reversed>:\n\n{text}"
WORDS = """anchor apple bright candle cloud drift early field garden harbor island jolly kettle
lemon meadow narrow ocean pebble quiet river silver timber under violet winter yellow"""


class Reverse(rm.Task):
    text: str

    @rm.reward
    def similarity(self, trace: rm.Trace) -> float:
        """From 0 to 1, for what is in the last pair of tags."""
        _, opened, rest = trace.last_reply.rpartition("<reversed>")
        answer, closed, _ = rest.partition("</reversed>")
        if not (opened and closed):
            return 0
        return difflib.SequenceMatcher(None, answer.strip(), self.text[::-1], False).ratio()

    @rm.solution
    def solution(self) -> str:
        return f"<reversed>{self.text[::-1]}</reversed>"


@rm.taskset
def reverse_text(split: str, words: int = 5) -> Iterator[Reverse]:
    """Write a few words backwards. 100 eval tasks; the train split is endless."""
    draw = random.Random(split)
    for _ in range(EVAL_TASKS) if split == "eval" else itertools.count():
        text = " ".join(draw.choices(WORDS.split(), k=words))
        yield Reverse(prompt=PROMPT.format(text=text), text=text)
