"""Tasks whose reward is a number that must pass through every part of the episode.

Nothing here raises on a wrong answer, so a fault that reaches the policy shows as a wrong reward.
Hooks take a moment, so that faults find episodes inside them.
"""

import asyncio
import itertools
import time

import rollmesh as rm

MOMENT = 0.05


def number_in(text):
    last = text.rpartition(" ")[2]
    return int(last) if last.isdecimal() else 0


class Said(rm.Task):
    floor: float = -1

    @rm.reward
    async def said(self, trace):
        await asyncio.sleep(MOMENT)
        return number_in(trace.last_reply)


class SaidPlainly(rm.Task):
    @rm.reward
    def said(self, trace):
        time.sleep(MOMENT / 10)
        return number_in(trace.last_reply)


class Long(rm.Task):
    @rm.reward
    async def replies(self, trace):
        return len(trace.replies)


class Tooled(Said):
    @rm.tool
    async def double(self, text: str) -> int:
        """Doubles."""
        await asyncio.sleep(MOMENT)
        return 2 * int(text)

    @rm.tool
    def keep(self, text: str) -> int:
        """Keeps."""
        time.sleep(MOMENT)
        self.state["kept"] = self.state.get("kept", 0) + int(text)
        return 1

    @rm.intercept
    def no_thirteen(self, call: rm.ToolCall):
        return "Denied." if '"13"' in call.arguments else None

    @rm.stop
    async def said_enough(self, response: rm.Response):
        return "enough" in response.message.content

    def finalize(self, trace):
        trace.record_reward("kept", self.state.get("kept", 0))


class Shelled(Said):
    needs_shell: bool = True


class Filed(Shelled):
    given: int

    async def setup(self, sandbox):
        await sandbox.write("given", f"{self.given}\n")

    @rm.tool
    async def peek(self, text: str, sandbox) -> str:
        """Reads."""
        return (await sandbox.exec(f"sleep {MOMENT}; cat {text}")).stdout

    @rm.reward
    async def made(self, sandbox):
        return number_in((await sandbox.exec(f"sleep {MOMENT}; cat made")).stdout.strip())


class FiledPlainly(Shelled):
    @rm.reward
    def made(self, sandbox):
        return number_in(sandbox.exec("cat made").stdout.strip())


class Relayed(rm.Task):
    seats: dict[str, rm.Seat] = {"first": rm.Seat(), "second": rm.Seat()}

    async def play(self, agents: rm.Agents):
        async with agents.first.talk() as first:
            heard = number_in(await first.say())
            heard = number_in(await first.say(f"say: {heard + 1}"))
        second = await agents.second.run(Said(prompt=f"say: {2 * heard}"))
        first.trace.record_reward("passed_on", second.reward + 1)


@rm.taskset
def counting():
    return (Said(id=f"fed-{n}", prompt=f"say: {n}") for n in itertools.count(1))
