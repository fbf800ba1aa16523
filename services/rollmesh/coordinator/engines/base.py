"""What the coordinator needs from a client for one kind of model server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import ClassVar, Protocol

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Json, Relay
from rollmesh.coordinator.graph import Prompt


class EngineError(Exception):
    status = 0
    """Of the HTTP response, if there was one."""


class Unreachable(EngineError):
    """Nothing answers at the endpoint."""


class Transient(EngineError):
    """Worth another try."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Refused(EngineError):
    """The same request would be refused again."""


class BadReply(EngineError):
    """The reply arrived whole, but training on it would be wrong."""


class ContextOverflow(EngineError):
    pass


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    sampling: pb.Sampling
    seed: int
    session: str
    """The same for a whole attempt, so that a router can keep it on one prefix cache."""
    cache_salt: str = ""
    """Keeps a server from reusing a prefix that older weights computed."""
    policy_version: int = 0
    stop_ids: Sequence[int] = ()
    sampled: Sequence[int] = ()
    """What an aborted request had sampled so far. It follows the prompt."""
    relay: Relay | None = None
    """Set when the agent speaks the engine's own dialect."""
    experts_from: int | None = None
    """Asks for the routed experts of every position from this one on."""

    @property
    def tail_ids(self) -> list[int]:
        """The ids after those of the prompt's nodes."""
        return [*self.prompt.rendering.generation_prompt.ids, *self.sampled]

    @property
    def sent_ids(self) -> list[int]:
        """All that the server is to be sent, with each image as the template writes it."""
        return [*chain.from_iterable(v.sent_ids for v in self.prompt.path), *self.tail_ids]


@dataclass(frozen=True)
class Expansion:
    """A prompt with images, as the model read it."""

    ids: Sequence[int]
    placeholders: Sequence[pb.Placeholder]


@dataclass
class Reply:
    finish_reason: pb.FinishReason
    usage: pb.Usage = field(default_factory=pb.Usage)
    message: pb.Message | None = None
    """From a message engine, in place of all that follows."""
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    logprob_kind: pb.LogprobKind = pb.LOGPROB_KIND_UNSPECIFIED
    kept: pb.KeptSets | None = None
    versions: list[pb.VersionSpan] = field(default_factory=list)
    """The server's own labels, if it gives any."""
    policy_version: int | None = None
    """From a server that knows it."""
    expansion: Expansion | None = None
    """Required when the prompt has images."""
    experts: list[pb.Tensor] = field(default_factory=list)
    """Blocks of rows, for each position from `experts_from` to the last but one."""
    body: Json | None = None
    """The answer to a relay, as the server wrote it."""


class Engine(Protocol):
    """An entry point in `rollmesh.engines` is called with the run's Model, and gives one."""

    has_tokens: ClassVar[bool]
    takes_images: ClassVar[bool]
    dialect: ClassVar[str]
    """The one whose requests it can relay, if any."""

    def check_endpoint(self, endpoint: str) -> None:
        """Raise InputError if it is not the right kind of address."""

    async def models(self, endpoint: str) -> Mapping[str, int]:
        """What the server says that it serves, with each context length (0 if unknown)."""

    async def generate(self, endpoint: str, request: Request) -> Reply:
        """One try. Raises an EngineError."""

    async def close(self) -> None: ...
