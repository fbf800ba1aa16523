"""What the graph needs from a renderer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rollmesh import v1 as pb


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int] = ()
    is_content: Sequence[bool] | None = ()
    """None when the renderer cannot tell."""


@dataclass(frozen=True)
class StoredReply:
    """A sampled message in the history, whose tokens the next prompt should extend."""

    index: int
    ids: Sequence[int]
    """Only those that were sampled."""
    note: Any
    """From the Rendering of the prompt that it answered."""


@dataclass(frozen=True)
class Rendering:
    kept: int
    """How many leading messages keep their stored tokens. The last of them is a reply."""
    pieces: Sequence[Tokens]
    """One for each message after those."""
    generation_prompt: Tokens
    note: Any = None


class Renderer(Protocol):
    """An entry point in `rollmesh.renderers` is called with the run's Model, and gives one."""

    @property
    def stop_ids(self) -> Sequence[int]: ...

    @property
    def image_ids(self) -> Sequence[int]:
        """The control tokens that it writes for an image."""

    def check_tools(self) -> None:
        """Raise InputError if a run with tools cannot work."""

    def check_images(self, role: str) -> None:
        """Raise InputError if a message with this role cannot have images.

        `render` writes an image as the template does, for the model server to expand.
        """

    def is_quick(self, messages: Sequence[pb.Message], replies: Sequence[StoredReply]) -> bool:
        """Whether `render` is too short to be worth a thread."""

    def render(
        self,
        messages: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        replies: Sequence[StoredReply],
    ) -> Rendering:
        """Raise InputError for a conversation that the model cannot be given."""

    def parse(self, ids: Sequence[int], tools: Sequence[pb.Tool], note: Any) -> pb.Message:
        """Never raises: whatever the policy samples is a message. Calls get their ids later."""

    def write(
        self, reply: pb.Message, messages: Sequence[pb.Message], tools: Sequence[pb.Tool], note: Any
    ) -> Sequence[int]:
        """The ids that the model would have sampled for this reply to the rendered messages.

        Raise InputError if they would not say all of it.
        """

    def decode(self, ids: Sequence[int]) -> str: ...
