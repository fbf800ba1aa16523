"""The text that a model would have sampled, had a recorded reply been its own."""

from collections.abc import Sequence

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.template import Template
from rollmesh.coordinator.rendering.turns import Turns, common_length, says
from rollmesh.coordinator.rendering.vocabulary import Vocabulary
from rollmesh.core.errors import InputError
from rollmesh.core.messages import parse_arguments

_QUESTION = pb.Message(role="user", content="Hello.")
_ANSWER = pb.Message(role="assistant", content="Stand-in reply.")


class Writer:
    def __init__(self, template: Template, turns: Turns, vocabulary: Vocabulary) -> None:
        self._template, self._turns, self._vocabulary = template, turns, vocabulary

    def ids(
        self,
        messages: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        generation_prompt: str,
        reply: pb.Message,
    ) -> list[int]:
        check_arguments(reply)
        # A stand-in for the history keeps the cost flat, if it opens the turn in the same way.
        for history in ([_QUESTION], messages):
            prompt = self._template.text(history, tools, prompt=True)
            if prompt.endswith(generation_prompt):
                break
        text = self._template.text([*history, reply], tools, prompt=False)
        turn = self._turn(text[len(prompt) :], reply, tools) if text.startswith(prompt) else None
        if turn is None:
            turn = self._turn(self._fitted(history, tools, prompt, reply), reply, tools)
        if turn is None:
            raise _no_place(reply)
        return self._vocabulary.encode_after(prompt, turn)

    def _fitted(
        self,
        history: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        prompt: str,
        reply: pb.Message,
    ) -> str:
        """For templates that open a reply in one way for the model, and in another as history."""
        answer = pb.Message(role=reply.role, content=reply.content, tool_calls=reply.tool_calls)
        text = self._template.text([*history, answer], tools, prompt=False)
        model = self._template.text([*history, _ANSWER], tools, prompt=False)
        body = text[common_length(model.rpartition(_ANSWER.content)[0], text) :]
        if not opens_reasoning(self._vocabulary.disarm(prompt)):
            return body
        end = self._vocabulary.arm("</think>")
        scaffold = text[: len(text) - len(body)]
        gap = scaffold.rpartition(end)[2] if scaffold.rstrip().endswith(end) else "\n\n"
        return f"{reply.reasoning}\n{end}{gap}{body}" if reply.reasoning else f"{end}{gap}{body}"

    def _turn(self, text: str, reply: pb.Message, tools: Sequence[pb.Tool]) -> str | None:
        """Through the token that ends the reply. None if any of the reply is missing."""
        for stop in self._turns.stop.finditer(text):
            if self._has_all(text[: stop.start()], reply):
                return text[: stop.end()]
        if not self._has_all(text, reply):
            return None
        return text.rstrip() + self._next_turn_opener(reply, tools)

    def _next_turn_opener(self, reply: pb.Message, tools: Sequence[pb.Tool]) -> str:
        """Some models end their turn only by opening the next one."""
        results = [pb.Message(role="tool", tool_call_id=call.id) for call in reply.tool_calls]
        prompt = self._template.text([_QUESTION], tools, prompt=True)
        following = results or [_QUESTION]
        text = self._template.text([_QUESTION, reply, *following], tools, prompt=True)
        if stop := self._turns.stop.search(text, common_length(prompt, text)):
            return stop[0]
        raise InputError(
            "The chat template ends this reply with no stop token, so a model would not learn to "
            "stop. List the token in the tokenizer's generation_config.json, as an eos_token_id."
        )

    def _has_all(self, armed: str, reply: pb.Message) -> bool:
        text = self._vocabulary.disarm(armed)
        return says(text, reply) and all(call.name in text for call in reply.tool_calls)


def opens_reasoning(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def check_arguments(reply: pb.Message) -> None:
    """A template would write a stand-in for bad ones, and the model would learn that."""
    for call in reply.tool_calls:
        try:
            parse_arguments(call.arguments)
        except ValueError as error:
            raise InputError(f"The call of {call.name!r:.80} cannot be written: {error}") from None


def _no_place(reply: pb.Message) -> InputError:
    if reply.reasoning:
        return InputError(
            "The chat template leaves out the reply's reasoning, or some of its text. Turn "
            "thinking on in model.template_args, give another template with --chat-template, or "
            "go without the reasoning: --set taskset.reasoning=false"
        )
    return InputError(
        "The chat template leaves out part of the reply. Give another with --chat-template."
    )
