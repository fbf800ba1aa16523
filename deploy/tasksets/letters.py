"""A taskset to try a new deployment with. List your own beside it in kustomization.yaml."""

import rollmesh as rm


class CountLetter(rm.Task):
    expected: int

    @rm.reward
    def correct(self, trace: rm.Trace) -> bool:
        return trace.last_reply.strip() == str(self.expected)


@rm.taskset
def letters(letter: str = "r"):
    for fruit in ("strawberry", "cherry", "pear"):
        question = f"How often is {letter!r} in {fruit!r}? Give only the number."
        yield CountLetter(prompt=question, expected=fruit.count(letter))
