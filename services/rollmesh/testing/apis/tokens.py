"""What the fake token routes share: reading a prompt's ids, and sampling an answer's."""

import json
import re
from collections.abc import Callable, Sequence
from typing import ClassVar

from tokenizers import Tokenizer

from rollmesh.testing.apis.base import openai_error
from rollmesh.testing.script import Answer, Call, Json
from rollmesh.testing.tokenizer import IMAGE

_TURN = re.compile(r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>", re.DOTALL)
_RESULT = re.compile(r"<tool_response>\n(.*)\n</tool_response>", re.DOTALL)
_TOOL = re.compile(r'\{"type": "function", "function": \{"name": "([^"]*)"')


def routed_experts(position: int, id: int, layers: int, top_k: int) -> list[list[int]]:
    """The row that the fake gives for the token `id` at this position."""
    first = 7 * position + 3 * id
    return [[(first + 11 * layer + k) % 251 for k in range(top_k)] for layer in range(layers)]


def logprob_at(position: int, id: int) -> float:
    """Exact in float32."""
    return -((position + id) % 512) / 64


class TokenApi:
    """One kind of server. A subclass adds `read` and `write`, as in `Api`."""

    route: ClassVar[str]
    card: ClassVar[Json] = {}
    """What it adds to the model's entry in /v1/models."""

    def __init__(self, tokenizer: Tokenizer, context: int, experts: tuple[int, int] | None) -> None:
        self._tokenizer, self._context, self._experts = tokenizer, context, experts

    def read(self, call: Call) -> None:
        raise NotImplementedError

    def write(self, call: Call, answer: Answer) -> Json:
        raise NotImplementedError

    def error(self, status: int, message: str) -> Json:
        return openai_error(status, message)

    def forced(self, call: Call) -> Answer | None:
        """The answer to a request that leaves the model no choice."""
        return None

    def other_routes(self) -> dict[str, Callable[[Json], Json]]:
        """Those that need no script, by method and path."""
        return {}

    def _read_prompt(self, call: Call, ids: Sequence[int]) -> None:
        call.prompt_ids = list(ids)
        prompt = self._decode(ids).replace(IMAGE, "")
        for role, text in _TURN.findall(prompt):
            result = _RESULT.fullmatch(text)
            call.messages.append(("tool", result[1]) if result else (role, text))
        call.tools = _TOOL.findall(prompt.partition("<|im_end|>")[0])

    def _sample(self, call: Call, answer: Answer, budget: int) -> str:
        """Fills in the ids and logprobs, and gives the reason for finishing."""
        ids, start = self._ids_of(answer), len(call.prompt_ids)
        call.sampled_ids = ids[: min(budget, self._context - start)]
        call.logprobs = [logprob_at(at, id) for at, id in enumerate(call.sampled_ids, start)]
        return answer.finish_reason if call.sampled_ids == ids else "length"

    def _ids_of(self, answer: Answer) -> list[int]:
        if answer.ids is not None:
            return list(answer.ids)
        calls = (
            f'<tool_call>\n{{"name": {json.dumps(name)}, "arguments": {arguments}}}\n</tool_call>'
            for name, arguments in answer.tool_calls
        )
        thinking = f"<think>\n{answer.reasoning}\n</think>\n\n" if answer.reasoning else ""
        ending = "<|im_end|>" if answer.finish_reason == "stop" else ""
        return self._encode(thinking + answer.text + "".join(calls) + ending)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def _rows(self, call: Call, start: int) -> list[list[list[int]]]:
        """The last token was never fed to the model, so it has none."""
        assert self._experts
        ids = [*call.prompt_ids, *call.sampled_ids]
        return [routed_experts(at, ids[at], *self._experts) for at in range(start, len(ids) - 1)]
