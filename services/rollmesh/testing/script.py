"""What a fake model's script is given, and what it answers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Call:
    """One request, as the server saw it."""

    messages: list[tuple[str, str]]
    """Each one's role and text. On a token route they are read back from ChatML."""
    body: Json
    headers: Mapping[str, str]
    tools: list[str] = field(default_factory=list)
    """The names of those on offer."""
    images: list[bytes | str] = field(default_factory=list)
    """Each one's bytes, or else its URL."""
    prompt_ids: list[int] = field(default_factory=list)
    """With its images expanded."""
    sampled_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    answered: bool = False
    dropped: bool = False
    """The caller hung up before the answer."""

    @property
    def prompt(self) -> str:
        """The first user message."""
        return next((text for role, text in self.messages if role == "user"), "")

    @property
    def turn(self) -> int:
        """How many replies came before."""
        return sum(role == "assistant" for role, _ in self.messages)


@dataclass(frozen=True)
class Answer:
    text: str = ""
    tool_calls: Sequence[tuple[str, str]] = ()
    """Each one's name, and its arguments as text."""
    finish_reason: str = "stop"
    """Each route spells "stop" and "length" in its own way, and sends any other as it is."""
    ids: Sequence[int] | None = None
    """Sample exactly these, instead of the text's usual ids and the stop token."""
    status: int = 200
    """With any other, `text` is the error's message."""
    headers: Mapping[str, str] = field(default_factory=dict)
    edit: Callable[[Json], object] | None = None
    """Changes the response's one choice before it is sent, or a response that has no choices."""
    reasoning: str = ""
    provider_blocks: Sequence[Json] = ()
    """Such as a search's results: blocks or items before the text, or on chat its annotations."""


Script = Callable[[Call], Answer | str | Awaitable[Answer | str]]
