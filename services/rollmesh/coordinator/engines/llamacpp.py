"""The engine for llama.cpp's /completion.

The server leaves out the logprob of a token that ends inside a UTF-8 character, or that completes
a stop word. Each of those is read afterwards, from the distribution that follows the same prefix.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.fields import Field
from rollmesh.coordinator.engines.base import BadReply, Reply, Request
from rollmesh.coordinator.engines.http import count_in, reading
from rollmesh.coordinator.engines.tokens import TokenEngine, prompt_json, root_of
from rollmesh.coordinator.replies import check_ids
from rollmesh.core.errors import InputError

_ALWAYS = {
    # The server's own parser answers 500 to sampled bytes that are not UTF-8. This reads nothing.
    "chat_parser": '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}',
    "post_sampling_probs": False,
    "backend_sampling": False,
    "n_cache_reuse": 0,  # it would move cached text to other positions, which is not exact
    # What the server's flags could otherwise turn on.
    "grammar": "",
    "logit_bias": [],
    "ignore_eos": False,
    "mirostat": 0,
    "dynatemp_range": 0,
}
# In the order of the other engines. The server's own applies the temperature last.
_SAMPLERS = ("penalties", "temperature", "top_k", "top_p", "min_p")
# The last is larger than any vocabulary, and takes seconds.
_CANDIDATES = (32, 2048, 1 << 21)


class LlamaCppEngine(TokenEngine):
    def __init__(self, model: pb.Model) -> None:
        super().__init__(model)
        if model.routed_experts:
            raise InputError("llama.cpp gives no routed experts. Unset model.routed_experts.")
        self._words: dict[int, str] = {}

    async def models(self, endpoint: str) -> Mapping[str, int]:
        names = await super().models(endpoint) or [self._model.name]
        props = await self._optional("GET", f"{root_of(endpoint)}/props") or {}
        with reading(props):
            per_slot = count_in(props.get("default_generation_settings", {}), "n_ctx")
        return dict.fromkeys(names, per_slot)

    async def generate(self, endpoint: str, request: Request) -> Reply:
        length = request.prompt.length + len(request.sampled)
        words = [await self._word(endpoint, id) for id in request.stop_ids]
        fields = _sampling(request, length) | {
            "prompt": prompt_json(request),
            "cache_prompt": _may_use_cache(request),
            "return_tokens": True,
            "n_probs": 1,
            # There are no stop ids, and a control token has no text unless it is preserved.
            "stop": words,
            "preserved_tokens": words,
        }
        body = await self._post(endpoint, "completion", request.session, _ALWAYS | fields)
        with reading(body):
            ids = list(body["tokens"])
            check_ids(ids)  # before any is sent back
            if body["truncated"] and body["tokens_cached"] < length + len(ids) - 1:
                raise BadReply("The server dropped part of the context. Use --no-context-shift.")
            usage = pb.Usage(prompt_tokens=body["tokens_evaluated"])
            reply = Reply(_finish_reason(body, request), usage, ids=ids)
            known = place(ids, body.get("completion_probabilities") or ())
        for at in range(len(ids)):
            if at not in known:
                known[at] = await self._logprob(endpoint, request, ids[:at], ids[at])
            reply.logprobs.append(known[at])
        reply.logprob_kind = pb.LOGPROB_KIND_RAW
        return reply

    def _tokenize_fields(self, text: str) -> dict[str, Any]:
        return {"content": text, "add_special": False, "parse_special": True}

    async def _word(self, endpoint: str, id: int) -> str:
        if id not in self._words:
            body = await self._post(endpoint, "detokenize", None, {"tokens": [id]})
            with reading(body):
                self._words[id] = Field(body)["content"].required().text()
        return self._words[id]

    async def _logprob(self, endpoint: str, request: Request, before: list[int], id: int) -> float:
        """Forcing a whole character gets us an entry, and its candidates ignore the forcing."""
        step = {"prompt": request.sent_ids + before, "n_predict": 1, "cache_prompt": True}
        step |= {"logit_bias": [[".", 1000]], "samplers": ["top_k"], "top_k": 1, "stop": []}
        for count in _CANDIDATES:
            fields = _ALWAYS | step | {"n_probs": count}
            body = await self._post(endpoint, "completion", request.session, fields)
            with reading(body):
                for candidate in body["completion_probabilities"][0]["top_logprobs"]:
                    if candidate["id"] == id:
                        return Field(candidate)["logprob"].number()
        raise BadReply(f"The server has no logprob for the token {id}, which it sampled.")

    async def _post(
        self, endpoint: str, route: str, session: str | None, fields: Mapping[str, Any]
    ) -> Any:
        body = orjson.dumps({"model": self._model.name, **fields})
        return await self._request("POST", f"{root_of(endpoint)}/{route}", body, session)


def place(ids: Sequence[int], entries: Sequence[Any]) -> dict[int, Any]:
    """The logprobs whose positions are certain, given that entries were only left out.

    One byte may end a character here and not there, so a matching id is not enough.
    """
    listed = [entry["id"] for entry in entries]
    earliest = _match(listed, ids, range(len(ids)))
    latest = _match(listed[::-1], ids, range(len(ids))[::-1])[::-1]
    return {
        first: entry["logprob"]
        for entry, first, last in zip(entries, earliest, latest, strict=True)
        # A drafted token has no candidates, and 0 in the place of its logprob.
        if first == last and entry["top_logprobs"]
    }


def _match(listed: Sequence[int], ids: Sequence[int], order: range) -> list[int]:
    positions = iter(order)
    found = [next((at for at in positions if ids[at] == id), -1) for id in listed]
    if -1 in found:
        raise BadReply("The logprobs are for other tokens than the sampled ones.")
    return found


def _may_use_cache(request: Request) -> bool:
    """There is no salt, so once weights have changed, a conversation begins from nothing."""
    return not request.policy_version or bool(request.prompt.rendering.kept or request.sampled)


def _sampling(request: Request, prompt_length: int) -> dict[str, Any]:
    sampling = request.sampling
    return {
        "n_predict": sampling.max_tokens,
        "seed": request.seed,
        "samplers": _SAMPLERS,
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "repeat_penalty": sampling.repetition_penalty,
        "repeat_last_n": prompt_length + sampling.max_tokens,
    }


def _finish_reason(body: Any, request: Request) -> pb.FinishReason:
    if body["stop_type"] == "word" and body["tokens"][-1] not in request.stop_ids:
        return pb.FINISH_REASON_ABORT  # it only spelled a stop token out, so the reply goes on
    stop, length = pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH
    return {"eos": stop, "word": stop, "limit": length}[body["stop_type"]]
