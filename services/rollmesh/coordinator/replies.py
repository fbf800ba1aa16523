"""A token engine's reply: making sure that it can be trained on, and joining its pieces."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import BadReply, Reply, Request, Transient
from rollmesh.coordinator.images import expand
from rollmesh.core import tensors

MAX_SEED = 2**31  # every server takes seeds below it
_LOWEST_LOGPROB = -3.4028235e38  # they are stored in 32 bits


def accept(reply: Reply, request: Request) -> None:
    """Raises an EngineError, or fills in what follows from the tokens and expands the prompt."""
    if not reply.ids and reply.finish_reason == pb.FINISH_REASON_ABORT:
        raise Transient("The server aborted the request before its first token.")
    _check_tokens(reply)
    if request.prompt.images:
        check_ids(reply.expansion.ids if reply.expansion else ())
        expand(request.prompt, request.tail_ids, reply.expansion)
    sent = request.prompt.length + len(request.sampled)
    if reply.usage.prompt_tokens not in (0, sent):
        raise BadReply(f"The server read {reply.usage.prompt_tokens} of {sent} prompt tokens.")
    reply.usage.prompt_tokens, reply.usage.completion_tokens = sent, len(reply.ids)
    reply.versions = reply.versions or [pb.VersionSpan(end=len(reply.ids))]
    inner = (edge for span in reply.versions for edge in (span.start, span.end))
    edges = [0, *inner, len(reply.ids)]
    if edges[::2] != edges[1::2] or any(a > b for a, b in itertools.pairwise(edges)):
        raise BadReply("The reply's weight versions do not cover its tokens.")
    if request.experts_from is None:
        reply.experts = []
    else:
        _check_experts(reply.experts, sent + len(reply.ids) - 1 - request.experts_from)


def check_ids(ids: Iterable[object]) -> None:
    if not all(type(id) is int and 0 <= id < 2**32 for id in ids):
        raise BadReply("The reply has a token id that is not a whole number from 0 up.")


def _check_tokens(reply: Reply) -> None:
    ids, logprobs, kept = reply.ids, reply.logprobs, reply.kept
    if not ids or not reply.finish_reason:
        raise BadReply("The reply has no tokens, or no finish reason.")
    if len(logprobs) != len(ids):
        raise BadReply(f"The reply has {len(ids)} token ids but {len(logprobs)} logprobs.")
    check_ids(ids)
    if not all(type(p) in (float, int) and _LOWEST_LOGPROB <= p < 1e-3 for p in logprobs):
        raise BadReply("The reply has a logprob that is missing, infinite or above 0.")
    if kept and (len(kept.sizes), sum(kept.sizes)) != (len(ids), len(kept.token_ids)):
        raise BadReply("The reply does not have one kept set for each token.")
    if kept:
        sets = itertools.pairwise([0, *itertools.accumulate(kept.sizes)])
        if any(
            a < b and id not in kept.token_ids[a:b] for id, (a, b) in zip(ids, sets, strict=True)
        ):
            raise BadReply("A sampled token is not in its own kept set.")


def _check_experts(experts: list[pb.Tensor], rows: int) -> None:
    if not experts:
        raise BadReply(
            "The reply has no routed experts. Start the server so that it returns them "
            "(--enable-return-routed-experts), or unset model.routed_experts."
        )
    if not all(len(e.shape) == 3 and all(e.shape[1:]) and tensors.is_whole(e) for e in experts):
        raise BadReply("The routed experts are not tensors of tokens, layers and choices.")
    check_alike(experts)
    if (given := sum(block.shape[0] for block in experts)) != rows:
        raise BadReply(f"The reply has routed experts for {given} positions, and not {rows}.")


def check_alike(experts: list[pb.Tensor]) -> None:
    if len({(block.dtype, *block.shape[1:]) for block in experts}) > 1:
        raise BadReply("The routed experts change their type or shape within one reply.")


def continuing(request: Request, so_far: Reply) -> Request:
    """Asks for the rest of a reply that the server aborted."""
    sampling = pb.Sampling()
    sampling.CopyFrom(request.sampling)
    sampling.max_tokens -= len(so_far.ids)
    # With the same seed, the rest would reuse the random numbers that chose the start.
    seed = (request.seed + len(so_far.ids)) % MAX_SEED
    rest = replace(request, sampled=tuple(so_far.ids), sampling=sampling, seed=seed)
    if request.experts_from is None:
        return rest
    return replace(rest, experts_from=request.prompt.length + len(so_far.ids) - 1)


def extend(reply: Reply, rest: Reply) -> None:
    for span in rest.versions:
        span.start += len(reply.ids)
        span.end += len(reply.ids)
    if reply.kept or rest.kept:
        kept = reply.kept or pb.KeptSets(sizes=[0] * len(reply.ids))
        kept.MergeFrom(rest.kept or pb.KeptSets(sizes=[0] * len(rest.ids)))
        reply.kept = kept
    if rest.logprob_kind != reply.logprob_kind:
        reply.logprob_kind = pb.LOGPROB_KIND_UNKNOWN
    reply.ids += rest.ids
    reply.logprobs += rest.logprobs
    reply.versions += rest.versions
    reply.experts += rest.experts
    check_alike(reply.experts)
    reply.usage.completion_tokens = len(reply.ids)
    reply.finish_reason = rest.finish_reason


def shorten(reply: Reply, length: int) -> None:
    """As if it had been allowed only so many tokens. Spare rows of experts are never read."""
    del reply.ids[length:], reply.logprobs[length:]
    if kept := reply.kept:
        del kept.sizes[length:]
        del kept.token_ids[sum(kept.sizes) :]
    reply.versions = [span for span in reply.versions if span.start < length]
    reply.versions[-1].end = reply.usage.completion_tokens = length
    reply.finish_reason = pb.FINISH_REASON_LENGTH
