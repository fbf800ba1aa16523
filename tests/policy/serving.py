"""The policy's parts, driven without gRPC. Import `support` first, to skip without torch."""

import asyncio

from rollmesh.core.background import running
from rollmesh.policy.batcher import Batcher
from rollmesh.policy.model import Model
from rollmesh.policy.reading import read
from rollmesh.policy.reply import Reply
from tests.policy.support import merged


async def received(model, *parts):
    async def stream():
        for part in parts:
            yield part

    return await read(stream(), model)


async def answer(module, requests, max_rows=8, max_tokens=10_000):
    """A response or an error for each request."""
    model = Model("tiny", module)
    batcher = Batcher(model, max_rows, max_tokens)

    async def complete(asked):
        reply = Reply(asked, model.context_length)
        await batcher.complete(reply)
        return merged(reply.responses("tiny"))

    async with running(batcher.run()):
        return await asyncio.gather(*map(complete, requests), return_exceptions=True)
