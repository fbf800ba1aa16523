"""Whether a message that an agent sends back is one that we already have."""

import json
from collections.abc import Hashable

from rollmesh import v1 as pb
from rollmesh.core.messages import parse_arguments


def reasoning_fits(echo: pb.Message, reply: pb.Message) -> bool:
    """Agents often leave reasoning out when they send a reply back."""
    return echo.reasoning.strip() in ("", reply.reasoning.strip())


def echo_key(message: pb.Message) -> Hashable:
    """Equal for messages that differ only in ways that agents change when they echo a reply."""
    content = message.content.strip() if message.role == "assistant" else message.content
    calls = tuple((call.id, call.name, _canonical(call.arguments)) for call in message.tool_calls)
    images = tuple((image.offset, image.url, image.data) for image in message.images)
    return message.role, content, calls, message.tool_call_id, images


def _canonical(arguments: str) -> str:
    try:
        parse_arguments(arguments)
        # JavaScript has one kind of number, so an agent written in it sends 30.0 back as 30.
        return json.dumps(json.loads(arguments or "{}", parse_int=float), sort_keys=True)
    except ValueError:
        return arguments
