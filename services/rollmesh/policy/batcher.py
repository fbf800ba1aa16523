"""Deciding which replies the model works on together."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from rollmesh import v1 as pb
from rollmesh.core.errors import RollmeshError, explain
from rollmesh.policy.model import Decoding, Model
from rollmesh.policy.reply import Reply

logger = logging.getLogger("rollmesh.policy")

GATHER_SECONDS = 0.02
# Rows times their padded length, which is what the cache's memory grows with.
MAX_BATCH_TOKENS = 32_768


class Batch:
    """Replies that advance together. Rows may leave between steps, but none joins."""

    def __init__(self, model: Model, replies: list[Reply]) -> None:
        # The episodes of a group share a prompt, which the model need read only once.
        prompts: dict[tuple[int, ...], int] = {}
        self._rows = {r: prompts.setdefault(tuple(r.token_ids), len(prompts)) for r in replies}
        with_experts = any(reply.wants_experts for reply in replies)
        self._decoding = Decoding(model, list(prompts), replies[0].images, with_experts)
        self._started = False

    @property
    def width(self) -> int:
        return self._decoding.width

    def step(self, replies: list[Reply]) -> None:
        """Add a token to each of `replies`, and drop the other rows."""
        rows = [self._rows[reply] for reply in replies]
        if self._started:
            logits = self._decoding.extend(rows, [reply.token_ids[-1] for reply in replies])
            self._rows = {reply: row for row, reply in enumerate(replies)}
        else:
            logits = self._decoding.start()
            self._started = True
        for reply in replies:
            if reply.wants_experts:
                reply.note_experts(self._decoding.experts[self._rows[reply]])
            reply.advance(logits[self._rows[reply]])


def _go_together(first: Reply, other: Reply) -> bool:
    """Images are never padded: each kind of model has its own way to place and number them."""
    return first.images == other.images and (not first.images or first.token_ids == other.token_ids)


class Batcher:
    """Runs one batch at a time, oldest requests first, on a thread of its own."""

    def __init__(self, model: Model, max_rows: int, max_tokens: int = MAX_BATCH_TOKENS) -> None:
        self.model = model
        self._max_rows = max_rows if model.allows_padding else 1
        self._max_tokens = max_tokens
        self._unfinished: dict[Reply, asyncio.Future[None]] = {}
        self._arrived = asyncio.Event()
        self._unpaused = asyncio.Event()
        self._unpaused.set()
        self._decoding = asyncio.Lock()
        self._refusal: RollmeshError | None = None
        self._thread = ThreadPoolExecutor(1, "rollmesh-policy")

    async def complete(self, reply: Reply) -> None:
        """Cancelling this frees the reply's row at the next step."""
        if self._refusal:
            raise self._refusal.with_traceback(None)
        self._unfinished[reply] = finished = asyncio.get_running_loop().create_future()
        self._arrived.set()
        try:
            await finished
        finally:
            self._unfinished.pop(reply, None)

    async def run(self) -> None:
        try:
            while True:
                await self._gather()
                await self._unpaused.wait()
                async with self._decoding:
                    if replies := self._admit():
                        await self._decode(replies)
        finally:
            await asyncio.to_thread(self._thread.shutdown)

    async def pause(self) -> None:
        """Returns once the weights may change. Replies that have begun end as aborted."""
        self._unpaused.clear()
        self._refusal = None
        async with self._decoding:
            for reply in [reply for reply in self._unfinished if reply.has_begun]:
                reply.finish_reason = pb.FINISH_REASON_ABORT
                self._release(reply)

    async def resume(self, model: Model) -> None:
        self.model = model
        self._unpaused.set()

    async def refuse(self, error: RollmeshError) -> None:
        """In place of `resume`: every request gets the error, until the next pause."""
        self._refusal = error
        for reply in list(self._unfinished):
            self._release(reply, error)

    async def _gather(self) -> None:
        """Wait for a request, and then for as long as more keep coming and there is room."""
        while not self._unfinished:
            self._arrived.clear()
            await self._arrived.wait()
        count = 0
        while count < len(self._unfinished) < self._max_rows:
            count = len(self._unfinished)
            await asyncio.sleep(GATHER_SECONDS)

    def _admit(self) -> list[Reply]:
        replies: list[Reply] = []
        width = 0
        oldest = next(iter(self._unfinished), None)
        companions = (r for r in self._unfinished if oldest and _go_together(oldest, r))
        for reply in islice(companions, self._max_rows):
            width = max(width, len(reply.token_ids))
            if len(replies) >= self._rows_at(width):
                break
            replies.append(reply)
        return replies

    async def _decode(self, replies: list[Reply]) -> None:
        lengths = [len(reply.token_ids) for reply in replies]
        logger.debug("A batch of %d, with prompt lengths %s", len(replies), lengths)
        try:
            batch = Batch(self.model, replies)
            while replies and self._unpaused.is_set():
                await asyncio.get_running_loop().run_in_executor(self._thread, batch.step, replies)
                for reply in replies:
                    if reply.finish_reason:
                        self._release(reply)
                # Rows that no longer fit stay unfinished, so a later batch takes them up.
                wanted = [reply for reply in replies if reply in self._unfinished]
                replies = wanted[: self._rows_at(batch.width + 1)]
        except Exception as error:
            logger.exception("A batch of %d failed", len(replies))
            for reply in replies:
                self._release(reply, RollmeshError(f"The model failed: {explain(error)}"))

    def _rows_at(self, width: int) -> int:
        # Padding can outlast the row that called for it, and some models break past their context.
        if 0 < self.model.context_length < width:
            return 0
        return max(1, self._max_tokens // width)

    def _release(self, reply: Reply, error: Exception | None = None) -> None:
        finished = self._unfinished.pop(reply, None)
        if finished is None or finished.cancelled():
            return
        if error:
            finished.set_exception(error)
        else:
            reply.policy_version = self.model.version
            finished.set_result(None)
