"""What an OpenReward server sends, and the messages that it stands for."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.messages import Part, image_from_base64, message_from_parts


class Text(pydantic.BaseModel):
    type: Literal["text"]
    text: str


class Image(pydantic.BaseModel):
    type: Literal["image"]
    data: str
    media_type: str = pydantic.Field(alias="mimeType")


class Reasoning(pydantic.BaseModel):
    type: Literal["reasoning"]
    text: str


class Call(pydantic.BaseModel):
    type: Literal["tool_call"]
    id: str
    name: str
    input: dict[str, Any]


class Result(pydantic.BaseModel):
    type: Literal["tool_result"]
    tool_call_id: str
    blocks: list[Text | Image]


Block = Annotated[Text | Image | Reasoning | Call | Result, pydantic.Field(discriminator="type")]


class Turn(pydantic.BaseModel):
    role: Literal["system", "user", "assistant"]
    blocks: list[Block]

    def messages(self) -> Iterator[pb.Message]:
        """Results come in a user's turn there, and are messages of their own here."""
        results = [block for block in self.blocks if isinstance(block, Result)]
        for result in results:
            message = message_of("tool", result.blocks)
            message.tool_call_id = result.tool_call_id
            yield message
        if len(results) < len(self.blocks):
            yield message_of(self.role, self.blocks)


class Tool(pydantic.BaseModel):
    name: str
    description: str | None = None
    input_schema: dict[str, Any] | None = None


class TerminalTool(pydantic.BaseModel):
    name: str
    arg: str | None = None


class Tools(pydantic.BaseModel):
    tools: list[Tool]
    terminal_tool: TerminalTool | None = None


class Output(pydantic.BaseModel):
    blocks: list[Text | Image]
    reward: pydantic.FiniteFloat | None = None
    finished: bool = False


class Outcome(pydantic.BaseModel):
    ok: bool
    output: Output | None = None
    error: str = ""
    reason: str | None = None


def message_of(role: str, blocks: Sequence[Block]) -> pb.Message:
    parts: list[Part] = []
    for block in blocks:
        if isinstance(block, Text):
            parts += ["\n", block.text] if parts and isinstance(parts[-1], str) else [block.text]
        elif isinstance(block, Image):
            parts.append(image_from_base64(block.media_type, block.data))
    message = message_from_parts(role, parts)
    message.reasoning = "\n".join(block.text for block in blocks if isinstance(block, Reasoning))
    for call in (block for block in blocks if isinstance(block, Call)):
        arguments = json.dumps(call.input, ensure_ascii=False)
        message.tool_calls.add(id=call.id, name=call.name, arguments=arguments)
    return message
