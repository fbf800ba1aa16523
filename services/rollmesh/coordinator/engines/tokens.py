"""What the engines for HTTP servers that take and give token ids share."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, ClassVar

import orjson

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import BadReply, EngineError, Refused, Request, Transient
from rollmesh.coordinator.engines.http import HttpEngine, reading
from rollmesh.coordinator.graph import Vertex


class TokenEngine(HttpEngine):
    has_tokens: ClassVar[bool] = True
    takes_images: ClassVar[bool] = False
    dialect: ClassVar[str] = ""

    async def tokenize(self, endpoint: str, text: str) -> list[int]:
        """Empty from a server with no tokenizer, or no route to it."""
        fields = orjson.dumps({"model": self._model.name, **self._tokenize_fields(text)})
        try:
            body = await self._request("POST", f"{root_of(endpoint)}/tokenize", fields)
        except (Refused, Transient):
            return []
        with reading(body):
            return [int(id) for id in body["tokens"]]

    def _means_no_route(self, error: EngineError) -> bool:
        """A server in trouble must not be taken for one with no adapters or no context limit."""
        return error.status in (403, 404, 405, 501)

    def _tokenize_fields(self, text: str) -> dict[str, Any]:
        return {"prompt": text, "add_special_tokens": False}


def root_of(endpoint: str) -> str:
    """A server's own routes are beside /v1, and not under it."""
    return endpoint.rstrip("/").removesuffix("/v1")


def prompt_json(request: Request) -> orjson.Fragment:
    """`request.sent_ids`, of which only the new nodes are serialized."""
    runs = [*map(_wire, request.prompt.path), _digits(request.tail_ids)]
    return orjson.Fragment(b"[%b]" % b",".join(filter(None, runs)))


def logprobs_for(ids: list[int], entries: Sequence[tuple[int, float]]) -> list[float]:
    """Lists of different lengths are left for `replies.accept` to refuse."""
    if len(entries) == len(ids) and [id for id, _ in entries] != ids:
        raise BadReply("The logprobs are for other tokens than the sampled ones.")
    return [logprob for _, logprob in entries]


def kept_sets(sets: Sequence[Sequence[int]] | None) -> pb.KeptSets | None:
    return pb.KeptSets(sizes=map(len, sets), token_ids=chain(*sets)) if sets else None


def version_spans(spans: Iterable[Any] | None) -> list[pb.VersionSpan]:
    return [
        pb.VersionSpan(start=span["start"], end=span["end"], server_label=str(span["version"]))
        for span in spans or ()
    ]


def _wire(vertex: Vertex) -> bytes:
    if vertex.wire is None:
        vertex.wire = _digits(vertex.sent_ids)
    return vertex.wire


def _digits(ids: Iterable[int]) -> bytes:
    return orjson.dumps(list(ids))[1:-1]
