"""A scripted user, who adds names to a list and stops at the first mistake."""

import itertools
import random
from collections.abc import Iterator

import rollmesh as rm

EVAL_TASKS = 100
FIRST = "Sort these names alphabetically. Reply with them alone, separated by commas: {names}"
NEXT = "Add these, and give the whole sorted list again: {names}"
SYLLABLES = ("an", "bel", "cor", "da", "el", "fin", "ka", "lo", "mi", "ra", "su", "vik")


class Sort(rm.Task):
    rounds: list[list[str]]

    async def play(self, agents: rm.Agents) -> None:
        right = 0
        async with agents.agent.talk() as talk:
            for names in self.rounds:
                reply = await talk.say((NEXT if right else FIRST).format(names=", ".join(names)))
                if [name.strip(" .\n") for name in reply.split(",")] != self.sorted_up_to(right):
                    break
                right += 1
        talk.trace.record_reward("rounds_right", right / len(self.rounds))

    def sorted_up_to(self, round: int) -> list[str]:
        return sorted(itertools.chain(*self.rounds[: round + 1]))

    @rm.solution
    def solution(self, trace: rm.Trace) -> str:
        return ", ".join(self.sorted_up_to(len(trace.replies)))


@rm.taskset
def alphabet_sort(split: str, rounds: int = 3, names: int = 3) -> Iterator[Sort]:
    """Keep a growing list of names sorted. 100 eval tasks; the train split is endless."""
    draw = random.Random(split)
    everyone = ["".join(parts).title() for parts in itertools.permutations(SYLLABLES, 3)]
    for _ in range(EVAL_TASKS) if split == "eval" else itertools.count():
        drawn = draw.sample(everyone, rounds * names)
        yield Sort(rounds=[drawn[start::rounds] for start in range(rounds)])
