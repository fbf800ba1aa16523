"""Stored logprobs against recomputed ones, node by node and under every kind."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rollmesh import v1 as pb

KINDS = (pb.LOGPROB_KIND_RAW, pb.LOGPROB_KIND_TEMPERED, pb.LOGPROB_KIND_TRUNCATED)


@dataclass(frozen=True, slots=True)
class Token:
    position: int
    """In its sample."""
    id: int
    stored: float
    recomputed: float

    @property
    def difference(self) -> float:
        difference = abs(self.stored - self.recomputed)
        return math.inf if math.isnan(difference) else difference


@dataclass(frozen=True, slots=True)
class Comparison:
    """Of a node's tokens, under one kind."""

    total_difference: float
    mismatched: int
    first: Token | None
    """Of those that mismatch."""
    worst: Token

    @classmethod
    def of(cls, tokens: Sequence[Token], tolerance: float) -> "Comparison":
        wrong = [token for token in tokens if token.difference > tolerance]
        worst = max(tokens, key=lambda token: token.difference)
        return cls(sum(t.difference for t in tokens), len(wrong), next(iter(wrong), None), worst)


@dataclass(frozen=True, slots=True)
class CheckedNode:
    episode: str
    trace: int
    node: int
    tokens: int
    declared: pb.LogprobKind
    under: dict[pb.LogprobKind, Comparison]


@dataclass(frozen=True)
class Unreadable:
    """A sample on which the model's forward pass fails."""

    episode: str
    trace: int
    error: str


@dataclass
class Findings:
    tolerance: float
    nodes: list[CheckedNode] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    episodes: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    """Sampled tokens, by reason."""

    def add(
        self,
        sample: pb.Sample,
        spans: Sequence[pb.SampledSpan],
        recomputed: Mapping[int, Mapping[pb.LogprobKind, float]],
    ) -> None:
        def compare(positions: list[int], kind: pb.LogprobKind) -> Comparison:
            ids, stored = sample.token_ids, sample.logprobs
            tokens = [Token(i, ids[i], stored[i], recomputed[i][kind]) for i in positions]
            return Comparison.of(tokens, self.tolerance)

        self.episodes.add(sample.episode_id)
        for message in sample.spans:
            if own := [span for span in spans if message.start <= span.start < message.end]:
                positions = [i for span in own for i in range(span.start, span.end)]
                where = sample.episode_id, sample.trace_id, message.node
                under = {kind: compare(positions, kind) for kind in KINDS}
                self.nodes.append(CheckedNode(*where, len(positions), own[0].logprob_kind, under))

    def add_unreadable(self, sample: pb.Sample, error: str) -> None:
        self.episodes.add(sample.episode_id)
        self.unreadable.append(Unreadable(sample.episode_id, sample.trace_id, error))

    def fitting(self) -> list[pb.LogprobKind]:
        """The kinds under which every token would be within the tolerance."""
        return [k for k in KINDS if self.nodes and not any(n.under[k].first for n in self.nodes)]

    def judged(self) -> list[tuple[CheckedNode, pb.LogprobKind]]:
        """Each by its declared kind. Those with none share the kind that suits them best."""
        unknown = [node for node in self.nodes if node.declared not in KINDS]

        def misfit(kind: pb.LogprobKind) -> tuple[int, float]:
            each = [node.under[kind] for node in unknown]
            return sum(c.mismatched for c in each), sum(c.total_difference for c in each)

        best = min(KINDS, key=misfit)
        return [(node, node.declared if node.declared in KINDS else best) for node in self.nodes]
