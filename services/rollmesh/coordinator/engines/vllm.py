"""The engine for vLLM's token-in, token-out route."""

from collections.abc import Iterable
from typing import Any, ClassVar

import orjson

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import BadReply, Refused, Reply, Request
from rollmesh.coordinator.engines.http import HttpEngine, reading
from rollmesh.coordinator.graph import Vertex
from rollmesh.core.sampling import logprob_kind

_FINISH_REASONS = {
    "stop": pb.FINISH_REASON_STOP,
    "length": pb.FINISH_REASON_LENGTH,
    "repetition": pb.FINISH_REASON_LENGTH,
    "abort": pb.FINISH_REASON_ABORT,
}
_NOT_A_NUMBER = -9999.0


class VllmEngine(HttpEngine):
    has_tokens: ClassVar[bool] = True
    takes_images: ClassVar[bool] = False
    dialect: ClassVar[str] = ""

    async def generate(self, endpoint: str, request: Request) -> Reply:
        url = f"{endpoint.rstrip('/').removesuffix('/v1')}/inference/v1/generate"
        try:
            body = await self._request("POST", url, self._body(request), request.session)
        except Refused as refusal:
            if str(refusal).startswith("HTTP 403"):
                raise Refused(f"{refusal} Start vLLM with --enable-scale-out.") from None
            raise
        with reading(body):
            reply = _reply(body)
        reply.logprob_kind = logprob_kind(self._model.logprob_kind, request.sampling)
        return reply

    def _body(self, request: Request) -> bytes:
        runs = [*map(_wire, request.prompt.path), _digits(request.tail_ids)]
        sampling = {field.name: value for field, value in request.sampling.ListFields()}
        sampling |= {"seed": request.seed, "logprobs": 0, "stop_token_ids": request.stop_ids}
        body = {
            "model": self._model.name,
            "token_ids": orjson.Fragment(b"[%b]" % b",".join(filter(None, runs))),
            "sampling_params": sampling,
            "cache_salt": request.cache_salt,
        }
        return orjson.dumps(body)


def _wire(vertex: Vertex) -> bytes:
    if vertex.wire is None:
        vertex.wire = _digits(vertex.node.token_ids)
    return vertex.wire


def _digits(ids: Iterable[int]) -> bytes:
    return orjson.dumps(list(ids))[1:-1]


def _reply(body: Any) -> Reply:
    choice = body["choices"][0]
    ids = list(choice["token_ids"] or ())
    entries = (choice.get("logprobs") or {}).get("content") or []
    if len(entries) == len(ids) and [_token_id(entry) for entry in entries] != ids:
        raise BadReply("The logprobs are for other tokens than the sampled ones.")
    logprobs = [entry["logprob"] for entry in entries]
    if _NOT_A_NUMBER in logprobs:
        raise BadReply("A sampled token's logprob is -9999, which is how vLLM writes NaN.")
    reply = Reply(_FINISH_REASONS[choice["finish_reason"]], ids=ids, logprobs=logprobs)
    reply.usage.prompt_tokens = (body.get("usage") or {}).get("prompt_tokens") or 0
    if sets := choice.get("sampling_mask"):
        reply.kept = pb.KeptSets(sizes=map(len, sets), token_ids=(id for s in sets for id in s))
    for span in choice.get("weight_versions") or ():
        label = str(span["version"])
        reply.versions.append(
            pb.VersionSpan(start=span["start"], end=span["end"], server_label=label)
        )
    return reply


def _token_id(entry: Any) -> int:
    """Before 0.32, vLLM spelled it "token": "token_id:44"."""
    return int(entry["token_id"] if "token_id" in entry else entry["token"].partition(":")[2])
