"""A fake of a vLLM whose token route is off, which leaves its completions."""

from collections.abc import Callable
from typing import ClassVar

from rollmesh.testing.apis.base import Invalid, refuse_fields, require
from rollmesh.testing.apis.vllm import Vllm
from rollmesh.testing.script import Answer, Call, Json


class VllmCompletions(Vllm):
    """Unlike the other fakes, it also minds the model's name."""

    route = "/v1/completions"
    card: ClassVar[Json] = {"owned_by": "vllm"}

    def read(self, call: Call) -> None:
        body = call.body
        refuse_fields(body)
        require(body["model"] == "fake", f"The model `{body['model']}` does not exist.", 404)
        self._read_prompt(call, body["prompt"])
        # As in 0.31. Later versions lower max_tokens instead.
        fits = len(call.prompt_ids) + body.get("max_tokens", 16) <= self._context
        require(fits, f"This model's maximum context length is {self._context} tokens.")

    def write(self, call: Call, answer: Answer) -> Json:
        body = call.body
        choice = self._choice(call, answer, body) | {"prompt_token_ids": call.prompt_ids}
        if body.get("logprobs") is not None:
            tokens = [self._spell(id, body) for id in call.sampled_ids]
            choice["logprobs"] = {"tokens": tokens, "token_logprobs": call.logprobs}
        if not body.get("return_token_ids"):
            choice |= {"token_ids": None, "prompt_token_ids": None}
        return {"choices": [choice], "usage": {"prompt_tokens": len(call.prompt_ids)}}

    def other_routes(self) -> dict[str, Callable[[Json], Json]]:
        return super().other_routes() | {f"POST {Vllm.route}": _forbid}

    def _spell(self, id: int, body: Json) -> str:
        return f"token_id:{id}" if body.get("return_tokens_as_token_ids") else self._decode([id])


def _forbid(body: Json) -> Json:
    raise Invalid("Scale-out endpoints are disabled.", 403)
