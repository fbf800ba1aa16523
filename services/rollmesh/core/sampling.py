"""Sampling settings, and what they do to the meaning of logprobs."""

from rollmesh import v1 as pb

_NEUTRAL = pb.Sampling(
    temperature=1,
    top_p=1,
    top_k=0,
    min_p=0,
    presence_penalty=0,
    frequency_penalty=0,
    repetition_penalty=1,
)


def with_defaults(sampling: pb.Sampling) -> pb.Sampling:
    """Every value but `max_tokens`, so that no server's own default comes into play."""
    complete = pb.Sampling()
    complete.CopyFrom(_NEUTRAL)
    complete.MergeFrom(sampling)
    return complete


def logprob_kind(server: pb.LogprobKind, sampling: pb.Sampling) -> pb.LogprobKind:
    """What a call's logprobs are, from a server that applies the settings as far as `server`.

    Settings that change nothing leave them raw, whatever the server does.
    """
    s = with_defaults(sampling)
    truncates = s.top_p < 1 or s.top_k > 0 or s.min_p > 0
    penalises = s.presence_penalty or s.frequency_penalty or s.repetition_penalty != 1
    if server == pb.LOGPROB_KIND_RAW or not (truncates or penalises or s.temperature != 1):
        return pb.LOGPROB_KIND_RAW
    known = server in (pb.LOGPROB_KIND_TEMPERED, pb.LOGPROB_KIND_TRUNCATED)
    if not known or penalises or s.temperature == 0:
        return pb.LOGPROB_KIND_UNKNOWN
    if truncates and server == pb.LOGPROB_KIND_TRUNCATED:
        return pb.LOGPROB_KIND_TRUNCATED
    return pb.LOGPROB_KIND_RAW if s.temperature == 1 else pb.LOGPROB_KIND_TEMPERED
