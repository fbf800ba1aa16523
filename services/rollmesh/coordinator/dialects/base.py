"""What the gateway needs from a dialect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from rollmesh import v1 as pb

Json = dict[str, Any]


class Remembered(NamedTuple):
    written: bytes
    result: object
    entries: int


Memory = dict[str, Remembered]
"""What was read at each path of an agent's last request, since the next will repeat most of it."""


@dataclass(frozen=True)
class Incoming:
    """An agent's request."""

    body: Json
    messages: list[pb.Message]
    originals: list[Any]
    """Each of the messages as the agent wrote it."""
    tools: list[pb.Tool]
    sampling: pb.Sampling
    stream: bool
    needs_provider: str = ""
    """Names the first content, such as a PDF, that only a relay can bring to the model."""
    escapes_hooks: str = ""
    """The same, leaving out the provider's own blocks, which hooks saw in its reply."""


@dataclass(frozen=True)
class Relay:
    """An agent's request, for an engine of the same dialect to pass on."""

    dialect: str
    body: Json
    headers: Mapping[str, str]
    originals: Sequence[Any]
    """One for each message of the prompt: None where a hook rewrote or added it."""


@dataclass(frozen=True)
class Outgoing:
    """The reply that an agent gets."""

    id: str
    """Letters and digits, different for each reply."""
    message: pb.Message
    finish_reason: pb.FinishReason
    usage: pb.Usage


class Stream(Protocol):
    """The server-sent events of one reply."""

    def keep_alive(self) -> bytes:
        """Any number of times, while the reply is awaited."""

    def finish(self, response: Json) -> bytes:
        """All the rest, from a whole response: one of ours, or a provider's."""

    def fail(self, status: int, message: str) -> bytes: ...


class Dialect(Protocol):
    """A module of this package."""

    NAME: str

    def read_request(self, body: Json, memory: Memory | None = None) -> Incoming:
        """Raises InputError, and nothing else, whatever the body holds."""

    def write_response(self, incoming: Incoming, reply: Outgoing) -> Json: ...

    def open_stream(self, incoming: Incoming, id: str) -> Stream: ...

    def error(self, status: int, message: str) -> Json: ...
