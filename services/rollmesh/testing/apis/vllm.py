"""A fake of vLLM's token route, and of prime-rl's variant."""

import base64
import io
import zlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rollmesh.testing.apis.base import image_at, refuse_fields, require
from rollmesh.testing.apis.tokens import TokenApi
from rollmesh.testing.script import Answer, Call, Json
from rollmesh.testing.tokenizer import IMAGE


def image_length(image: bytes | str) -> int:
    """How many tokens the fake puts in the place of an image, given its bytes or its URL."""
    return 3 + zlib.crc32(image.encode() if isinstance(image, str) else image) % 14


class Vllm(TokenApi):
    route = "/inference/v1/generate"

    def read(self, call: Call) -> None:
        refuse_fields(call.body)
        call.images = [image_at(part["url"]) for part in call.body.get("content_parts", ())]
        self._read_prompt(call, self._expand(call)[0])
        overflow = "The decoder prompt is longer than the maximum model length."
        require(len(call.prompt_ids) < self._context, overflow)
        start = call.body["sampling_params"].get("routed_experts_prompt_start", 0)
        require(0 <= start <= len(call.prompt_ids), "routed_experts_prompt_start is out of range.")

    def write(self, call: Call, answer: Answer) -> Json:
        choice = self._choice(call, answer, call.body["sampling_params"])
        entries = zip(call.sampled_ids, call.logprobs, strict=True)
        choice["logprobs"] = {"content": [{"token_id": id, "logprob": p} for id, p in entries]}
        response: Json = {"choices": [choice], "usage": {"prompt_tokens": len(call.prompt_ids)}}
        if call.body.get("return_token_ids"):
            ids, ranges = self._expand(call)
            response |= {"prompt_token_ids": ids, "mm_placeholders": {"image": ranges}}
        return response

    def other_routes(self) -> dict[str, Callable[[Json], Json]]:
        return {"POST /tokenize": lambda body: {"tokens": self._encode(body["prompt"])}}

    def _expand(self, call: Call) -> tuple[list[int], list[Json]]:
        sent, mark = call.body["token_ids"], self._tokenizer.token_to_id(IMAGE)
        if not call.images:
            return sent, []
        require(sent.count(mark) == len(call.images), "Expected one placeholder for each image.")
        ids: list[int] = []
        ranges, lengths = [], map(image_length, call.images)
        for id in sent:
            if id == mark:
                ranges.append({"offset": len(ids), "length": next(lengths)})
            ids += [id] * (ranges[-1]["length"] if id == mark else 1)
        return ids, ranges

    def _choice(self, call: Call, answer: Answer, sampling: Json) -> Json:
        finish_reason = self._sample(call, answer, sampling.get("max_tokens", 16))
        choice: Json = {"token_ids": call.sampled_ids, "finish_reason": finish_reason}
        if self._experts:
            start = sampling.get("routed_experts_prompt_start", 0)
            rows = np.array(self._rows(call, start), np.uint8).reshape(-1, *self._experts)
            choice["routed_experts"] = self._encode_experts(rows, start)
        return choice

    def _encode_experts(self, rows: NDArray[np.uint8], start: int) -> Json | str:
        np.save(file := io.BytesIO(), rows)
        return base64.b64encode(file.getvalue()).decode()


class PrimeRl(Vllm):
    def _encode_experts(self, rows: NDArray[np.uint8], start: int) -> Json | str:
        data = base64.b64encode(rows.tobytes()).decode()
        return {"data": data, "shape": rows.shape, "start": start, "dtype": "uint8"}
