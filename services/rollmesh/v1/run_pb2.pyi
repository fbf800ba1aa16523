from rollmesh.v1 import task_pb2 as _task_pb2
from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Advantages(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ADVANTAGES_UNSPECIFIED: _ClassVar[Advantages]
    ADVANTAGES_MEAN: _ClassVar[Advantages]
    ADVANTAGES_Z_SCORE: _ClassVar[Advantages]
    ADVANTAGES_NONE: _ClassVar[Advantages]
ADVANTAGES_UNSPECIFIED: Advantages
ADVANTAGES_MEAN: Advantages
ADVANTAGES_Z_SCORE: Advantages
ADVANTAGES_NONE: Advantages

class Run(_message.Message):
    __slots__ = ("id", "config", "created_at", "paused", "policy_version", "last_seq", "acked_seq", "counts", "feed", "rescorings", "pruned_seq")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQ_FIELD_NUMBER: _ClassVar[int]
    ACKED_SEQ_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    FEED_FIELD_NUMBER: _ClassVar[int]
    RESCORINGS_FIELD_NUMBER: _ClassVar[int]
    PRUNED_SEQ_FIELD_NUMBER: _ClassVar[int]
    id: str
    config: RunConfig
    created_at: float
    paused: bool
    policy_version: int
    last_seq: int
    acked_seq: int
    counts: Counts
    feed: FeedState
    rescorings: int
    pruned_seq: int
    def __init__(self, id: _Optional[str] = ..., config: _Optional[_Union[RunConfig, _Mapping]] = ..., created_at: _Optional[float] = ..., paused: bool = ..., policy_version: _Optional[int] = ..., last_seq: _Optional[int] = ..., acked_seq: _Optional[int] = ..., counts: _Optional[_Union[Counts, _Mapping]] = ..., feed: _Optional[_Union[FeedState, _Mapping]] = ..., rescorings: _Optional[int] = ..., pruned_seq: _Optional[int] = ...) -> None: ...

class Counts(_message.Message):
    __slots__ = ("groups", "ended_groups", "acked_groups", "episodes", "scored", "failed", "cancelled", "stale_groups")
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    ENDED_GROUPS_FIELD_NUMBER: _ClassVar[int]
    ACKED_GROUPS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    SCORED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    STALE_GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: int
    ended_groups: int
    acked_groups: int
    episodes: int
    scored: int
    failed: int
    cancelled: int
    stale_groups: int
    def __init__(self, groups: _Optional[int] = ..., ended_groups: _Optional[int] = ..., acked_groups: _Optional[int] = ..., episodes: _Optional[int] = ..., scored: _Optional[int] = ..., failed: _Optional[int] = ..., cancelled: _Optional[int] = ..., stale_groups: _Optional[int] = ...) -> None: ...

class RunConfig(_message.Message):
    __slots__ = ("taskset", "harness", "runtime", "model", "sampling", "limits", "retries", "feed", "concurrency", "seed", "sandbox", "judge", "rewards", "metrics", "intercepts", "stops", "mix", "advantages", "max_staleness", "play", "seats")
    class RewardsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _task_pb2.HookSetting
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_task_pb2.HookSetting, _Mapping]] = ...) -> None: ...
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _task_pb2.HookSetting
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_task_pb2.HookSetting, _Mapping]] = ...) -> None: ...
    class InterceptsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _task_pb2.HookSetting
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_task_pb2.HookSetting, _Mapping]] = ...) -> None: ...
    class StopsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _task_pb2.HookSetting
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_task_pb2.HookSetting, _Mapping]] = ...) -> None: ...
    class MixEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Share
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Share, _Mapping]] = ...) -> None: ...
    class SeatsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Seat
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Seat, _Mapping]] = ...) -> None: ...
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    FEED_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    JUDGE_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    INTERCEPTS_FIELD_NUMBER: _ClassVar[int]
    STOPS_FIELD_NUMBER: _ClassVar[int]
    MIX_FIELD_NUMBER: _ClassVar[int]
    ADVANTAGES_FIELD_NUMBER: _ClassVar[int]
    MAX_STALENESS_FIELD_NUMBER: _ClassVar[int]
    PLAY_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    taskset: _task_pb2.Plugin
    harness: _task_pb2.Plugin
    runtime: _task_pb2.Plugin
    model: Model
    sampling: _trace_pb2.Sampling
    limits: _task_pb2.Limits
    retries: Retries
    feed: Feed
    concurrency: int
    seed: int
    sandbox: _task_pb2.SandboxSpec
    judge: Model
    rewards: _containers.MessageMap[str, _task_pb2.HookSetting]
    metrics: _containers.MessageMap[str, _task_pb2.HookSetting]
    intercepts: _containers.MessageMap[str, _task_pb2.HookSetting]
    stops: _containers.MessageMap[str, _task_pb2.HookSetting]
    mix: _containers.MessageMap[str, Share]
    advantages: Advantages
    max_staleness: int
    play: _task_pb2.Plugin
    seats: _containers.MessageMap[str, Seat]
    def __init__(self, taskset: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., harness: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., runtime: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., sampling: _Optional[_Union[_trace_pb2.Sampling, _Mapping]] = ..., limits: _Optional[_Union[_task_pb2.Limits, _Mapping]] = ..., retries: _Optional[_Union[Retries, _Mapping]] = ..., feed: _Optional[_Union[Feed, _Mapping]] = ..., concurrency: _Optional[int] = ..., seed: _Optional[int] = ..., sandbox: _Optional[_Union[_task_pb2.SandboxSpec, _Mapping]] = ..., judge: _Optional[_Union[Model, _Mapping]] = ..., rewards: _Optional[_Mapping[str, _task_pb2.HookSetting]] = ..., metrics: _Optional[_Mapping[str, _task_pb2.HookSetting]] = ..., intercepts: _Optional[_Mapping[str, _task_pb2.HookSetting]] = ..., stops: _Optional[_Mapping[str, _task_pb2.HookSetting]] = ..., mix: _Optional[_Mapping[str, Share]] = ..., advantages: _Optional[_Union[Advantages, str]] = ..., max_staleness: _Optional[int] = ..., play: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., seats: _Optional[_Mapping[str, Seat]] = ...) -> None: ...

class Seat(_message.Message):
    __slots__ = ("harness", "model", "sampling", "limits", "trainable")
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    harness: _task_pb2.Plugin
    model: Model
    sampling: _trace_pb2.Sampling
    limits: _task_pb2.Limits
    trainable: bool
    def __init__(self, harness: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., sampling: _Optional[_Union[_trace_pb2.Sampling, _Mapping]] = ..., limits: _Optional[_Union[_task_pb2.Limits, _Mapping]] = ..., trainable: bool = ...) -> None: ...

class Share(_message.Message):
    __slots__ = ("taskset", "weight")
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    taskset: _task_pb2.Plugin
    weight: float
    def __init__(self, taskset: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., weight: _Optional[float] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "engine", "endpoints", "api_key_env", "extra_body_json", "skip_check", "tokenizer", "renderer", "chat_template", "template_args_json", "keep_reasoning", "logprob_kind", "routed_experts", "experts_per_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    ENDPOINTS_FIELD_NUMBER: _ClassVar[int]
    API_KEY_ENV_FIELD_NUMBER: _ClassVar[int]
    EXTRA_BODY_JSON_FIELD_NUMBER: _ClassVar[int]
    SKIP_CHECK_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    RENDERER_FIELD_NUMBER: _ClassVar[int]
    CHAT_TEMPLATE_FIELD_NUMBER: _ClassVar[int]
    TEMPLATE_ARGS_JSON_FIELD_NUMBER: _ClassVar[int]
    KEEP_REASONING_FIELD_NUMBER: _ClassVar[int]
    LOGPROB_KIND_FIELD_NUMBER: _ClassVar[int]
    ROUTED_EXPERTS_FIELD_NUMBER: _ClassVar[int]
    EXPERTS_PER_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    engine: str
    endpoints: _containers.RepeatedScalarFieldContainer[str]
    api_key_env: str
    extra_body_json: str
    skip_check: bool
    tokenizer: str
    renderer: str
    chat_template: str
    template_args_json: str
    keep_reasoning: bool
    logprob_kind: _trace_pb2.LogprobKind
    routed_experts: bool
    experts_per_token: int
    def __init__(self, name: _Optional[str] = ..., engine: _Optional[str] = ..., endpoints: _Optional[_Iterable[str]] = ..., api_key_env: _Optional[str] = ..., extra_body_json: _Optional[str] = ..., skip_check: bool = ..., tokenizer: _Optional[str] = ..., renderer: _Optional[str] = ..., chat_template: _Optional[str] = ..., template_args_json: _Optional[str] = ..., keep_reasoning: bool = ..., logprob_kind: _Optional[_Union[_trace_pb2.LogprobKind, str]] = ..., routed_experts: bool = ..., experts_per_token: _Optional[int] = ...) -> None: ...

class Retries(_message.Message):
    __slots__ = ("call", "episode", "kinds")
    CALL_FIELD_NUMBER: _ClassVar[int]
    EPISODE_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    call: int
    episode: int
    kinds: _containers.RepeatedScalarFieldContainer[_trace_pb2.FailureKind]
    def __init__(self, call: _Optional[int] = ..., episode: _Optional[int] = ..., kinds: _Optional[_Iterable[_Union[_trace_pb2.FailureKind, str]]] = ...) -> None: ...

class Feed(_message.Message):
    __slots__ = ("split", "tasks", "group_size", "shuffle", "max_unacked_groups", "repeat")
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    MAX_UNACKED_GROUPS_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    split: _task_pb2.Split
    tasks: int
    group_size: int
    shuffle: bool
    max_unacked_groups: int
    repeat: bool
    def __init__(self, split: _Optional[_Union[_task_pb2.Split, str]] = ..., tasks: _Optional[int] = ..., group_size: _Optional[int] = ..., shuffle: bool = ..., max_unacked_groups: _Optional[int] = ..., repeat: bool = ...) -> None: ...

class FeedState(_message.Message):
    __slots__ = ("position", "cursors", "ended", "error")
    class CursorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Cursor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Cursor, _Mapping]] = ...) -> None: ...
    POSITION_FIELD_NUMBER: _ClassVar[int]
    CURSORS_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    position: int
    cursors: _containers.MessageMap[str, Cursor]
    ended: bool
    error: str
    def __init__(self, position: _Optional[int] = ..., cursors: _Optional[_Mapping[str, Cursor]] = ..., ended: bool = ..., error: _Optional[str] = ...) -> None: ...

class Cursor(_message.Message):
    __slots__ = ("taken", "passes", "offset", "last_key")
    TAKEN_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LAST_KEY_FIELD_NUMBER: _ClassVar[int]
    taken: int
    passes: int
    offset: int
    last_key: str
    def __init__(self, taken: _Optional[int] = ..., passes: _Optional[int] = ..., offset: _Optional[int] = ..., last_key: _Optional[str] = ...) -> None: ...
