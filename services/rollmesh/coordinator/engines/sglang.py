"""The engine for SGLang's /generate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from rollmesh import v1 as pb
from rollmesh.coordinator.engines import experts
from rollmesh.coordinator.engines.base import ContextOverflow, Refused, Reply, Request
from rollmesh.coordinator.engines.http import count_in, reading
from rollmesh.coordinator.engines.tokens import (
    TokenEngine,
    kept_sets,
    logprobs_for,
    prompt_json,
    root_of,
    version_spans,
)
from rollmesh.core.errors import InputError
from rollmesh.core.sampling import logprob_kind

_FINISH_REASONS = {
    "stop": pb.FINISH_REASON_STOP,
    "length": pb.FINISH_REASON_LENGTH,
    "abort": pb.FINISH_REASON_ABORT,
}
_HELD_BACK_TOKENS = 5  # the least by which the usable length falls short of the listed one
_NO_ROOM_FOR_REPLY = "Requested token count exceeds"


@dataclass(frozen=True)
class _Server:
    lengths: Mapping[str, int]
    """By model, the longest prompt and one token more, so that both of SGLang's limits hold."""
    adapters: frozenset[str]
    largest_kept_set: int
    """0 if it would refuse to give them."""


class SglangEngine(TokenEngine):
    def __init__(self, model: pb.Model) -> None:
        super().__init__(model)
        if model.routed_experts and not model.experts_per_token:
            raise InputError(
                "SGLang sends routed experts without their shape. Set model.experts_per_token "
                "to the model's `num_experts_per_tok`."
            )
        self._servers: dict[str, _Server] = {}
        self._layers = 0

    async def models(self, endpoint: str) -> Mapping[str, int]:
        return (await self._describe(endpoint)).lengths

    async def generate(self, endpoint: str, request: Request) -> Reply:
        fields = self._fields(request, await self._server_at(endpoint))
        try:
            body = await self._post(endpoint, request, fields)
        except ContextOverflow as overflow:
            if _NO_ROOM_FOR_REPLY not in str(overflow):
                raise
            # A router hides the exact length. What room there is, is less than was asked for.
            fields["sampling_params"]["max_new_tokens"] = None
            body = await self._post(endpoint, request, fields)
        with reading(body):
            return self._reply(body, request)

    async def _server_at(self, endpoint: str) -> _Server:
        name, server = self._model.name, self._servers.get(endpoint)
        if server is None or name not in server.lengths:  # an adapter may have been loaded since
            server = await self._describe(endpoint)
        if name not in server.lengths:
            refusal = Refused(
                f"It does not serve {name!r}, and would answer with its base model. "
                f"The server has: {', '.join(server.lengths)}."
            )
            refusal.status = 404
            raise refusal
        return server

    async def _describe(self, endpoint: str) -> _Server:
        cards = await self._cards(endpoint)
        info = await self._optional("GET", f"{root_of(endpoint)}/server_info") or {}
        with reading(info):
            listed = max((count_in(card, "max_model_len") for card in cards), default=0)
            longest_prompt = count_in(info, "max_req_input_len")
            length = longest_prompt + 1 if longest_prompt else max(listed - _HELD_BACK_TOKENS, 0)
            plain = (
                not info.get("speculative_algorithm") and info.get("disaggregation_mode") == "null"
            )
            self._servers[endpoint] = _Server(
                {card["id"]: length for card in cards} or {self._model.name: length},
                frozenset(card["id"] for card in cards if card.get("parent")),
                count_in(info, "sampling_mask_max_tokens") if plain else 0,
            )
        return self._servers[endpoint]

    def _fields(self, request: Request, server: _Server) -> dict[str, Any]:
        sampling = request.sampling
        fields: dict[str, Any] = {
            "input_ids": prompt_json(request),
            "sampling_params": {
                "max_new_tokens": sampling.max_tokens,
                "temperature": sampling.temperature,
                "top_p": sampling.top_p,
                "top_k": sampling.top_k or -1,
                "min_p": sampling.min_p,
                "presence_penalty": sampling.presence_penalty,
                "frequency_penalty": sampling.frequency_penalty,
                "repetition_penalty": sampling.repetition_penalty,
                "sampling_seed": request.seed,
                "stop_token_ids": request.stop_ids,
            },
            "return_logprob": True,
            "logprob_start_len": -1,
            "cache_salt": request.cache_salt or None,
        }
        if self._model.name in server.adapters:  # or the base model would answer
            fields["lora_path"] = self._model.name
        # Ties can make a set larger than top-k, and one that is too large aborts the request.
        if sampling.temperature and 0 < 2 * sampling.top_k <= server.largest_kept_set:
            fields["return_sampling_mask"] = True
        if (first_row := request.experts_from) is not None:
            fields |= {"return_routed_experts": True, "routed_experts_start_len": first_row}
        return fields

    async def _post(self, endpoint: str, request: Request, fields: dict[str, Any]) -> Any:
        url, routing = f"{root_of(endpoint)}/generate", {"X-SMG-Routing-Key": request.session}
        return await self._request("POST", url, orjson.dumps(fields), request.session, routing)

    def _reply(self, body: Any, request: Request) -> Reply:
        meta, ids = body["meta_info"], list(body["output_ids"])
        entries = [(id, logprob) for logprob, id, _ in meta.get("output_token_logprobs") or ()]
        only_span = {"version": meta.get("weight_version") or "", "start": 0, "end": len(ids)}
        reply = Reply(
            _FINISH_REASONS[meta["finish_reason"]["type"]],
            pb.Usage(prompt_tokens=meta.get("prompt_tokens")),
            ids=ids,
            logprobs=logprobs_for(ids, entries),
            kept=kept_sets(meta.get("output_token_sampling_mask")),
            versions=version_spans(meta.get("weight_versions") or [only_span]),
        )
        kind = self._model.logprob_kind or pb.LOGPROB_KIND_TEMPERED
        if kind == pb.LOGPROB_KIND_TRUNCATED and reply.kept:
            reply.logprobs = list(meta["output_token_sampling_logprobs"])
        elif kind == pb.LOGPROB_KIND_TRUNCATED:
            kind = pb.LOGPROB_KIND_TEMPERED  # it gives those only with kept sets
        reply.logprob_kind = logprob_kind(kind, request.sampling)
        if request.experts_from is not None and ids and (flat := meta.get("routed_experts")):
            total = request.prompt.length + len(request.sampled) + len(ids)
            rows, choices = total - 1 - request.experts_from, self._model.experts_per_token
            reply.experts.append(experts.from_flat(flat, rows, self._layers, choices))
            self._layers = reply.experts[0].shape[1]
        return reply
