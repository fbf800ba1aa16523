"""A run's way to its model: pauses, failover, retries, and replies in one piece."""

import asyncio
import random
import time
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from rollmesh import v1 as pb
from rollmesh.coordinator import replies
from rollmesh.coordinator.endpoints import Endpoints, Session
from rollmesh.coordinator.engines.base import (
    BadReply,
    ContextOverflow,
    Refused,
    Reply,
    Request,
    Transient,
    Unreachable,
)
from rollmesh.coordinator.ledger import Ledger
from rollmesh.coordinator.loading import Loaded
from rollmesh.core.errors import Failed

T = TypeVar("T")

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0
OUTAGE_POLL_SECONDS = 1.0
OUTAGE_MEMORY_SECONDS = 60.0  # longer than a try at connecting can take
MAX_LABEL_CHARS = 64
ENDPOINTS_OWN_REFUSALS = (401, 403, 404)  # which another endpoint need not give


@dataclass
class Answer:
    reply: Reply
    retries: int = 0


class Model:
    """`named` finds its place in the run's configuration, where its endpoints may change.

    One that is frozen has no versions, and no pause holds it: those are for the trainer's weights.
    """

    def __init__(
        self,
        ledger: Ledger,
        loaded: Loaded,
        named: Callable[[pb.RunConfig], pb.Model],
        own_policy: str | None = None,
        *,
        is_frozen: bool = False,
    ) -> None:
        self.settings, self.engine, self.renderer = loaded.settings, loaded.engine, loaded.renderer
        self._ledger, self._named = ledger, named
        self._own_policy, self.is_frozen = own_policy, is_frozen
        self._balancer = Endpoints()
        self._context = 0
        self._context_from: list[str] = []
        self._asking = asyncio.Lock()
        self._down_since: float | None = None
        self._seen_down = 0.0

    async def context_length(self, limits: pb.Limits) -> int:
        """0 if the server does not say. It is asked again when the endpoints change."""
        async with self._asking:
            if self._context_from != (endpoints := list(self._endpoints)):
                models, _ = await self._persist(self.engine.models, Session(), limits)
                name = self.settings.name
                # An adapter may be listed without one.
                self._context = models.get(name) or min(filter(None, models.values()), default=0)
                self._context_from = endpoints
        return self._context

    async def complete(self, request: Request, limits: pb.Limits, session: Session) -> Answer:
        """One whole reply, however often the server aborts it. May raise ContextOverflow."""
        try:
            answer = await self._generate(request, limits, session)
            while answer.reply.finish_reason == pb.FINISH_REASON_ABORT:
                await self._go_on(answer, request, limits, session)
        except BadReply as error:
            raise Failed(pb.FAILURE_KIND_MODEL, str(error)) from None
        return answer

    async def _go_on(
        self, answer: Answer, request: Request, limits: pb.Limits, session: Session
    ) -> None:
        """Adds to an aborted reply, or ends it if nothing can follow."""
        reply = answer.reply
        # The server would take one that the model sampled for the place of an image.
        marks = self.renderer.image_ids if self.renderer and request.prompt.images else ()
        if reply.ids and reply.ids[-1] in request.stop_ids:
            reply.finish_reason = pb.FINISH_REASON_STOP
            return
        reply.finish_reason = pb.FINISH_REASON_LENGTH
        if len(reply.ids) < request.sampling.max_tokens and set(marks).isdisjoint(reply.ids):
            with suppress(ContextOverflow):
                rest = await self._generate(replies.continuing(request, reply), limits, session)
                replies.extend(reply, rest.reply)
                answer.retries += rest.retries

    @property
    def _is_paused(self) -> bool:
        return self._ledger.run.paused and not self.is_frozen

    @property
    def _version(self) -> int:
        return 0 if self.is_frozen else self._ledger.run.policy_version

    @property
    def _pauses(self) -> int:
        return 0 if self.is_frozen else self._ledger.pauses

    @property
    def _endpoints(self) -> Sequence[str]:
        config = self._ledger.run.config
        return self._named(config).endpoints or config.model.endpoints or [self._own_policy or ""]

    async def _generate(self, request: Request, limits: pb.Limits, session: Session) -> Answer:
        async def once(endpoint: str) -> Reply:
            session.versions.append(version := self._version)
            salt = self._cache_salt(min(session.versions))
            salted = replace(request, cache_salt=salt, policy_version=version)
            try:
                reply = await self.engine.generate(endpoint, salted)
            finally:
                session.versions.remove(version)
            if self.engine.has_tokens:
                replies.accept(reply, request)
            elif not reply.versions:
                reply.versions = [pb.VersionSpan(end=reply.usage.completion_tokens)]
            self._set_versions(reply, version)
            session.versions.append(min(span.policy_version for span in reply.versions))
            return reply

        return Answer(*await self._persist(once, session, limits))

    def _cache_salt(self, first_version: int) -> str:
        """Another run's weights may have had the same number."""
        return f"{zlib.crc32(self._ledger.run.id.encode()):08x}-policy-{first_version}"

    def _set_versions(self, reply: Reply, when_sent: int) -> None:
        for span in reply.versions:
            span.policy_version = (
                when_sent if reply.policy_version is None else reply.policy_version
            )
            span.server_label = span.server_label[:MAX_LABEL_CHARS]
        if reply.versions[-1].server_label != reply.versions[0].server_label:
            reply.versions[-1].policy_version = self._version

    async def _persist(
        self, ask: Callable[[str], Awaitable[T]], session: Session, limits: pb.Limits
    ) -> tuple[T, int]:
        """Asks until it is answered, and says how many tries failed."""
        config, failures, unreachable, refusals = self._ledger.run.config, 0, 0, 0
        while True:
            while self._is_paused:
                await self._ledger.unpaused.wait()
                self._down_since = None
            endpoints, pauses = self._endpoints, self._pauses
            try:
                with self._balancer.use(session, endpoints) as endpoint:
                    async with asyncio.timeout(limits.model_seconds):
                        result = await ask(endpoint)
            except (Unreachable, Transient, TimeoutError) as error:
                # A server may refuse, drop or freeze requests while its weights change.
                is_excused = self._pauses != pauses
                if isinstance(error, TimeoutError) or not is_excused:
                    self._balancer.failed(session, endpoint)
                if is_excused:
                    continue
                unreachable = unreachable + 1 if isinstance(error, Unreachable) else 0
                if not isinstance(error, Unreachable):
                    failures, self._down_since = failures + 1, None
                    await asyncio.sleep(_delay(error, failures, config.retries, limits))
                elif unreachable % len(endpoints) == 0:
                    await self._wait_out(error, limits)
            except Refused as error:
                # One that refuses at once is always the least busy, and would get every episode.
                self._balancer.failed(session, endpoint)
                refusals += 1
                if error.status not in ENDPOINTS_OWN_REFUSALS or refusals >= len(endpoints):
                    raise Failed(pb.FAILURE_KIND_MODEL_REFUSED, str(error)) from None
            except BadReply:
                self._balancer.failed(session, endpoint)
                raise
            else:
                self._balancer.answered(endpoint)
                self._down_since = None
                return result, failures

    async def _wait_out(self, error: Unreachable, limits: pb.Limits) -> None:
        """The limit counts from when the outage began for the run, and not for each call."""
        unobserved, self._seen_down = time.monotonic() - self._seen_down, time.monotonic()
        if self._down_since is None or unobserved > OUTAGE_MEMORY_SECONDS:
            self._down_since = time.monotonic()
            self._ledger.notice(f"Waiting up to {limits.outage_seconds:g} s for the model: {error}")
        if time.monotonic() - self._down_since >= limits.outage_seconds:
            waited = f"{limits.outage_seconds:g} s (limits.outage_seconds)"
            raise Failed(
                pb.FAILURE_KIND_OUTAGE, f"No model endpoint answered for {waited}: {error}"
            )
        await asyncio.sleep(OUTAGE_POLL_SECONDS * random.uniform(0.5, 1))


def _delay(
    error: Transient | TimeoutError, failures: int, retries: pb.Retries, limits: pb.Limits
) -> float:
    """How long to wait before the next try. Raises if there is to be none."""
    if isinstance(error, TimeoutError):
        waited = f"{limits.model_seconds:g} s (limits.model_seconds)"
        raise Failed(pb.FAILURE_KIND_MODEL, f"No reply within {waited}.") from None
    if failures > retries.call or error.retry_after > limits.outage_seconds:
        raise Failed(pb.FAILURE_KIND_MODEL, f"{error} (try {failures})") from None
    longest = min(FIRST_BACKOFF_SECONDS * 2.0 ** (failures - 1), MAX_BACKOFF_SECONDS)
    return max(error.retry_after, longest * random.uniform(0.5, 1))
