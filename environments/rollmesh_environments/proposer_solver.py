"""One agent sets a problem for others, and earns most when about half of them solve it."""

import itertools
import random
import re
from collections.abc import Iterator

import rollmesh as rm

EVAL_TASKS = 100
PROPOSE = """Write a word problem about {topic} whose answer is a whole number. Make it so hard \
that you would solve it only half of the time. End with these two lines:

PROBLEM: the problem
ANSWER: the number"""
TOPICS = ("trains", "coins", "ages", "recipes", "tiles", "calendars", "water tanks", "discounts")


class Solve(rm.Task):
    answer: str

    @rm.reward
    def correct(self, trace: rm.Trace) -> bool:
        """The proposer's word is taken for the answer."""
        return re.findall(r"-?\d+(?:\.\d+)?", trace.last_reply)[-1:] == [self.answer]


class Propose(rm.Task):
    solvers: int
    seats: dict[str, rm.Seat] = {"proposer": rm.Seat(), "solver": rm.Seat()}

    async def play(self, agents: rm.Agents) -> None:
        proposal = await agents.proposer.run()
        _, proposed, rest = proposal.last_reply.rpartition("PROBLEM:")
        problem, _, answer = (part.strip() for part in rest.rpartition("ANSWER:"))
        solved = 0.0
        if proposed and problem and re.fullmatch(r"-?\d+", answer):
            task = Solve(prompt=f"{problem}\n\nEnd your reply with the number.", answer=answer)
            attempts = await agents.solver.run_many(self.solvers, task)
            solved = sum(attempt.reward for attempt in attempts) / self.solvers
        proposal.record_reward("learnability", 4 * solved * (1 - solved))


@rm.taskset
def proposer_solver(split: str, solvers: int = 4) -> Iterator[Propose]:
    """Set word problems, and solve them. 100 eval tasks; the train split is endless."""
    draw = random.Random(split)
    for index in range(EVAL_TASKS) if split == "eval" else itertools.count():
        prompt = PROPOSE.format(topic=" and ".join(draw.sample(TOPICS, 2)))
        yield Propose(id=f"{split}-{index}", prompt=prompt, solvers=solvers)
