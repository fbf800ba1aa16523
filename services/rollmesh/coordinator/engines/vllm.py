"""The engine for vLLM: its token route, or where that is off, its completions."""

from typing import Any, ClassVar

import orjson

from rollmesh import v1 as pb
from rollmesh.coordinator.engines import experts
from rollmesh.coordinator.engines.base import BadReply, Expansion, Refused, Reply, Request
from rollmesh.coordinator.engines.http import reading
from rollmesh.coordinator.engines.tokens import (
    TokenEngine,
    kept_sets,
    logprobs_for,
    prompt_json,
    root_of,
    version_spans,
)
from rollmesh.core.messages import image_url
from rollmesh.core.sampling import logprob_kind

_FINISH_REASONS = {
    "stop": pb.FINISH_REASON_STOP,
    "length": pb.FINISH_REASON_LENGTH,
    "repetition": pb.FINISH_REASON_LENGTH,
    "abort": pb.FINISH_REASON_ABORT,
}
_NOT_A_NUMBER = -9999.0


class VllmEngine(TokenEngine):
    takes_images: ClassVar[bool] = True

    def __init__(self, model: pb.Model) -> None:
        super().__init__(model)
        self._without_token_route: set[str] = set()

    async def generate(self, endpoint: str, request: Request) -> Reply:
        if endpoint in self._without_token_route and not request.prompt.images:
            return await self._by_completions(endpoint, request)
        try:
            return await self._by_token_route(endpoint, request)
        except Refused as refusal:
            if refusal.status not in (403, 404):
                raise
            first = str(refusal)
        if request.prompt.images:
            fix = "Images need vLLM's token route: start it with --enable-scale-out."
            raise Refused(f"{first} {fix}")
        try:
            reply = await self._by_completions(endpoint, request)
        except Refused as refusal:
            refusal.args = (f"{refusal} Before that: {first}",)
            raise
        self._without_token_route.add(endpoint)  # not before: a wrong model's name is a 404 too
        return reply

    async def _by_token_route(self, endpoint: str, request: Request) -> Reply:
        fields: dict[str, Any] = {
            "token_ids": prompt_json(request),
            "sampling_params": _sampling(request),
        }
        if images := request.prompt.images:
            parts = [{"type": "image_url", "url": image_url(image)} for image in images]
            fields |= {"content_parts": parts, "return_token_ids": True}
        body = await self._post(f"{root_of(endpoint)}/inference/v1/generate", request, fields)
        with reading(body):
            entries = (body["choices"][0].get("logprobs") or {}).get("content") or []
            reply = self._reply(body, [(_token_id(e), e["logprob"]) for e in entries], request)
            reply.expansion = _expansion(body) if images else None
        return reply

    async def _by_completions(self, endpoint: str, request: Request) -> Reply:
        fields = _sampling(request) | {
            "prompt": prompt_json(request),
            "add_special_tokens": False,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            "return_weight_versions": True,
        }
        body = await self._post(f"{endpoint.rstrip('/')}/completions", request, fields)
        with reading(body):
            choice = body["choices"][0]
            if choice.get("prompt_token_ids") is None:
                raise Refused("The server's completions have no token ids. Is it vLLM?")
            if choice["prompt_token_ids"] != request.sent_ids:
                raise BadReply("The server read another prompt than it was sent.")
            logprobs = choice.get("logprobs") or {"tokens": [], "token_logprobs": []}
            ids = map(_id_in, logprobs["tokens"])
            entries = list(zip(ids, logprobs["token_logprobs"], strict=False))
            return self._reply(body, entries, request)

    async def _post(self, url: str, request: Request, fields: dict[str, Any]) -> Any:
        body = {"model": self._model.name, "cache_salt": request.cache_salt or None, **fields}
        return await self._request("POST", url, orjson.dumps(body), request.session)

    def _reply(self, body: Any, entries: list[tuple[int, float]], request: Request) -> Reply:
        choice = body["choices"][0]
        ids = list(choice["token_ids"] or ())
        reply = Reply(
            _FINISH_REASONS[choice["finish_reason"]],
            pb.Usage(prompt_tokens=(body.get("usage") or {}).get("prompt_tokens")),
            ids=ids,
            logprobs=logprobs_for(ids, entries),
            logprob_kind=logprob_kind(self._model.logprob_kind, request.sampling),
            kept=kept_sets(choice.get("sampling_mask")),
            versions=version_spans(choice.get("weight_versions")),
        )
        if _NOT_A_NUMBER in reply.logprobs:
            raise BadReply("A sampled token's logprob is -9999, which is how vLLM writes NaN.")
        if request.experts_from is not None and (routed := choice.get("routed_experts")):
            reply.experts.append(
                experts.from_npy(routed)
                if isinstance(routed, str)
                else experts.from_object(routed, request.experts_from)
            )
        return reply


def _sampling(request: Request) -> dict[str, Any]:
    sampling = {field.name: value for field, value in request.sampling.ListFields()}
    sampling |= {"seed": request.seed, "logprobs": 0, "stop_token_ids": request.stop_ids}
    if request.experts_from is not None:
        sampling["routed_experts_prompt_start"] = request.experts_from
    return sampling


def _expansion(body: Any) -> Expansion | None:
    ids, ranges = body.get("prompt_token_ids"), (body.get("mm_placeholders") or {}).get("image")
    if not ids or not ranges:
        return None
    places = [pb.Placeholder(start=r["offset"], end=r["offset"] + r["length"]) for r in ranges]
    return Expansion(list(ids), places)


def _token_id(entry: Any) -> int:
    """Before 0.32, the token route spelled it as completions do."""
    return int(entry["token_id"]) if "token_id" in entry else _id_in(entry["token"])


def _id_in(token: str) -> int:
    return int(token.removeprefix("token_id:"))
