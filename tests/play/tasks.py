"""Tasks that play, each for one thing that `play` can do or get wrong."""

import asyncio
import contextlib
import time

import rollmesh as rm


class Says(rm.Task):
    wanted: str = "yes"

    @rm.reward
    def said_it(self, trace):
        return trace.last_reply == self.wanted


class Unscored(rm.Task):
    pass


class Broken(rm.Task):
    @rm.reward
    def broken(self):
        raise ValueError("no luck")


class Counting(rm.Task):
    """Says each of `lines`, and earns one for each reply."""

    lines: list[str]
    hide: bool = False

    async def play(self, agents):
        async with agents.agent.talk(hide_prompt=self.hide) as talk:
            if self.prompt and not self.hide:
                self.state["heard"] = [await talk.say()]
            for line in self.lines:
                self.state["heard"] = [*self.state.get("heard", []), await talk.say(line)]
        talk.trace.info["after"] = talk.trace.reward

    @rm.reward
    def replies(self):
        return len(self.state.get("heard", []))


class Plain(rm.Task):
    def play(self, agents):
        with agents.agent.talk() as talk:
            first = talk.say()
            talk.trace.record_reward("length", len(first + talk.say("again")))
        agents.agent.run(Says(prompt="yes"))


class Duel(rm.Task):
    """The longer reply wins."""

    seats: dict[str, rm.Seat] = {"left": rm.Seat(), "right": rm.Seat()}

    async def play(self, agents):
        left, right = await asyncio.gather(
            agents.left.run(Unscored(prompt="left")), agents["right"].run(Unscored(prompt="right"))
        )
        lead = len(left.last_reply) - len(right.last_reply)
        left.record_reward("lead", lead)
        right.record_reward("lead", -lead)


class Minting(rm.Task):
    seats: dict[str, rm.Seat] = {"setter": rm.Seat(), "solver": rm.Seat()}

    async def play(self, agents):
        set_by = await agents.setter.run()
        solved = await agents.solver.run_many(2, Says(prompt=set_by.last_reply, wanted="hello"))
        set_by.record_reward("solved", sum(trace.reward for trace in solved))


class Reviewed(rm.Task):
    seats: dict[str, rm.Seat] = {
        "worker": rm.Seat(harness="bash"),
        "reviewer": rm.Seat(harness="bash", model="judge"),
    }
    fresh: bool = False

    async def setup(self, sandbox):
        await sandbox.write("given.txt", "given ")

    async def play(self, agents):
        review = Unscored(prompt="$ cat given.txt made.txt 2>/dev/null; true\nseen")
        async with agents.sandbox() as box:
            work = await agents.worker.run(sandbox=box)
            if not self.fresh:
                seen = await agents.reviewer.run(review, sandbox=box)
        if self.fresh:
            async with agents.sandbox(artifacts_of=work) as box:
                seen = await agents.reviewer.run(review, sandbox=box)
        work.info["seen"] = seen.messages[-2].content
        work.record_reward("reviewed", "made" in work.info["seen"])


class Lending(rm.Task):
    async def play(self, agents):
        turned = []

        async def turn(arguments):
            turned.append(arguments["by"])
            return f"at {sum(turned)}"

        schema = {"type": "object", "properties": {"by": {"type": "integer"}}}
        dial = rm.LiveTool("turn", "Turn the dial.", schema, turn)
        trace = await agents.agent.run(tools=[dial])
        trace.record_reward("dial", sum(turned))


class Greedy(rm.Task):
    async def play(self, agents):
        async with agents.sandbox(), agents.sandbox():
            await agents.agent.run(Says(prompt="yes"))


class Judged(rm.Task):
    async def play(self, agents, judge):
        trace = await agents.agent.run()
        trace.record_reward("verdict", float(await judge.ask("0.5")))


class Faulty(rm.Task):
    fault: str
    seats: dict[str, rm.Seat] = {"one": rm.Seat(), "two": rm.Seat()}

    async def play(self, agents):
        if self.fault == "nobody":
            return None
        (await agents.one.run()).record_reward("fine", 1)
        match self.fault:
            case "raises":
                raise ValueError("no luck")
            case "returns":
                return 1.0
            case "stranger":
                await agents.tow.run()
            case "unrewarded":
                await agents.two.run()
            case "swallows":
                with contextlib.suppress(Exception):
                    await agents.two.run(Broken(prompt="hello"))
            case "spins":
                time.sleep(60)
            case "outside":
                await agents.two.talk().say()
            case "nan":
                (await agents.two.run()).record_reward("odd", float("nan"))
        return None


class Trying(rm.Task):
    """Runs the agent's reply, after the judge has had its turn in the sandbox."""

    judges_prompt: str = ""
    timeout: float | None = None
    floor: float = -1
    seats: dict[str, rm.Seat] = {
        "agent": rm.Seat(),
        "judge": rm.Seat(harness="bash", model="judge"),
    }

    async def play(self, agents):
        async with agents.sandbox() as sandbox:
            trace = await agents.agent.run(sandbox=sandbox)
            if self.judges_prompt:
                await agents.judge.run(Unscored(prompt=self.judges_prompt), sandbox=sandbox)
            ran = await sandbox.exec(trace.last_reply, timeout=self.timeout)
            trace.record_reward("ran", ran.ok)


class Relaying(rm.Task):
    async def play(self, agents):
        first = await agents.agent.run(Says(prompt="yes"))
        await agents.agent.run(Says(prompt=first.last_reply * 5000))


@rm.taskset
def plays(kind: str = "duel"):
    yield {"duel": Duel(), "says": Says(prompt="yes"), "minting": Minting(prompt="hello")}[kind]
