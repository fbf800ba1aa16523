"""Several agents write the same program, and each is measured against the shortest right one."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import pydantic

import rollmesh as rm
from rollmesh import grading

PROMPT = """Write the shortest Python 3 program that reads one line and prints {goal}.
For {given!r} it prints {expected!r}. Give the program in a fenced code block."""


def program_in(trace: rm.Trace) -> bytes:
    blocks: list[str] = re.findall(r"^```\w*\n(.*?)```", trace.last_reply, re.M | re.S)
    return blocks[-1].strip().encode() if blocks else b""


class Hole(rm.Task):
    cases: dict[str, str]
    """What to print for each input. The expected outputs never enter the sandbox."""
    par: str
    players: int
    sandbox: dict[str, Any] = {"memory_mb": 512}

    async def setup(self, sandbox: rm.Sandbox) -> None:
        if not (await sandbox.exec("python3 -V")).ok:  # or every program would seem wrong
            raise RuntimeError("The sandbox needs python3.")

    @rm.reward(weight=0.5)
    async def correct(self, trace: rm.Trace, sandbox: rm.Sandbox) -> bool:
        try:
            await sandbox.write("golf.py", program_in(trace))
        except OSError:  # an agent with a shell has put something in its way
            return False
        for given, expected in self.cases.items():
            ran = await sandbox.exec(["python3", "golf.py"], stdin=f"{given}\n", timeout=10)
            if not (ran.ok and grading.same_output(ran.stdout, expected)):
                return False
        return True

    async def play(self, agents: rm.Agents) -> None:
        traces = await agents.agent.run_many(self.players)
        sizes = {trace: len(program_in(trace)) for trace in traces if trace.scores["correct"]}
        for trace in traces:
            short = min(sizes.values()) / sizes[trace] if trace in sizes else 0
            trace.record_reward("short", short, weight=0.5)

    @rm.solution
    async def at_par(self) -> str:
        return f"```python\n{self.par}\n```"


HOLES = {
    "the sum of its digits": (
        "print(sum(map(int,input())))",
        {"1234": "10", "0": "0", "99999999999": "99", "5070": "12"},
    ),
    "its words in reverse order": (
        "print(*input().split()[::-1])",
        {"one two three": "three two one", "alone": "alone", "a b c d e": "e d c b a"},
    ),
    "how many different characters it has": (
        "print(len({*input()}))",
        {"banana": "3", "x": "1", "Mississippi": "4", "a b A": "4"},
    ),
}


@rm.taskset
def code_golf(players: Annotated[int, pydantic.Field(ge=2, le=1024)] = 4) -> Iterator[Hole]:
    """Half the reward is for a right program, and half for its length beside the others'."""
    for goal, (par, cases) in HOLES.items():
        given, expected = next(iter(cases.items()))
        prompt = PROMPT.format(goal=goal, given=given, expected=expected)
        yield Hole(prompt=prompt, cases=cases, par=par, players=players)
