"""Calling one of a task's hooks, tools or rewards."""

import asyncio
import functools
import inspect
import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rollmesh import v1 as pb
from rollmesh.core import packing, sources
from rollmesh.core.errors import Failed, InputError, SandboxOverran
from rollmesh.core.hooks import Hook
from rollmesh.core.judge import BlockingJudge, Judge
from rollmesh.core.task import Task
from rollmesh.core.trace import Trace
from rollmesh.workers.worker import LOAD_SECONDS, Job

if TYPE_CHECKING:
    from rollmesh.rpc.sandbox import Sandbox

# After its deadline, a function that waits on a command gets this long to hear that it overran.
SANDBOX_SLACK_SECONDS = 5.0
# If the judge took more of its time than this, an overrun is not the policy's doing.
_FAIR_SHARE = 0.05
_YEAR = 365 * 24 * 3600

_judge_call_ids = itertools.count(1)


async def load_task(job: Job[Any, Any], packed: pb.Task) -> tuple[Task, tuple[Hook, ...]]:
    unpack = functools.partial(packing.unpack, packed)
    if packing.is_loaded(packed):
        return unpack()
    return await job.run_blocking(f"Loading {packed.taskset}", LOAD_SECONDS, unpack)


@dataclass(frozen=True)
class Caller:
    """Gives each of one task's functions what it asks for, and a deadline."""

    job: Job[Any, Any]
    task: Task
    trace: Trace
    handle: pb.Sandbox
    seconds: float

    def __post_init__(self) -> None:
        if not 0 < self.seconds <= _YEAR:  # one in the past would get a shared worker killed
            allowed = "above 0 seconds, and at most a year"
            raise InputError(f"A job's deadline must be {allowed}, not {self.seconds:g}.")

    async def call(
        self,
        hook: Hook,
        *,
        subject: object = None,
        owner: object = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Any:
        """`owner` is the `self` of a method that is not the task's."""
        owner = self.task if owner is None else owner
        name, seconds = f"{type(owner).__name__}.{hook.name}", hook.mark.timeout or self.seconds
        given: dict[str, Any] = {"task": self.task, "state": self.task.state, "trace": self.trace}
        with ExitStack() as lent:
            if hook.takes("judge"):
                judge = lent.enter_context(self._judge(hook.name, seconds))
                given["judge"] = BlockingJudge(judge) if hook.blocking else judge
            if hook.takes("sandbox"):
                from rollmesh.rpc.sandbox import BlockingSandbox

                sandbox = lent.enter_context(self.sandbox(name, seconds))
                given["sandbox"] = BlockingSandbox(sandbox) if hook.blocking else sandbox
                seconds += SANDBOX_SLACK_SECONDS
            supplied = {key: given.get(what, subject) for key, what in hook.parameters.items()}
            selves = [owner] if hook.is_method else []
            function = functools.partial(hook.function, *selves, **supplied, **(arguments or {}))
            sources.activate(hook.function.__module__)
            run = self.job.run_blocking if hook.blocking else self.job.run_async
            result = await run(name, seconds, function)
        if inspect.iscoroutine(result):
            result.close()
            raise Failed(pb.FAILURE_KIND_TASK, f"{name} gave a coroutine. Is an `await` missing?")
        return result

    @contextmanager
    def sandbox(self, user: str, seconds: float) -> Iterator["Sandbox"]:
        from rollmesh.rpc.sandbox import Sandbox  # only now does a worker need gRPC

        sandbox = Sandbox(self.handle)
        sandbox.deadline = time.monotonic() + seconds
        with _awaiting_all(sandbox, f"{user} calls a sandbox's method"):
            try:
                yield sandbox
            finally:
                sandbox.raise_if_lost()

    @contextmanager
    def _judge(self, hook: str, seconds: float) -> Iterator[Judge]:
        waiting: dict[int, asyncio.Future[pb.JudgeCall]] = {}
        waited = 0.0

        async def send(call: pb.JudgeCall) -> pb.JudgeCall:
            call.id, call.hook = next(_judge_call_ids), hook
            self.job.send(self.job.output(judge_call=call))
            return await waiting.setdefault(call.id, asyncio.Future())

        def take(reply: pb.JudgeCall) -> None:
            nonlocal waited
            waited += reply.seconds
            if (waiter := waiting.pop(reply.id, None)) and not waiter.cancelled():
                waiter.set_result(reply)

        try:
            with (
                self.job.diverting("judge_reply", take),
                _awaiting_all(judge := Judge(send), f"{hook} calls `judge.ask`"),
            ):
                yield judge
        except (Failed, SandboxOverran) as error:
            overran = not isinstance(error, Failed) or error.kind == pb.FAILURE_KIND_TIMEOUT
            if overran and (waiting or waited > _FAIR_SHARE * seconds):
                slow = f"{hook} ran out of its {seconds:g} s, because the judge was slow."
                raise Failed(pb.FAILURE_KIND_MODEL, slow) from None
            raise
        finally:
            for waiter in waiting.values():
                waiter.cancel()  # or a `def` function's thread would wait for ever


@contextmanager
def _awaiting_all(lent: "Sandbox | Judge", what: str) -> Iterator[None]:
    forgot = Failed(pb.FAILURE_KIND_TASK, f"{what} without `await`.")
    try:
        yield
    except (AttributeError, TypeError):  # from using the coroutine as if it were its result
        if lent.unawaited:
            raise forgot from None
        raise
    if lent.unawaited:
        raise forgot
