"""What becomes of content that the model cannot be given, or that hooks cannot check.

At the start of a conversation it is refused, since the task or the agent does not suit the run.
Later on the policy has asked for it, by opening a file, and a refusal would let it escape its
reward. So the model gets a short note in its place.
"""

from dataclasses import replace

from rollmesh import v1 as pb
from rollmesh.coordinator.desk import Desk
from rollmesh.coordinator.dialects.base import Incoming
from rollmesh.coordinator.tracer import Tracer
from rollmesh.core.errors import InputError
from rollmesh.core.messages import message_from_parts, parts_of

UNSEEN_IMAGE = "[an image, which you cannot see]"


def legible(incoming: Incoming, dialect: str, desk: Desk) -> Incoming:
    messages, tracer = incoming.messages, desk.tracer
    replied = next((i for i, m in enumerate(messages) if m.role == "assistant"), None)
    is_relayed = tracer.dialect == dialect
    unchecked = incoming.escapes_hooks if is_relayed and desk.has_guards else ""
    if replied is None or not tracer.calls:
        if incoming.needs_provider and not is_relayed:
            fix = f"Leave it out, or run with --engine {dialect}."
            raise InputError(f"Only a provider can read {incoming.needs_provider}. {fix}")
        if unchecked:
            raise InputError(f"The task's hooks cannot see into {unchecked}. Leave it out.")
    elif unchecked:  # the messages already have notes in place of it
        pairs = zip(messages, incoming.originals, strict=True)
        originals = [None if m.role in ("user", "tool") else original for m, original in pairs]
        return replace(incoming, originals=originals)
    elif tracer.has_tokens:
        later = (_as_seen(message, tracer) for message in messages[replied:])
        return replace(incoming, messages=[*messages[:replied], *later])
    return incoming


def _as_seen(message: pb.Message, tracer: Tracer) -> pb.Message:
    if not message.images or message.role == "assistant" or tracer.sees_images(message.role):
        return message
    parts = (part if isinstance(part, str) else UNSEEN_IMAGE for part in parts_of(message))
    noted = message_from_parts(message.role, parts)
    noted.tool_call_id = message.tool_call_id
    return noted
