"""One request while it is being answered."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rollmesh import v1 as pb
from rollmesh.core import tensors
from rollmesh.policy.sampler import Draw, Logits, Sampler
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, batches, chunks

if TYPE_CHECKING:
    from rollmesh.policy.experts import Choices

_IDS_PER_MESSAGE = MAX_PAYLOAD_BYTES // 5  # the longest encoding of a uint32


class Reply:
    def __init__(
        self,
        request: pb.GenerateRequest,
        context_length: int,
        images: Sequence[bytes] = (),
        placeholders: Sequence[pb.Placeholder] = (),
    ) -> None:
        """The request's prompt has its images expanded."""
        self.token_ids = list(request.prompt_ids)
        """The prompt, then what has been drawn."""
        self.images = images
        self.wants_experts = request.HasField("experts_from")
        self.finish_reason = pb.FINISH_REASON_UNSPECIFIED
        self.policy_version: int | None = None
        self._sampler = Sampler(request.sampling, request.seed, self.token_ids)
        self._stop_ids = frozenset(request.stop_ids)
        self._max_length = min(
            len(self.token_ids) + (request.sampling.max_tokens or math.inf),
            context_length or math.inf,
        )
        self._draws: list[Draw] = []
        self._placeholders = placeholders
        self._experts: list[Choices] = []
        self._experts_until = request.experts_from

    @property
    def has_begun(self) -> bool:
        return bool(self._draws)

    def note_experts(self, choices: "Choices") -> None:
        """`choices` end at the newest token, and may go back further than is needed."""
        missing = len(self.token_ids) - self._experts_until
        self._experts.append(choices[-missing:].copy())
        self._experts_until += missing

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
        if self.images:
            for ids in chunks(self.token_ids[: -len(self._draws)], _IDS_PER_MESSAGE):
                yield pb.GenerateResponse(prompt_ids=ids)
            yield from (pb.GenerateResponse(placeholders=[place]) for place in self._placeholders)
        if self._experts:
            # Whatever was chosen, every reply of a run must have the same type.
            rows = np.concatenate(self._experts).astype("<u2")
            for block in tensors.blocks("uint16", list(rows.shape[1:]), rows.tobytes()):
                yield pb.GenerateResponse(routed_experts=[block])
        # Last, so that a stream which is cut short never looks finished.
        yield pb.GenerateResponse(
            finish_reason=self.finish_reason,
            logprob_kind=self._sampler.logprob_kind,
            server_label=server_label,
            policy_version=self.policy_version,
        )
