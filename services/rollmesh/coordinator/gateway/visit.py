"""One outside agent's dealings with the gateway, in one attempt."""

import asyncio
import hashlib
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from rollmesh import v1 as pb
from rollmesh.coordinator.desk import Desk
from rollmesh.coordinator.dialects.base import Dialect, Incoming, Json, Memory, Outgoing, Relay
from rollmesh.coordinator.gateway.legibility import legible
from rollmesh.core.errors import Failed, InputError
from rollmesh.core.messages import has_reply

REMEMBERED_TURNS = 256
_RELAYED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")


@dataclass
class Turn:
    """One model call, which several tries of one request may wait for."""

    fingerprint: bytes
    id: str
    outcome: asyncio.Task[Json | InputError]
    waiters: int = 0
    delivered: bool = False


@dataclass(frozen=True)
class _Stored:
    """For `previous_response_id`."""

    node: int
    has_instructions: bool


class Visit:
    def __init__(
        self,
        desk: Desk,
        start: pb.StartAgent,
        harness: pb.HarnessDescription,
        leave: Callable[[], None],
    ) -> None:
        self.desk, self.start, self.leave = desk, start, leave
        self.is_guest = harness.invites
        """The agent runs elsewhere."""
        self._disabled = {name.lower(): name for name in harness.disabled_tools}
        self.key = f"rm-{secrets.token_hex(24)}"
        self.base_url = ""
        self.arrived = asyncio.Event()
        self.refusal = ""
        """Why a request for a reply was last refused, if one was."""
        self.was_turned_away = False
        """It has not got past that refusal. Some agents then end without an error."""
        self.open_requests = self.open_bytes = 0
        self.memories = defaultdict[str, Memory](dict)
        """By dialect."""
        self._turns: deque[Turn] = deque(maxlen=REMEMBERED_TURNS)
        self._stored: dict[str, _Stored] = {}
        self._is_mid_work = False

    def refuse(self, reason: str, incoming: Incoming | None = None) -> None:
        """Without `incoming`, the request could not be read."""
        matters = not _is_lone(incoming) if incoming else self._is_mid_work
        if matters:
            self.refusal, self.was_turned_away = reason, True
        elif not self.was_turned_away:
            self.refusal = reason

    def turn(
        self, dialect: Dialect, incoming: Incoming, raw: bytes, headers: Mapping[str, str]
    ) -> Turn:
        """A retry gets the turn of its first try. The same request on purpose gets a new one."""
        token = headers.get("idempotency-key", "")
        fingerprint = f"{dialect.NAME} {token!r}".encode() + hashlib.sha256(raw).digest()
        tries = [turn for turn in self._turns if turn.fingerprint == fingerprint]
        if abandoned := [turn for turn in tries if not (turn.waiters or turn.delivered)]:
            return abandoned[0]
        if tries and (token or headers.get("x-stainless-retry-count", "0") != "0"):
            return tries[-1]
        id = secrets.token_hex(12)
        relayed = {name: headers[name] for name in _RELAYED_HEADERS if name in headers}
        outcome = self.desk.spawn(self._answer(dialect, incoming, relayed, id))
        self._turns.append(Turn(fingerprint, id, outcome))
        return self._turns[-1]

    async def count_tokens(self, dialect: Dialect, incoming: Incoming) -> int:
        readable = legible(self._with_history(incoming), dialect.NAME, self.desk)
        return await self.desk.tracer.count_tokens(_request(readable))

    async def _answer(
        self, dialect: Dialect, incoming: Incoming, headers: Mapping[str, str], id: str
    ) -> Json | InputError:
        self._check_disabled(incoming)
        try:
            incoming = legible(self._with_history(incoming), dialect.NAME, self.desk)
            request, relay = _request(incoming), None
            if self.desk.tracer.dialect == dialect.NAME:
                relay = Relay(dialect.NAME, incoming.body, headers, incoming.originals)
            else:  # it was meant for another provider, and this one may refuse it
                request.sampling.ClearField("reasoning_effort")
            answered = await self.desk.answer(request, relay)
        except InputError as error:
            self.refuse(str(error), incoming)
            return error
        reply = answered.reply
        if not _is_lone(incoming):
            self.refusal, self.was_turned_away = "", False
            self._is_mid_work = bool(reply.message.tool_calls)
        outgoing = Outgoing(id, reply.message, reply.finish_reason, reply.usage)
        response = answered.body or dialect.write_response(incoming, outgoing)
        if dialect.NAME == "responses" and incoming.body.get("store") is not False:
            stored = _Stored(reply.node, bool(incoming.body.get("instructions")))
            self._stored[f"resp_{id}"] = self._stored[str(response.get("id"))] = stored
        return response

    def _check_disabled(self, incoming: Incoming) -> None:
        """Agents ignore a name that they do not know."""
        for tool in incoming.tools:
            if named := self._disabled.get(tool.name.lower()):
                offers = f"harness.disabled_tools has {named!r}, but the agent offers {tool.name!r}"
                raise Failed(pb.FAILURE_KIND_HARNESS, f"{offers}. Spell it as the agent does.")

    def _with_history(self, incoming: Incoming) -> Incoming:
        """Responses' way to send only what is new. Instructions are not carried over."""
        if not (previous := incoming.body.get("previous_response_id")):
            return incoming
        if not (stored := self._stored.get(str(previous))):
            raise InputError(f"previous_response_id: no response {previous!r:.80} is stored.")
        earlier = self.desk.history_to(stored.node)[stored.has_instructions :]
        at = int(bool(incoming.body.get("instructions")))
        messages, originals = incoming.messages[:], incoming.originals[:]
        messages[at:at], originals[at:at] = earlier, [None] * len(earlier)
        return replace(incoming, messages=messages, originals=originals)


def _is_lone(incoming: Incoming) -> bool:
    """As a request for a title is, which says nothing of how the agent's work is going."""
    return not incoming.tools and not has_reply(incoming.messages)


def _request(incoming: Incoming) -> pb.ModelRequest:
    tools = pb.ToolList(tools=incoming.tools)
    return pb.ModelRequest(messages=incoming.messages, tools=tools, sampling=incoming.sampling)
