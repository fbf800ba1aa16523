"""The ids that a model would have sampled, had a recorded reply been its own."""

from collections.abc import Sequence

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.families.family import Family
from rollmesh.coordinator.rendering.turns import says
from rollmesh.coordinator.rendering.writing import check_arguments, opens_reasoning
from rollmesh.core.errors import InputError

STAND_IN_USER = pb.Message(role="user", content="Hello.")
_STAND_IN_CALL = pb.Message(role="assistant", tool_calls=[pb.ToolCall(id="call", name="tool")])
_STAND_IN_RESULT = pb.Message(role="tool", tool_call_id="call", content="Done.")


def write_reply(
    family: Family, reply: pb.Message, tools: Sequence[pb.Tool], *, after_tool: bool
) -> list[int]:
    """A stand-in for the history keeps the cost flat."""
    check_arguments(reply)
    vocabulary = family.vocabulary
    history = [STAND_IN_USER, *[_STAND_IN_CALL, _STAND_IN_RESULT] * after_tool]
    prompt = vocabulary.decode_armed(family.render(history, tools).ids)
    whole = family.render([*history, reply], tools, prompt=False)
    sampled = whole.sampled_range(len(history))
    text = vocabulary.decode_armed(whole.ids[: sampled.stop])
    if text.startswith(prompt):
        turn = text[len(prompt) :]
    else:  # the family opens a reply in one way for the model, and in another as history
        turn = vocabulary.decode_armed(whole.ids[sampled.start : sampled.stop])
    if opens_reasoning(vocabulary.disarm(prompt)):
        turn = _with_reasoning(turn, reply.reasoning, vocabulary.arm("</think>"))
    written = vocabulary.disarm(turn)
    if not says(written, reply) or not all(call.name in written for call in reply.tool_calls):
        raise _no_place(family, reply)
    ids = vocabulary.encode_after(prompt, turn)
    return ids if ids and ids[-1] in family.stop_ids else [*ids, _next_opener(family, reply, tools)]


def _with_reasoning(turn: str, reasoning: str, end: str) -> str:
    """Some families drop it even from the latest reply."""
    if end not in turn:
        return f"{reasoning}\n{end}\n\n{turn}" if reasoning else end + turn
    return reasoning + turn if turn.startswith(end) else turn


def _next_opener(family: Family, reply: pb.Message, tools: Sequence[pb.Tool]) -> int:
    """Some models end their turn only by opening the next one."""
    results = [pb.Message(role="tool", tool_call_id=call.id) for call in reply.tool_calls]
    rendered = family.render([STAND_IN_USER, reply, *(results or [STAND_IN_USER])], tools)
    return next(id for id in rendered.ids[rendered.start(1) :] if id in family.stop_ids)


def _no_place(family: Family, reply: pb.Message) -> InputError:
    if reply.reasoning:
        return InputError(
            f"The {family.name} renderer leaves out the reply's reasoning, or some of its text. "
            "Turn thinking on in model.template_args, or go without the reasoning: "
            "--set taskset.reasoning=false"
        )
    return InputError(f"The {family.name} renderer leaves out part of the reply.")
