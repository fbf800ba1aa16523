"""Serving a Hugging Face model by name. Importing this does not import torch."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rollmesh.core.errors import InputError, require
from rollmesh.rpc.serve import Listener


@asynccontextmanager
async def serve(
    listener: Listener, model: str, device: str = "auto", dtype: str = "auto", max_batch: int = 32
) -> AsyncIterator[str]:
    """Load a model from the Hub or a folder, then serve it while the block runs."""
    check_max_batch(max_batch)
    for package in ("torch", "transformers", "PIL"):
        await asyncio.to_thread(require, package, "local")
    from rollmesh.policy.batcher import Batcher
    from rollmesh.policy.loading import load
    from rollmesh.policy.service import serve_model

    loaded = await asyncio.to_thread(load, model, device, dtype)
    async with serve_model(listener, Batcher(loaded, max_batch)) as address:
        yield address


def check_max_batch(max_batch: int) -> None:
    if max_batch < 1:
        raise InputError(f"max_batch must be at least 1, not {max_batch}.")
