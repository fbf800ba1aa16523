"""What the fake APIs share."""

import base64
import hashlib
from typing import Protocol

from rollmesh.testing.script import Answer, Call, Json


class Invalid(Exception):
    """A request that the real API refuses."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Api(Protocol):
    """A module of this package, or a TokenApi."""

    def read(self, call: Call) -> None:
        """Fills in the messages, tools and images from the body. Raises Invalid."""

    def write(self, call: Call, answer: Answer) -> Json: ...

    def error(self, status: int, message: str) -> Json: ...


def require(condition: object, message: str, status: int = 400) -> None:
    if not condition:
        raise Invalid(message, status)


def refuse_fields(body: Json, *names: str) -> None:
    require(not body.get("stream"), "The fake model does not stream.")
    for name in names:
        require(name not in body, f"Unknown parameter: {name!r}.")


def image_at(url: str) -> bytes | str:
    return base64.b64decode(url.partition(",")[2]) if url.startswith("data:") else url


def signature(reasoning: str) -> str:
    return hashlib.sha256(reasoning.encode()).hexdigest()


def count_tokens(call: Call, answer: Answer) -> tuple[int, int]:
    """Of the prompt and of the reply: one for each word or tool call."""
    prompt = sum(len(text.split()) for _, text in call.messages)
    return prompt, len(f"{answer.reasoning} {answer.text}".split()) + len(answer.tool_calls)


def openai_error(status: int, message: str) -> Json:
    return {"error": {"message": message, "code": status}}
