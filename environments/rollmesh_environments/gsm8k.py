"""Grade-school word problems, from the Hugging Face dataset openai/gsm8k."""

import re
from collections.abc import Iterator

import rollmesh as rm
from rollmesh import grading
from rollmesh.core.errors import require

SYSTEM_PROMPT = r"Solve the problem step by step, and put the final number in \boxed{}."
CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")


class WordProblem(rm.Task):
    answer: str
    steps: str

    @rm.reward
    async def correct(self, trace: rm.Trace) -> bool:
        """The number in the last box, or with no box the last number."""
        boxed = grading.last_boxed(trace.last_reply)
        number = grading.last_number(trace.last_reply if boxed is None else boxed)
        return number == grading.parse_number(self.answer)

    @rm.solution
    async def worked(self) -> str:
        return f"{self.steps}\\boxed{{{self.answer}}}"


@rm.taskset
def gsm8k(split: str, source: str = "openai/gsm8k") -> Iterator[WordProblem]:
    """Word problems with one number for an answer. It needs the `data` extra."""
    name = "test" if split == "eval" else "train"
    rows = require("datasets", "data").load_dataset(source, "main", split=name)
    for number, row in enumerate(rows, 1):
        steps, mark, answer = (row.get("answer") or "").rpartition("####")
        if not (row.get("question") and mark and grading.last_number(answer) is not None):
            raise rm.InputError(
                f"{source}: row {number} needs a question, and an answer that ends in #### NUMBER."
            )
        yield WordProblem(
            prompt=row["question"],
            system_prompt=SYSTEM_PROMPT,
            answer=answer.strip(),
            steps=CALCULATOR_NOTE.sub("", steps),
        )
