"""Tasks whose prompts are scripts for the mock model."""

from collections.abc import Iterator

import rollmesh as rm


class Scripted(rm.Task):
    answer: str

    @rm.reward
    def exact(self, trace: rm.Trace) -> bool:
        return trace.last_reply == self.answer


@rm.taskset
def scripted(script: str = "echo: done", episodes: int = 1) -> Iterator[Scripted]:
    for index in range(episodes):
        yield Scripted(prompt=f"{script}\n#{index}", answer="done")
