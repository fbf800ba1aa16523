"""Serving the model that a script is training, as a PolicyService. Needs `rollmesh[local]`."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from rollmesh.core.errors import InputError, Unavailable
from rollmesh.policy.batcher import Batcher
from rollmesh.policy.borrowed import BorrowedModel, unwrap
from rollmesh.policy.loading import locate, sees_images
from rollmesh.policy.model import Decoding, Model
from rollmesh.policy.server import check_max_batch
from rollmesh.policy.service import serve_model
from rollmesh.policy.vision import Vision
from rollmesh.rpc.serve import Listener

Wait = Callable[[Coroutine[Any, Any, Any]], Any]

_UPDATE_FAILED = (
    "An update of the weights failed part way. The trainer must finish or undo it "
    "in another `with policy.updating(version=...)`."
)


class Policy:
    def __init__(
        self, address: str, batcher: Batcher, borrow: Callable[[int], Model], wait: Wait
    ) -> None:
        self.address = address
        self._batcher = batcher
        self._borrow = borrow
        self._wait = wait
        self._updating = threading.Lock()

    @property
    def settings(self) -> dict[str, Any]:
        """A run's `model`."""
        name = self._batcher.model.name
        return {"engine": "grpc", "endpoints": [self.address], "name": name, "tokenizer": name}

    @contextmanager
    def updating(self, version: int) -> Iterator[None]:
        """Change the weights only in this block, which waits for the decoding step in hand.

        Replies that have begun are cut there, and the coordinator asks for the rest. If the block
        raises, runs wait as in an outage until another one ends well.
        """
        _check_version(version)
        if not self._updating.acquire(blocking=False):
            raise InputError("The policy is already being updated.")
        try:
            self._wait(self._batcher.pause())
            yield
            updated = self._borrow(version)
        except BaseException:
            self._wait(self._batcher.refuse(Unavailable(_UPDATE_FAILED)))
            raise
        else:
            self._wait(self._batcher.resume(updated))
        finally:
            self._updating.release()


@contextmanager
def serve_policy(
    model: Any,
    *,
    tokenizer: str | None = None,
    address: str | None = None,
    max_batch: int = 32,
    version: int = 0,
    processor: Any = None,
) -> Iterator[Policy]:
    """Generates with a transformers or PEFT model, on other threads, while the block runs.

    `tokenizer` is a Hugging Face name or a folder that the coordinator can read, by default where
    the model came from. `address` is by default a private Unix socket; a TCP one needs the token.
    `version` is that of the weights as they are now. A vision model's `processor` is by default
    loaded from the same place as the tokenizer.
    """
    _check_version(version)
    check_max_batch(max_batch)
    module = unwrap(model)
    if not (name := tokenizer or module.name_or_path):
        raise InputError("The model has no name_or_path. Give `tokenizer`, a name or a folder.")
    name = locate(name)
    vision = Vision(processor or name) if sees_images(module.config) else None

    def borrow(version: int) -> Model:
        return BorrowedModel(name, module, vision, version)

    batcher = Batcher(borrow(version), max_batch)
    Decoding(batcher.model, [[0]]).start()  # fail now rather than on every call
    with ExitStack() as stack:
        if address is None:
            folder = stack.enter_context(TemporaryDirectory(prefix="rollmesh-"))
            address = f"unix:{folder}/policy"
        wait = stack.enter_context(_event_loop())
        server = AsyncExitStack()
        bound = wait(server.enter_async_context(serve_model(Listener(address), batcher)))
        stack.callback(lambda: wait(server.aclose()))
        yield Policy(bound, batcher, borrow, wait)


def _check_version(version: int) -> None:
    if not isinstance(version, int) or not 0 <= version < 2**64:
        raise InputError(f"A policy's version is a whole number from 0 up, not {version!r}.")


@contextmanager
def _event_loop() -> Iterator[Wait]:
    """Runs one on a thread, and gives a way to wait for a coroutine there."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="rollmesh-policy-rpc", daemon=True)
    thread.start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
