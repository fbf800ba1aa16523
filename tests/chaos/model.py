"""The model server: it obeys its prompt, keeps a log of its own, and misbehaves on demand."""

import asyncio
import itertools
import json
import random
from array import array
from collections import defaultdict, deque
from dataclasses import dataclass, replace

from rollmesh.testing import Answer, FakeModel

CONTEXT = 1536
MAX_LATENCY = 0.05


@dataclass(frozen=True)
class Logged:
    prompt_ids: array
    sampled_ids: array
    logprobs: array


class Model(FakeModel):
    def __init__(self, tokenizer, seed):
        super().__init__(self._reply, tokenizer, context=CONTEXT)
        self.calls = deque(maxlen=0)  # `log` takes far less memory
        self.log = defaultdict(list)
        """What it sampled for each RUN/EPISODE/ATTEMPT."""
        self.spoilers = deque()
        """Each takes the place of the next answer."""
        self.hostages = 0
        self.holds_hostages = False
        self._serials = itertools.count()
        self._random = random.Random(seed)

    async def _reply(self, call):
        await asyncio.sleep(self._random.uniform(0, MAX_LATENCY))
        line = _instruction(call)
        if line.startswith("wait "):
            await self._hold()
        answer = _obey(line.removeprefix("wait "), call)
        # No two replies are alike, so one from another try or attempt cannot pass for this one.
        answer = replace(answer, text=f"#{next(self._serials)} {answer.text}".strip())
        if self.spoilers:
            answer = await self.spoilers.popleft()(answer)
        return replace(answer, edit=lambda _: self._note(call))

    async def _hold(self):
        self.hostages += 1
        try:
            while self.holds_hostages:
                await asyncio.sleep(0.02)
        finally:
            self.hostages -= 1

    def _note(self, call):
        ids = array("H", call.prompt_ids), array("H", call.sampled_ids)
        self.log[call.headers["X-Session-ID"]].append(Logged(*ids, array("f", call.logprobs)))


def _instruction(call):
    lines = [line for role, text in call.messages if role == "user" for line in text.splitlines()]
    return lines[min(call.turn, len(lines) - 1)]


def _obey(line, call):
    verb, _, rest = (part.strip() for part in line.partition(":"))
    if verb == "say":
        return Answer(rest)
    if verb == "ramble":
        return Answer("z" * CONTEXT)
    if verb == "sum":
        results = [text.strip() for role, text in call.messages if role == "tool"]
        return Answer(str(sum(int(result) for result in results if result.isdecimal())))
    return Answer(tool_calls=[(verb, json.dumps({"command" if verb == "bash" else "text": rest}))])
