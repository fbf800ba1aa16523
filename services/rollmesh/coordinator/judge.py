"""The run's judge: the model that hooks, tools and rewards may ask."""

import itertools
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.endpoints import Session
from rollmesh.coordinator.engines.base import ContextOverflow, Request
from rollmesh.coordinator.graph import Graph, without_tokens
from rollmesh.coordinator.jobs import Job
from rollmesh.coordinator.model import Model
from rollmesh.coordinator.replies import MAX_SEED
from rollmesh.core.background import Background
from rollmesh.core.errors import Failed, InputError, printable
from rollmesh.core.settings import check_ranges

NO_JUDGE = "takes `judge`, but the run has none. Set judge.name, and perhaps judge.endpoints."


class Judging:
    """Answers the judge calls of one attempt's jobs, and keeps them."""

    def __init__(self, model: Model | None, limits: pb.Limits, owner: str) -> None:
        self.calls: list[pb.JudgeCall] = []
        self._model, self._limits, self._owner = model, limits, owner
        self.waiting: Callable[[], AbstractContextManager[None]] = nullcontext
        """Surrounds each call, so that a tool's wait for the judge is not the agent's time."""
        self._seeds = itertools.count(zlib.crc32(owner.encode()))
        self._background = Background()

    def serve(self, job: Job[Any, Any]) -> None:
        """A failure goes past the code that asked, which might make a reward of it."""

        async def answer(call: pb.JudgeCall) -> None:
            try:
                with self.waiting():
                    self.calls.append(await self._answer(call))
                job.send(job.input(judge_reply=call))
            except Exception as error:
                job.interrupt(error)

        job.divert("judge_call", lambda call: self._background.spawn(answer(call)))

    async def aclose(self) -> None:
        await self._background.close()

    async def _answer(self, call: pb.JudgeCall) -> pb.JudgeCall:
        if self._model is None:
            raise Failed(pb.FAILURE_KIND_TASK, f"{call.hook} {NO_JUDGE}")
        began, graph, who = time.monotonic(), Graph(), f"The judge, asked by {call.hook}"
        if call.HasField("reply"):  # no question: the asker says why it cannot use an answer
            raise Failed(pb.FAILURE_KIND_MODEL, f"{who}: {call.reply.content}")
        try:
            check_ranges(call.sampling, "sampling.")
            history = graph.resolve(0, call.messages, ())
            prompt = graph.plan(history, without_tokens(history))
            seed = next(self._seeds) % MAX_SEED
            request = Request(prompt, call.sampling, seed, session=self._owner)
            reply = (await self._model.complete(request, self._limits, Session())).reply
        except ContextOverflow as error:
            call.overflow = printable(f"The question is too long for the judge. {error}")
            return call
        except InputError as error:
            raise Failed(pb.FAILURE_KIND_TASK, f"{who}: {error}") from None
        except Failed as failed:
            raise Failed(failed.kind, f"{who}: {failed}") from None
        if reply.finish_reason == pb.FINISH_REASON_LENGTH and not call.sampling.max_tokens:
            raise Failed(pb.FAILURE_KIND_MODEL, f"{who}, ran out of tokens before its verdict.")
        reply.usage.calls = 1
        call.MergeFrom(pb.JudgeCall(reply=reply.message, usage=reply.usage))
        call.seconds = time.monotonic() - began
        return call
