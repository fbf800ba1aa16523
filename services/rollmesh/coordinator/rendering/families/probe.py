"""Finding out how a family behaves, by rendering conversations made up for the purpose."""

import re

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.families.family import Family
from rollmesh.core.errors import InputError

_TOOL = pb.Tool(name="forecast", description="The weather ahead.")
_QUESTION = pb.Message(role="user", content="What should I pack?")
_CALL = pb.Message(role="assistant", tool_calls=[pb.ToolCall(id="probe0001", name=_TOOL.name)])


def adapt(family: Family) -> None:
    system, user, assistant = "system", "user", "assistant"
    family.takes_several_systems = _writes(family, system, system, user)
    family.takes_late_system = _writes(family, user, assistant, system, user)


def lists_tools(family: Family) -> bool:
    return _TOOL.name in family.vocabulary.decode(family.render([_QUESTION], [_TOOL]).ids)


def tags_calls(family: Family) -> bool:
    """Whether it writes a call in `<tool_call>`, as the families that parsing.py reads do."""
    rendered = family.render([_QUESTION, _CALL], [], prompt=False)
    return "<tool_call>" in family.vocabulary.decode(rendered.ids[rendered.start(1) :])


def _writes(family: Family, *roles: str) -> bool:
    """Whether messages with these roles all come out, in order."""
    messages = [pb.Message(role=role, content=f"Line {i}.") for i, role in enumerate(roles)]
    try:
        text = family.vocabulary.decode(family.render(messages, [_TOOL]).ids)
    except InputError:
        return False
    return re.findall(r"Line \d\.", text) == [message.content for message in messages]
