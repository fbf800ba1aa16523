"""Tasks whose hooks are steered by their fields."""

import asyncio
import itertools
import os
import time

import rollmesh as rm

_numbers = itertools.count()


class Base(rm.Task):
    @rm.reward
    def said_hello(self, trace):
        return trace.last_reply == "hello"


class Redact(Base):
    seconds: float = 0

    @rm.intercept
    def redact(self, request: rm.Request):
        """Never the same twice, so that a second run on one message would fork the graph."""
        time.sleep(self.seconds)
        for message in request.new:
            message.content = message.content.replace("SECRET", f"[hidden {next(_numbers)}]")


class Replace(Base):
    @rm.intercept
    async def soften(self, response: "rm.Response"):
        return "something kind" if "rude" in response.message.content else None


class DropReasoning(Base):
    @rm.intercept
    def forget(self, response: rm.Response):
        response.message.reasoning = ""


class Deny(Base):
    @rm.intercept
    def guard(self, call: rm.ToolCall):
        return "Denied." if "forbidden" in call.arguments else None


class Everything(Redact, Replace, Deny):
    pass


class Stops(Base):
    on: str

    @rm.stop
    def bad_request(self, request: rm.Request):
        return self.on == "request" and "STOP" in request.messages[-1].content

    @rm.stop
    def bad_response(self, response: rm.Response):
        return self.on == "response" and bool(response.message.tool_calls)

    @rm.stop
    def bad_call(self, call: rm.ToolCall):
        return self.on == "call" and call.name == "bash"

    @rm.stop
    def long_trace(self, so_far: rm.Trace):
        return self.on == "trace" and len(so_far.replies) == so_far.usage.calls == 1

    @rm.metric
    def unanswered(self, trace):
        return len(trace.unanswered)


class Ordered(Base):
    @rm.intercept
    def middle(self, request: rm.Request):
        request.new[0].content += " middle"

    @rm.intercept(priority=-1)
    def last(self, request: rm.Request, trace):
        request.new[0].content += " last"
        trace.info["noted"] = self.state["noted"] = True

    @rm.intercept(priority=5)
    def first(self, request: rm.Request):
        request.new[0].content += " first"

    @rm.metric
    def noted(self, trace):
        return self.state["noted"] and trace.info["noted"]


class Faulty(Base):
    fault: str

    @rm.intercept(timeout=0.5)
    def before(self, request: rm.Request):
        if self.fault == "edits the system prompt":
            request.messages[0].content = "other"
        if self.fault == "changes a role":
            request.new[0].role = "assistant"
        if self.fault == "spins":
            time.sleep(5)
        if self.fault == "exits":
            os._exit(1)
        return request.new if self.fault == "returns messages" else None

    @rm.intercept
    def after(self, response: rm.Response):
        return {"raises": lambda: 1 / 0, "returns a number": lambda: 7}.get(
            self.fault, lambda: None
        )()

    @rm.intercept
    def on_call(self, call: rm.ToolCall):
        return False if self.fault == "returns false" else None


class Judged(rm.Task):
    floor_errors: bool = True

    @rm.reward
    def verdict(self, trace, judge):
        try:
            return float(judge.ask(trace.last_reply, system_prompt="Grade it."))
        except Exception:
            return 0

    @rm.metric
    async def two_at_once(self, judge):
        low, high = await asyncio.gather(judge.ask("1"), judge.ask("2"))
        return float(high) - float(low)


class JudgingTool(Base):
    @rm.tool
    async def consult(self, judge):
        return await judge.ask("slowly")


class JudgeThenTests(rm.Task):
    @rm.reward(timeout=1)
    async def passes(self, judge, sandbox):
        await judge.ask("slowly")
        return (await sandbox.exec("sleep 0.5")).ok


class Slipping(Base):
    slip: str

    @rm.tool
    async def consult(self, judge, trace):
        match self.slip:
            case "compares":
                return judge.ask("?") == "1"
            case "strips":
                return judge.ask("?").strip()
            case "returns a coroutine":
                return asyncio.sleep(0)
            case "sets an attribute":
                self.note = 1
        return trace.record_reward("said_hello", 1)

    @rm.stop
    def judged(self, response: rm.Response):
        return "NO" if self.slip == "stops on text" else None


class Shop(rm.Task):
    @rm.tool
    def buy(self):
        raise ValueError("sold out")

    @rm.intercept
    def guard(self, call: rm.ToolCall):
        return "Denied." if call.name == "buy" else None

    @rm.reward
    def tries(self, trace):
        return [call.name for call in trace.tool_calls].count("buy")


class Counting(Base):
    @rm.intercept
    def count(self, request: rm.Request, trace):
        trace.info["new"] = trace.info.get("new", 0) + len(request.new)


class SlowTool(Base):
    capture_patch: bool = True

    async def setup(self, sandbox):
        who = "-c user.name=a -c user.email=a@localhost"
        await sandbox.exec(f"git init -q && git {who} commit -q --allow-empty -m first")

    @rm.tool
    async def slowly(self, sandbox):
        await sandbox.exec("sleep 2; touch done")

    @rm.reward
    async def finished(self, sandbox):
        return (await sandbox.exec("test -e done")).ok


@rm.taskset
def tasks():
    yield Base(prompt="hello")
