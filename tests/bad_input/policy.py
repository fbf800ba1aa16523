"""The real policy service, with even logits in place of torch and its batches."""

import asyncio
from types import SimpleNamespace

import numpy as np

from rollmesh.core.errors import InputError
from rollmesh.policy.service import serve_model
from rollmesh.rpc.serve import Listener


class Blind(SimpleNamespace):
    @property
    def vision(self):
        raise InputError("The stand-in takes no images.")


class StandIn:
    model = Blind(name="stand-in", context_length=32, vocabulary_size=64, expert_layers=[])

    async def run(self):
        pass

    async def complete(self, reply):
        while not reply.finish_reason:
            reply.advance(np.zeros(self.model.vocabulary_size, np.float32))


async def main():
    async with serve_model(Listener("127.0.0.1:0"), StandIn()) as address:
        print("listening on", address, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
