"""Asking the run's judge, as hooks, tools and rewards do."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NoReturn

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, printable

Prompt = str | Sequence[pb.Message]


class Judge:
    """The model that `judge.name` names. If it does not answer, the episode fails."""

    def __init__(self, send: Callable[[pb.JudgeCall], Awaitable[pb.JudgeCall]]) -> None:
        self.unawaited: list[pb.JudgeCall] = []
        """Its length counts them: a coroutine in a comparison would be a wrong reward."""
        self._send = send
        self._loop = asyncio.get_running_loop()

    def ask(
        self, prompt: Prompt, *, system_prompt: str = "", sampling: pb.Sampling | None = None
    ) -> Coroutine[Any, Any, str]:
        """The text of its reply, without its reasoning. Too long a prompt is a ValueError."""
        messages = [pb.Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt
        first = [pb.Message(role="system", content=system_prompt)] if system_prompt else []
        self.unawaited.append(call := pb.JudgeCall(messages=[*first, *messages], sampling=sampling))
        return self._ask(call)

    def reject(self, why: str) -> Coroutine[Any, Any, NoReturn]:
        """Fails the episode as the judge's fault, which no `except` or `floor_errors` can undo."""
        self.unawaited.append(call := pb.JudgeCall(reply=pb.Message(content=printable(why))))
        return self._reject(call)

    async def _reject(self, call: pb.JudgeCall) -> NoReturn:
        await self._ask(call)
        raise AssertionError("The coordinator ends the job instead of answering.")

    async def _ask(self, call: pb.JudgeCall) -> str:
        self.unawaited.pop()
        answered = await self._send(call)
        if answered.overflow:
            raise InputError(answered.overflow)
        return answered.reply.content


class BlockingJudge:
    """What a `def` function gets: the same, without `await`."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    def ask(
        self, prompt: Prompt, *, system_prompt: str = "", sampling: pb.Sampling | None = None
    ) -> str:
        asking = self._judge.ask(prompt, system_prompt=system_prompt, sampling=sampling)
        return asyncio.run_coroutine_threadsafe(asking, self._judge._loop).result()

    def reject(self, why: str) -> NoReturn:
        asyncio.run_coroutine_threadsafe(self._judge.reject(why), self._judge._loop).result()
