"""A sample's logprobs computed again, as a trainer would: one pass, no cache and no padding.

Nothing here is shared with the sampler, so that a mistake in one shows up against the other.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rollmesh import v1 as pb
from rollmesh.policy.model import Model

CHUNK_LOGITS = 1 << 24

ByKind = dict[pb.LogprobKind, float]


class Recomputer:
    def __init__(self, model: Model, margin: float) -> None:
        """Logits within `margin` of each other may be ranked either way."""
        self._model = model
        self._margin = margin

    @torch.no_grad()
    def logprobs(
        self, sample: pb.Sample, spans: Sequence[pb.SampledSpan], images: Sequence[bytes]
    ) -> dict[int, ByKind]:
        """For each position in `spans`, the logprob of its token under every kind."""
        settings = {i: span.sampling for span in spans for i in range(span.start, span.end)}
        kept = _kept_sets(sample)
        rows = self._logits(sample.token_ids, list(settings), images)
        return {
            i: self._by_kind(row, sample.token_ids[i], settings[i], kept.get(i))
            for i, row in zip(settings, rows, strict=True)
        }

    def _logits(
        self, token_ids: Sequence[int], positions: list[int], images: Sequence[bytes]
    ) -> Iterator[Tensor]:
        """Those that predict each position.

        All of a long path's logits would take gigabytes, so the pass stops at the head's input.
        Each chunk of that then enters a pass over one token: many models scale or cap what their
        head returns, and only their own `forward` knows how.
        """
        ids = torch.tensor([list(token_ids)], device=self._model.module.device)
        states: list[Tensor] = []

        def divert(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            states.append(inputs[0][:, [position - 1 for position in positions]])
            return inputs[0][:, -1:]

        self._forward(divert, input_ids=ids, **self._model.image_inputs(images, token_ids))
        for chunk in states[0].split(max(CHUNK_LOGITS // self._model.vocabulary_size, 1), dim=1):
            logits = self._forward(lambda *_, chunk=chunk: chunk, input_ids=ids.new_zeros(1, 1))
            yield from logits[0].float().cpu()

    def _forward(self, before_head: Any, **inputs: Tensor) -> Tensor:
        module = self._model.module
        with module.get_output_embeddings().register_forward_pre_hook(before_head):
            logits: Tensor = module(**inputs, use_cache=False).logits
        return logits

    def _by_kind(
        self, logits: Tensor, token_id: int, sampling: pb.Sampling, kept: Tensor | None
    ) -> ByKind:
        scores = (logits.double() - logits.max()) / (sampling.temperature or 1)
        if kept is None:
            is_kept = _survivors(scores, sampling)
            is_kept[token_id] = True  # rounding may put it on either side of the cut
        else:
            # A token that beats the whole set counts too. Otherwise any model agrees on a set of 1.
            is_kept = logits > logits[kept].max() + self._margin
            is_kept[kept] = True
        truncated = scores.where(is_kept, -torch.inf)
        return {
            pb.LOGPROB_KIND_RAW: float(logits[token_id] - logits.logsumexp(0)),
            pb.LOGPROB_KIND_TEMPERED: float(scores[token_id] - scores.logsumexp(0)),
            pb.LOGPROB_KIND_TRUNCATED: float(truncated[token_id] - truncated.logsumexp(0)),
        }


def _kept_sets(sample: pb.Sample) -> dict[int, Tensor]:
    """By position, where there is one."""
    if not sample.kept.sizes:
        return {}
    sets = torch.tensor(sample.kept.token_ids[:], dtype=torch.long).split(sample.kept.sizes[:])
    positions = itertools.compress(itertools.count(), sample.mask)
    return {i: ids for i, ids in zip(positions, sets, strict=True) if len(ids)}


def _survivors(scores: Tensor, sampling: pb.Sampling) -> Tensor:
    """Min-p, top-k and then top-p, each on what the one before left."""
    chances = scores.softmax(0)
    alive = chances >= sampling.min_p * chances.max()
    if 0 < sampling.top_k < len(chances):
        alive &= chances >= chances.topk(sampling.top_k).values[-1]
    if sampling.top_p < 1:
        ranked = (chances * alive).sort(descending=True).values
        enough = int((ranked.cumsum(0) < sampling.top_p * ranked.sum()).sum())
        alive &= chances >= ranked[min(enough, len(ranked) - 1)]
    return alive
