"""The tasks that the tests submit, by class name."""

import asyncio
import itertools
import os
import re
import sys
import threading
import time
from pathlib import Path

import rollmesh as rm


class Echo(rm.Task):
    payload: str | int = ""

    @rm.reward
    def echoed(self, trace):
        return trace.last_reply == self.prompt.splitlines()[-1]


class Parrot(rm.Task):
    @rm.reward
    def said(self, trace):
        return act("crash") if trace.last_reply == "crash" else float(trace.last_reply)


def act(how):
    match how:
        case "raise":
            raise ValueError("out of cheese")
        case "nan":
            return float("nan")
        case "none":
            return None
        case "exit":
            sys.exit(3)
        case "crash":
            os._exit(7)
        case "spin":
            while True:
                pass
        case "regex":  # never lets another thread run
            return re.match(r"(a+)+$", "a" * 80 + "b")
        case "import":
            import no_such_package  # noqa: F401
    time.sleep(float(how))
    return 1


class Moody(rm.Task):
    how: str = "0"

    @rm.reward(weight=0.5)
    def steady(self):
        return 1

    @rm.reward(weight=2)
    def moody(self):
        return act(self.how)

    @rm.metric
    def on_main_thread(self):
        return threading.current_thread() is threading.main_thread()


class MoodyAsync(rm.Task):
    how: str = "0"
    wait: float = 0

    @rm.reward
    async def moody(self):
        if self.how == "cancel":
            asyncio.current_task().cancel()
        await asyncio.sleep(self.wait)
        return act(self.how)


class BadMetric(Echo):
    how: str

    @rm.metric(timeout=0.5)
    def broken(self):
        return act(self.how)


class MoodySetup(Echo):
    how: str = "0"

    def setup(self):
        act(self.how)

    def finalize(self):
        pass


class Workshop(rm.Task):
    """Uses every hook. The agent should copy `given` to `made`."""

    secret: str = ""

    async def setup(self, sandbox):
        self.secret = os.urandom(4).hex()
        self.state["pid"] = os.getpid()
        await sandbox.write("given", self.secret)

    def finalize(self, trace, sandbox):
        self.state["made"] = sandbox.exec("cat made").stdout
        trace.info["turns"] = len(trace.replies)
        trace.record_metric("same_worker", self.state["pid"] == os.getpid())

    @rm.reward(weight=0.75)
    def from_state(self):
        return self.state["made"] == self.secret

    @rm.reward(weight=0.25)
    async def from_sandbox(self, trace, sandbox):
        trace.info["big"] = 2**70
        return (await sandbox.exec(["cmp", "given", "made"])).ok


class Tested(rm.Task):
    command: str = "true"
    swallow: bool = False

    @rm.reward
    def passes(self, sandbox):
        try:
            return sandbox.exec(self.command).ok and sandbox.exec("sleep 0.1").ok
        except Exception:
            if self.swallow:
                return 0
            raise


class Inspected(rm.Task):
    """Runs a command in `setup`, and another in its reward, which is whether that one worked."""

    before: str = "true"
    check: str = "true"

    def setup(self, sandbox):
        self.state["before"] = sandbox.exec(self.before, merge_stderr=True).stdout

    @rm.reward
    def passes(self, trace, sandbox):
        result = sandbox.exec(self.check, merge_stderr=True)
        trace.info.update(before=self.state["before"], check=result.stdout)
        return result.ok

    @rm.metric
    def replied(self, trace):
        return bool(trace.last_reply)


class Gated(rm.Task):
    gate: str

    @rm.reward
    def let_through(self):
        Path(self.gate, "waiting").touch()
        while not Path(self.gate, "open").exists():
            time.sleep(0.02)
        return 1


class Hasty(Echo):
    async def setup(self, sandbox):
        sandbox.write("given", "never written").close()


class Reader(rm.Task):
    @rm.reward
    def short(self, sandbox):
        return len(sandbox.read("made", max_bytes=4))


class Forgetful(Echo):
    def setup(self):
        self.game = object()


@rm.taskset
def counting(split, size: int | None = None, tally: str = "", fail_at: int = -1):
    for number in itertools.islice(itertools.count(), size):
        if tally:
            with Path(tally).open("a") as file:
                print(number, file=file)
        if number == fail_at:
            act("raise")
        yield Echo(id=number, prompt=f"{split} {number}")
