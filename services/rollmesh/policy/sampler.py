"""From logits to a token and its logprob.

The order is vLLM's: penalties, temperature, min-p, top-k, top-p. Each step sees only what the
one before it left.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rollmesh import v1 as pb
from rollmesh.core.sampling import logprob_kind, with_defaults

Logits = NDArray[np.float32]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Draw:
    token_id: int
    logprob: float
    kept: NDArray[np.uint32] | None = None
    """The ids that it was drawn from, when a setting truncates."""


class Sampler:
    """Draws the tokens of one reply, with random numbers of its own."""

    def __init__(self, sampling: pb.Sampling, seed: int, prompt_ids: Sequence[int]) -> None:
        self._settings = s = with_defaults(sampling)
        self._random = np.random.default_rng(seed)
        self._in_prompt = np.array(prompt_ids, dtype=np.intp)
        self._drawn: list[int] = []
        self._truncates = s.top_k > 0 or s.top_p < 1 or s.min_p > 0
        self._penalises = s.presence_penalty or s.frequency_penalty or s.repetition_penalty != 1

    @property
    def logprob_kind(self) -> pb.LogprobKind:
        if self._settings.temperature == 0:
            return pb.LOGPROB_KIND_RAW
        return logprob_kind(pb.LOGPROB_KIND_TRUNCATED, self._settings)

    def draw(self, logits: Logits) -> Draw:
        if not np.isfinite(logits.max()):
            raise FloatingPointError("The model's logits are not finite.")
        raw = logits.astype(np.float64)
        scores = self._penalised(raw) if self._penalises else raw
        if self._settings.temperature == 0:
            best = int(scores.argmax())
            draw = Draw(best, float(raw[best] - raw.max() - np.log(_weights(raw, 1).sum())))
        else:
            draw = self._sample(_weights(scores, self._settings.temperature))
        self._drawn.append(draw.token_id)
        return draw

    def _sample(self, weights: Scores) -> Draw:
        ids = np.flatnonzero(weights >= _least_kept(weights, self._settings))
        # A race, which each token wins in proportion to its weight. Noise in the logits changes
        # the winner only in a near tie, whereas it would move every step of a cumulative sum.
        delays = self._random.standard_exponential(len(weights))
        kept = weights[ids]
        winner = int((kept / delays[ids]).argmax())
        logprob = float(np.log(kept[winner] / kept.sum()))
        return Draw(int(ids[winner]), logprob, ids.astype(np.uint32) if self._truncates else None)

    def _penalised(self, raw: Scores) -> Scores:
        """Repetition counts the prompt and the reply; presence and frequency only the reply."""
        s, scores = self._settings, raw.copy()
        drawn, counts = np.unique(np.array(self._drawn, dtype=np.intp), return_counts=True)
        seen = np.concatenate([self._in_prompt, drawn])
        factor = np.where(raw[seen] > 0, 1 / s.repetition_penalty, s.repetition_penalty)
        scores[seen] = raw[seen] * factor
        scores[drawn] -= s.presence_penalty + s.frequency_penalty * counts
        return scores


def _weights(scores: Scores, temperature: float) -> Scores:
    """Probabilities, scaled so that the largest is 1."""
    with np.errstate(over="ignore"):  # a tiny temperature sends all but the best to -inf
        weights: Scores = np.exp((scores - scores.max()) / temperature)
    return weights


def _least_kept(weights: Scores, settings: pb.Sampling) -> float:
    """The weight that a token needs to survive truncation. Tokens that tie survive together."""
    if not settings.top_k and settings.top_p == 1:
        return settings.min_p
    ranked = np.sort(weights[weights >= settings.min_p])[::-1]
    if 0 < settings.top_k < len(ranked):
        ranked = ranked[ranked >= ranked[settings.top_k - 1]]
    if settings.top_p == 1:
        return float(ranked[-1])
    mass = ranked.cumsum()
    return float(ranked[mass.searchsorted(settings.top_p * mass[-1])])
