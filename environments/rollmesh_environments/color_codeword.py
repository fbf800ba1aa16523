"""A codeword spelt in coloured squares, shown over three turns."""

import base64
import io
import itertools
import random
import re
from collections.abc import Iterator
from typing import Annotated, Any

import pydantic

import rollmesh as rm
from rollmesh.core.errors import require

EVAL_TASKS = 100
LETTERS = {"red": "A", "green": "B", "blue": "C", "yellow": "D", "purple": "E", "orange": "F"}
KEY = ", ".join(f"{colour} is {letter}" for colour, letter in LETTERS.items())
ASKS = (
    f"Each colour stands for a letter: {KEY}. These squares begin a codeword. Give their letters.",
    "These squares come next. Give their letters.",
    "These squares end it. Now give the whole codeword, as capital letters with no spaces.",
)


class Codeword(rm.Task):
    answer: str

    @rm.reward
    def correct(self, trace: rm.Trace) -> bool:
        return guess(trace) == self.answer

    @rm.metric
    def letters_right(self, trace: rm.Trace) -> float:
        """The share of places that have the right letter."""
        places = list(itertools.zip_longest(guess(trace), self.answer))
        return sum(given == right for given, right in places) / len(places)


def guess(trace: rm.Trace) -> str:
    """The last word of two or more capitals in the last reply."""
    return "".join(re.findall(r"\b[A-Z]{2,}\b", trace.last_reply)[-1:])


def square(colour: str) -> dict[str, Any]:
    require("PIL.Image", "images").new("RGB", (64, 64), colour).save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


@rm.taskset
def color_codeword(
    split: str, squares: Annotated[int, pydantic.Field(ge=1, le=10)] = 1, seed: int = 0
) -> Iterator[Codeword]:
    """Read a codeword from colours, `squares` in each of three turns. Needs the `images` extra."""
    draw = random.Random(f"{split}-{seed}")
    parts = {colour: square(colour) for colour in LETTERS}
    for index in range(EVAL_TASKS) if split == "eval" else itertools.count():
        shown = [draw.choices(list(LETTERS), k=squares) for _ in ASKS]
        first, *rest = (
            [*(parts[colour] for colour in colours), {"type": "text", "text": ask}]
            for colours, ask in zip(shown, ASKS, strict=True)
        )
        answer = "".join(LETTERS[colour] for colours in shown for colour in colours)
        yield Codeword(
            id=f"{split}-{index}:{answer}",
            prompt=[{"role": "user", "content": first}],
            follow_ups=[*rest],
            answer=answer,
        )
