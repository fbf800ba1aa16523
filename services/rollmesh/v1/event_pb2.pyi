from rollmesh.v1 import run_pb2 as _run_pb2
from rollmesh.v1 import task_pb2 as _task_pb2
from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATUS_UNSPECIFIED: _ClassVar[Status]
    STATUS_SCORED: _ClassVar[Status]
    STATUS_FAILED: _ClassVar[Status]
    STATUS_CANCELLED: _ClassVar[Status]
STATUS_UNSPECIFIED: Status
STATUS_SCORED: Status
STATUS_FAILED: Status
STATUS_CANCELLED: Status

class Event(_message.Message):
    __slots__ = ("seq", "time", "group_id", "episode_id", "attempt", "trace_id", "rescoring", "run_changed", "group_submitted", "attempt_started", "node", "call", "attempt_abandoned", "episode_ended", "group_ended", "feed_ended", "notice", "large", "episode_rescored", "group_rescored", "invitation", "routed_experts", "trace_started")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    RESCORING_FIELD_NUMBER: _ClassVar[int]
    RUN_CHANGED_FIELD_NUMBER: _ClassVar[int]
    GROUP_SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_STARTED_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_ABANDONED_FIELD_NUMBER: _ClassVar[int]
    EPISODE_ENDED_FIELD_NUMBER: _ClassVar[int]
    GROUP_ENDED_FIELD_NUMBER: _ClassVar[int]
    FEED_ENDED_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    LARGE_FIELD_NUMBER: _ClassVar[int]
    EPISODE_RESCORED_FIELD_NUMBER: _ClassVar[int]
    GROUP_RESCORED_FIELD_NUMBER: _ClassVar[int]
    INVITATION_FIELD_NUMBER: _ClassVar[int]
    ROUTED_EXPERTS_FIELD_NUMBER: _ClassVar[int]
    TRACE_STARTED_FIELD_NUMBER: _ClassVar[int]
    seq: int
    time: float
    group_id: str
    episode_id: str
    attempt: int
    trace_id: int
    rescoring: int
    run_changed: _run_pb2.Run
    group_submitted: GroupSubmitted
    attempt_started: AttemptStarted
    node: _trace_pb2.Node
    call: _trace_pb2.ModelCall
    attempt_abandoned: AttemptAbandoned
    episode_ended: EpisodeEnded
    group_ended: GroupEnded
    feed_ended: _run_pb2.FeedState
    notice: str
    large: _trace_pb2.BlobRef
    episode_rescored: EpisodeEnded
    group_rescored: GroupEnded
    invitation: Invitation
    routed_experts: _trace_pb2.RoutedExperts
    trace_started: _trace_pb2.Trace
    def __init__(self, seq: _Optional[int] = ..., time: _Optional[float] = ..., group_id: _Optional[str] = ..., episode_id: _Optional[str] = ..., attempt: _Optional[int] = ..., trace_id: _Optional[int] = ..., rescoring: _Optional[int] = ..., run_changed: _Optional[_Union[_run_pb2.Run, _Mapping]] = ..., group_submitted: _Optional[_Union[GroupSubmitted, _Mapping]] = ..., attempt_started: _Optional[_Union[AttemptStarted, _Mapping]] = ..., node: _Optional[_Union[_trace_pb2.Node, _Mapping]] = ..., call: _Optional[_Union[_trace_pb2.ModelCall, _Mapping]] = ..., attempt_abandoned: _Optional[_Union[AttemptAbandoned, _Mapping]] = ..., episode_ended: _Optional[_Union[EpisodeEnded, _Mapping]] = ..., group_ended: _Optional[_Union[GroupEnded, _Mapping]] = ..., feed_ended: _Optional[_Union[_run_pb2.FeedState, _Mapping]] = ..., notice: _Optional[str] = ..., large: _Optional[_Union[_trace_pb2.BlobRef, _Mapping]] = ..., episode_rescored: _Optional[_Union[EpisodeEnded, _Mapping]] = ..., group_rescored: _Optional[_Union[GroupEnded, _Mapping]] = ..., invitation: _Optional[_Union[Invitation, _Mapping]] = ..., routed_experts: _Optional[_Union[_trace_pb2.RoutedExperts, _Mapping]] = ..., trace_started: _Optional[_Union[_trace_pb2.Trace, _Mapping]] = ...) -> None: ...

class GroupSubmitted(_message.Message):
    __slots__ = ("task", "size")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    size: int
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., size: _Optional[int] = ...) -> None: ...

class AttemptStarted(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Invitation(_message.Message):
    __slots__ = ("base_url", "key")
    BASE_URL_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    base_url: str
    key: str
    def __init__(self, base_url: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class AttemptAbandoned(_message.Message):
    __slots__ = ("failure", "spent_retry")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SPENT_RETRY_FIELD_NUMBER: _ClassVar[int]
    failure: _trace_pb2.Failure
    spent_retry: bool
    def __init__(self, failure: _Optional[_Union[_trace_pb2.Failure, _Mapping]] = ..., spent_retry: bool = ...) -> None: ...

class EpisodeEnded(_message.Message):
    __slots__ = ("status", "reward", "failure", "traces", "timing", "task_key", "task_json", "policy_version", "stale")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    TRACES_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    TASK_KEY_FIELD_NUMBER: _ClassVar[int]
    TASK_JSON_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    status: Status
    reward: float
    failure: _trace_pb2.Failure
    traces: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Trace]
    timing: Timing
    task_key: str
    task_json: str
    policy_version: int
    stale: bool
    def __init__(self, status: _Optional[_Union[Status, str]] = ..., reward: _Optional[float] = ..., failure: _Optional[_Union[_trace_pb2.Failure, _Mapping]] = ..., traces: _Optional[_Iterable[_Union[_trace_pb2.Trace, _Mapping]]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., task_key: _Optional[str] = ..., task_json: _Optional[str] = ..., policy_version: _Optional[int] = ..., stale: bool = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("queued", "setup", "agent", "model", "finalize", "scoring")
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FINALIZE_FIELD_NUMBER: _ClassVar[int]
    SCORING_FIELD_NUMBER: _ClassVar[int]
    queued: float
    setup: float
    agent: float
    model: float
    finalize: float
    scoring: float
    def __init__(self, queued: _Optional[float] = ..., setup: _Optional[float] = ..., agent: _Optional[float] = ..., model: _Optional[float] = ..., finalize: _Optional[float] = ..., scoring: _Optional[float] = ...) -> None: ...

class GroupEnded(_message.Message):
    __slots__ = ("task_key", "episodes", "mix_name", "no_variance", "incomplete", "stale")
    TASK_KEY_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    MIX_NAME_FIELD_NUMBER: _ClassVar[int]
    NO_VARIANCE_FIELD_NUMBER: _ClassVar[int]
    INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    task_key: str
    episodes: _containers.RepeatedCompositeFieldContainer[EpisodeResult]
    mix_name: str
    no_variance: bool
    incomplete: bool
    stale: bool
    def __init__(self, task_key: _Optional[str] = ..., episodes: _Optional[_Iterable[_Union[EpisodeResult, _Mapping]]] = ..., mix_name: _Optional[str] = ..., no_variance: bool = ..., incomplete: bool = ..., stale: bool = ...) -> None: ...

class EpisodeResult(_message.Message):
    __slots__ = ("episode_id", "attempt", "status", "reward", "failure_kind", "traces", "policy_version")
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    FAILURE_KIND_FIELD_NUMBER: _ClassVar[int]
    TRACES_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    episode_id: str
    attempt: int
    status: Status
    reward: float
    failure_kind: _trace_pb2.FailureKind
    traces: _containers.RepeatedCompositeFieldContainer[TraceResult]
    policy_version: int
    def __init__(self, episode_id: _Optional[str] = ..., attempt: _Optional[int] = ..., status: _Optional[_Union[Status, str]] = ..., reward: _Optional[float] = ..., failure_kind: _Optional[_Union[_trace_pb2.FailureKind, str]] = ..., traces: _Optional[_Iterable[_Union[TraceResult, _Mapping]]] = ..., policy_version: _Optional[int] = ...) -> None: ...

class TraceResult(_message.Message):
    __slots__ = ("trace_id", "seat", "reward", "advantage")
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    ADVANTAGE_FIELD_NUMBER: _ClassVar[int]
    trace_id: int
    seat: str
    reward: float
    advantage: float
    def __init__(self, trace_id: _Optional[int] = ..., seat: _Optional[str] = ..., reward: _Optional[float] = ..., advantage: _Optional[float] = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("group_id", "episode_id", "trace_id", "seat", "task_key", "reward", "advantage", "trace_trainable_tokens", "stop_reason", "truncated", "token_ids", "mask", "is_content", "logprobs", "kept", "spans", "sampled_spans", "more", "replayed", "policy_version", "images", "routed_experts")
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    TASK_KEY_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    ADVANTAGE_FIELD_NUMBER: _ClassVar[int]
    TRACE_TRAINABLE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    IS_CONTENT_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_SPANS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    ROUTED_EXPERTS_FIELD_NUMBER: _ClassVar[int]
    group_id: str
    episode_id: str
    trace_id: int
    seat: str
    task_key: str
    reward: float
    advantage: float
    trace_trainable_tokens: int
    stop_reason: str
    truncated: bool
    token_ids: _containers.RepeatedScalarFieldContainer[int]
    mask: _containers.RepeatedScalarFieldContainer[bool]
    is_content: _containers.RepeatedScalarFieldContainer[bool]
    logprobs: _containers.RepeatedScalarFieldContainer[float]
    kept: _trace_pb2.KeptSets
    spans: _containers.RepeatedCompositeFieldContainer[MessageSpan]
    sampled_spans: _containers.RepeatedCompositeFieldContainer[SampledSpan]
    more: bool
    replayed: bool
    policy_version: int
    images: _containers.RepeatedCompositeFieldContainer[SampleImage]
    routed_experts: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Tensor]
    def __init__(self, group_id: _Optional[str] = ..., episode_id: _Optional[str] = ..., trace_id: _Optional[int] = ..., seat: _Optional[str] = ..., task_key: _Optional[str] = ..., reward: _Optional[float] = ..., advantage: _Optional[float] = ..., trace_trainable_tokens: _Optional[int] = ..., stop_reason: _Optional[str] = ..., truncated: bool = ..., token_ids: _Optional[_Iterable[int]] = ..., mask: _Optional[_Iterable[bool]] = ..., is_content: _Optional[_Iterable[bool]] = ..., logprobs: _Optional[_Iterable[float]] = ..., kept: _Optional[_Union[_trace_pb2.KeptSets, _Mapping]] = ..., spans: _Optional[_Iterable[_Union[MessageSpan, _Mapping]]] = ..., sampled_spans: _Optional[_Iterable[_Union[SampledSpan, _Mapping]]] = ..., more: bool = ..., replayed: bool = ..., policy_version: _Optional[int] = ..., images: _Optional[_Iterable[_Union[SampleImage, _Mapping]]] = ..., routed_experts: _Optional[_Iterable[_Union[_trace_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class SampleImage(_message.Message):
    __slots__ = ("start", "end", "media_type", "blob", "url")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    media_type: str
    blob: _trace_pb2.BlobRef
    url: str
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., media_type: _Optional[str] = ..., blob: _Optional[_Union[_trace_pb2.BlobRef, _Mapping]] = ..., url: _Optional[str] = ...) -> None: ...

class MessageSpan(_message.Message):
    __slots__ = ("start", "end", "role", "node")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    role: str
    node: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., role: _Optional[str] = ..., node: _Optional[int] = ...) -> None: ...

class SampledSpan(_message.Message):
    __slots__ = ("start", "end", "policy_version", "server_label", "logprob_kind", "sampling")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    SERVER_LABEL_FIELD_NUMBER: _ClassVar[int]
    LOGPROB_KIND_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    policy_version: int
    server_label: str
    logprob_kind: _trace_pb2.LogprobKind
    sampling: _trace_pb2.Sampling
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., policy_version: _Optional[int] = ..., server_label: _Optional[str] = ..., logprob_kind: _Optional[_Union[_trace_pb2.LogprobKind, str]] = ..., sampling: _Optional[_Union[_trace_pb2.Sampling, _Mapping]] = ...) -> None: ...
