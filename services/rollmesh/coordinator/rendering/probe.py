"""Finding out how a template behaves, by rendering conversations made up for the purpose."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.parsing import parse_reply
from rollmesh.coordinator.rendering.template import Template
from rollmesh.coordinator.rendering.turns import Turns, common_length
from rollmesh.coordinator.rendering.vocabulary import Vocabulary
from rollmesh.core.errors import InputError

_ARGUMENTS = {"city": "Ottawa", "days": 3}
_PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
_TOOL = pb.Tool(
    name="forecast",
    description="The weather ahead.",
    parameters_json=json.dumps({"type": "object", "properties": _PROPERTIES}),
)
_SYSTEM = pb.Message(role="system", content="Be brief.")
_QUESTION = pb.Message(role="user", content="What should I pack?")
_ANSWER = pb.Message(role="assistant", content="A coat.")
_THOUGHT = "It may snow."
_CALL = pb.Message(
    role="assistant",
    tool_calls=[pb.ToolCall(id="probe0001", name=_TOOL.name, arguments=json.dumps(_ARGUMENTS))],
)
_RESULT = pb.Message(role="tool", tool_call_id="probe0001", content="Minus nine.")


@dataclass(frozen=True)
class Behaviour:
    keeps_history: bool
    """A longer conversation starts with the text of the shorter one, reasoning included."""
    bridges: bool
    """What follows a reply does not depend on what came before it."""


def adapt(template: Template) -> None:
    """Sets the shape in which the template wants content, roles and reasoning."""
    problem = InputError("The chat template does not write out the user's message.")
    for template.wants_parts in (False, True):
        try:
            if _QUESTION.content in template.text([_QUESTION], [], prompt=True):
                break
        except InputError as error:
            problem = error
    else:
        raise problem
    _adapt_roles(template)
    for template.reasoning_field in ("reasoning_content", "reasoning", "thinking", None):
        for reply, tools in ((_ANSWER, []), (_CALL, [_TOOL])):
            with suppress(InputError):
                if _THOUGHT in template.text([_QUESTION, _thinking(reply)], tools, prompt=False):
                    return


def _adapt_roles(template: Template) -> None:
    system, user, assistant = "system", "user", "assistant"
    template.takes_system = _writes(template, system, user)
    template.takes_late_system = template.takes_system and all(
        _writes(template, *opening, user, assistant, *ending)
        for opening in ([], [system])
        for ending in ([system, user], [user, system])
    )
    pairs = {system: (system, system, user), user: (user, user)}
    template.joined_roles = {role for role in pairs if not _writes(template, *pairs[role])}


def _writes(template: Template, *roles: str) -> bool:
    """Whether messages with these roles all come out, in order, with tools and without."""
    messages = [pb.Message(role=role, content=f"Line {i}.") for i, role in enumerate(roles)]
    try:
        texts = [template.text(messages, [], prompt=True)]
    except InputError:
        return False
    with suppress(InputError):  # it may refuse tools altogether
        texts.append(template.text(messages, [_TOOL], prompt=True))
    in_order = re.compile(".*".join(re.escape(m.content) for m in messages), re.DOTALL)
    return all(map(in_order.search, texts))


def end_of_turn(template: Template, vocabulary: Vocabulary) -> str | None:
    """The control token that follows a reply, which is often not the tokenizer's own EOS."""
    with suppress(InputError):
        text = template.text([_QUESTION, _ANSWER, _QUESTION], [], prompt=True)
        if token := vocabulary.armed_control.match(text.partition(_ANSWER.content)[2].lstrip()):
            return token[0]
    return None


def tool_problem(template: Template, turns: Turns, vocabulary: Vocabulary) -> str | None:
    try:
        prompt = template.text([_QUESTION], [_TOOL], prompt=True)
        if _TOOL.name not in prompt:
            return "ignores tools"
        text = template.text([_QUESTION, _CALL, _RESULT], [_TOOL], prompt=True)
        start = common_length(prompt, text)
        end, _ = turns.closer(text, start, [_QUESTION, _CALL], [_TOOL])
    except InputError as error:
        return f"cannot take tools ({error})"
    if _RESULT.content not in text:
        return "leaves out tools' results"
    # A few characters early, since the prompt and the call may begin alike.
    written = vocabulary.disarm(text[max(start - len("<tool_call>"), 0) : end])
    calls = parse_reply(written, [_TOOL], thinking=False).tool_calls
    if [(c.name, c.arguments) for c in calls] != [(_TOOL.name, json.dumps(_ARGUMENTS))]:
        return "writes tool calls in a form other than <tool_call>, which rollmesh cannot read"
    return None


def image_tokens(template: Template, vocabulary: Vocabulary, role: str) -> set[str]:
    """The control tokens that it writes for an image in such a message. None if it cannot."""
    before, message = {
        "system": ([], _SYSTEM),
        "user": ([], _QUESTION),
        "tool": ([_QUESTION, _CALL], _RESULT),
    }[role]
    after, tools = [_QUESTION] * (role == "system"), [_TOOL] * (role == "tool")
    shown = pb.Message(images=[pb.Image(offset=len(message.content))])
    shown.MergeFrom(message)
    try:
        texts = [template.text([*before, m, *after], tools, prompt=True) for m in (shown, message)]
    except InputError:
        return set()
    with_image, without = (Counter(vocabulary.armed_control.findall(text)) for text in texts)
    return set(with_image - without) if message.content in texts[0] else set()


def behaviour(template: Template, turns: Turns, *, with_tools: bool) -> Behaviour:
    keeps_history = bridges = True
    for messages, tools in _conversations(with_tools):
        replies = [i for i, message in enumerate(messages) if message.role == "assistant"]
        for reply, until in zip(replies, [*replies[1:], len(messages)], strict=True):
            try:
                before = template.text(messages[:reply], tools, prompt=True)
                after = template.text(messages[:until], tools, prompt=True)
            except InputError:
                break
            kept = after.startswith(before) and messages[reply].reasoning in after[len(before) :]
            keeps_history &= kept
            bridges &= _bridge_agrees(
                turns, messages[reply], messages[reply + 1 : until], tools, after
            )
    return Behaviour(keeps_history, bridges)


def _bridge_agrees(
    turns: Turns, reply: pb.Message, new: Sequence[pb.Message], tools: Sequence[pb.Tool], full: str
) -> bool:
    try:
        bridge = turns.bridge(reply, new, tools)
    except InputError:
        return False
    tail = bridge.layout.text[bridge.closer[0] :]
    before_tail = full.removesuffix(tail).rstrip()
    follows_reply = bool(reply.tool_calls) or before_tail.endswith(reply.content)
    return full.endswith(tail) and new[0].content in tail and follows_reply


def _conversations(with_tools: bool) -> Iterator[tuple[list[pb.Message], list[pb.Tool]]]:
    for opening in ([], [_SYSTEM]):
        for answer, call in ((_ANSWER, _CALL), (_thinking(_ANSWER), _thinking(_CALL))):
            yield [*opening, _QUESTION, answer, _QUESTION, answer, _QUESTION], []
            if with_tools:
                loop = [call, _RESULT, call, _RESULT, answer, _QUESTION]
                yield [*opening, _QUESTION, *loop, *loop], [_TOOL]


def _thinking(reply: pb.Message) -> pb.Message:
    thinking = pb.Message(reasoning=_THOUGHT)
    thinking.MergeFrom(reply)
    return thinking
