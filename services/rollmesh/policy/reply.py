"""One request while it is being answered."""

import math
from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.policy.sampler import Draw, Logits, Sampler
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, batches, chunks

_IDS_PER_MESSAGE = MAX_PAYLOAD_BYTES // 5  # the longest encoding of a uint32


class Reply:
    def __init__(self, request: pb.GenerateRequest, context_length: int) -> None:
        self.token_ids = list(request.prompt_ids)
        """The prompt, then what has been drawn."""
        self.finish_reason = pb.FINISH_REASON_UNSPECIFIED
        self.policy_version: int | None = None
        self._sampler = Sampler(request.sampling, request.seed, self.token_ids)
        self._stop_ids = frozenset(request.stop_ids)
        self._max_length = min(
            len(self.token_ids) + (request.sampling.max_tokens or math.inf),
            context_length or math.inf,
        )
        self._draws: list[Draw] = []

    @property
    def has_begun(self) -> bool:
        return bool(self._draws)

    def advance(self, logits: Logits) -> None:
        draw = self._sampler.draw(logits)
        self._draws.append(draw)
        self.token_ids.append(draw.token_id)
        if draw.token_id in self._stop_ids:
            self.finish_reason = pb.FINISH_REASON_STOP
        elif len(self.token_ids) >= self._max_length:
            self.finish_reason = pb.FINISH_REASON_LENGTH

    def responses(self, server_label: str) -> Iterator[pb.GenerateResponse]:
        for pieces in batches(self._pieces(server_label)):
            response = pb.GenerateResponse()
            for piece in pieces:
                response.MergeFrom(piece)
            yield response

    def _pieces(self, server_label: str) -> Iterator[pb.GenerateResponse]:
        for draw in self._draws:
            yield pb.GenerateResponse(token_ids=[draw.token_id], logprobs=[draw.logprob])
            if draw.kept is not None:
                yield pb.GenerateResponse(kept=pb.KeptSets(sizes=[len(draw.kept)]))
                for ids in chunks(draw.kept.tolist(), _IDS_PER_MESSAGE):
                    yield pb.GenerateResponse(kept=pb.KeptSets(token_ids=ids))
        # Last, so that a stream which is cut short never looks finished.
        yield pb.GenerateResponse(
            finish_reason=self.finish_reason,
            logprob_kind=self._sampler.logprob_kind,
            server_label=server_label,
            policy_version=self.policy_version,
        )
