"""A fake of SGLang's /generate."""

import base64
from collections.abc import Callable

import numpy as np

from rollmesh.testing.apis.base import refuse_fields, require
from rollmesh.testing.apis.tokens import TokenApi
from rollmesh.testing.script import Answer, Call, Json

_KEYS = {
    *("max_new_tokens", "min_new_tokens", "stop", "stop_token_ids", "ignore_eos", "sampling_seed"),
    *("temperature", "top_p", "top_k", "min_p", "n", "logit_bias", "skip_special_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
}
_HELD_BACK = 6
_LARGEST_MASK = 4096


class Sglang(TokenApi):
    route = "/generate"

    def read(self, call: Call) -> None:
        body, sampling = call.body, call.body["sampling_params"]
        refuse_fields(body)
        for key in sampling:
            require(key in _KEYS, f"unknown field `{key}`")
        top_k = sampling.get("top_k", -1)
        require(top_k == -1 or top_k >= 1, "top_k must be -1 (disable) or at least 1.")
        if body.get("return_sampling_mask"):
            require(1 <= top_k <= _LARGEST_MASK, "return_sampling_mask requires a finite top_k.")
        self._read_prompt(call, body["input_ids"])
        length, context = len(call.prompt_ids), self._context
        require(
            length <= context - _HELD_BACK,
            f"Input length ({length} tokens) exceeds the maximum allowed length. "
            f"This model's maximum context length is {context - _HELD_BACK} tokens on this server.",
        )
        require(
            length + (sampling.get("max_new_tokens", 128) or 0) <= context,
            "Requested token count exceeds the model's maximum context length.",
        )

    def write(self, call: Call, answer: Answer) -> Json:
        body, budget = call.body, call.body["sampling_params"].get("max_new_tokens", 128)
        finish_reason = self._sample(call, answer, self._context if budget is None else budget)
        meta: Json = {
            "finish_reason": {"type": finish_reason},
            "prompt_tokens": len(call.prompt_ids),
            "weight_version": "default",
        }
        if body.get("return_logprob"):
            entries = zip(call.logprobs, call.sampled_ids, strict=True)
            meta["output_token_logprobs"] = [[logprob, id, None] for logprob, id in entries]
        if body.get("return_sampling_mask"):  # as if nothing but the sampled token was kept
            meta["output_token_sampling_mask"] = [[id] for id in call.sampled_ids]
            meta["output_token_sampling_logprobs"] = [0.0] * len(call.sampled_ids)
        if body.get("return_routed_experts") and self._experts:
            rows = np.array(self._rows(call, body.get("routed_experts_start_len", 0)), "<i4")
            meta["routed_experts"] = base64.b64encode(rows.tobytes()).decode()
        return {"output_ids": call.sampled_ids, "meta_info": meta}

    def other_routes(self) -> dict[str, Callable[[Json], Json]]:
        info = {
            "max_req_input_len": self._context - _HELD_BACK,
            "sampling_mask_max_tokens": _LARGEST_MASK,
            "speculative_algorithm": None,
            "disaggregation_mode": "null",
        }
        return {
            "GET /server_info": lambda body: info,
            "POST /tokenize": lambda body: {"tokens": self._encode(body["prompt"])},
        }
