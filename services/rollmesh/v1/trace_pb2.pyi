from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Fork(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FORK_UNSPECIFIED: _ClassVar[Fork]
    FORK_HISTORY: _ClassVar[Fork]
    FORK_TOOLS: _ClassVar[Fork]
    FORK_TEMPLATE: _ClassVar[Fork]
    FORK_RESAMPLED: _ClassVar[Fork]
    FORK_REPLACED: _ClassVar[Fork]

class LogprobKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LOGPROB_KIND_UNSPECIFIED: _ClassVar[LogprobKind]
    LOGPROB_KIND_RAW: _ClassVar[LogprobKind]
    LOGPROB_KIND_TEMPERED: _ClassVar[LogprobKind]
    LOGPROB_KIND_TRUNCATED: _ClassVar[LogprobKind]
    LOGPROB_KIND_UNKNOWN: _ClassVar[LogprobKind]

class FinishReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FINISH_REASON_UNSPECIFIED: _ClassVar[FinishReason]
    FINISH_REASON_STOP: _ClassVar[FinishReason]
    FINISH_REASON_LENGTH: _ClassVar[FinishReason]
    FINISH_REASON_ABORT: _ClassVar[FinishReason]

class InterventionKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    INTERVENTION_KIND_UNSPECIFIED: _ClassVar[InterventionKind]
    INTERVENTION_KIND_REWRITE: _ClassVar[InterventionKind]
    INTERVENTION_KIND_REPLACE: _ClassVar[InterventionKind]
    INTERVENTION_KIND_DENY: _ClassVar[InterventionKind]
    INTERVENTION_KIND_STOP: _ClassVar[InterventionKind]

class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PHASE_UNSPECIFIED: _ClassVar[Phase]
    PHASE_SETUP: _ClassVar[Phase]
    PHASE_AGENT: _ClassVar[Phase]
    PHASE_FINALIZE: _ClassVar[Phase]
    PHASE_SCORING: _ClassVar[Phase]
    PHASE_PLAY: _ClassVar[Phase]

class FailureKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FAILURE_KIND_UNSPECIFIED: _ClassVar[FailureKind]
    FAILURE_KIND_MODEL: _ClassVar[FailureKind]
    FAILURE_KIND_MODEL_REFUSED: _ClassVar[FailureKind]
    FAILURE_KIND_OUTAGE: _ClassVar[FailureKind]
    FAILURE_KIND_TASK: _ClassVar[FailureKind]
    FAILURE_KIND_HARNESS: _ClassVar[FailureKind]
    FAILURE_KIND_SANDBOX: _ClassVar[FailureKind]
    FAILURE_KIND_TIMEOUT: _ClassVar[FailureKind]
    FAILURE_KIND_CRASH: _ClassVar[FailureKind]
    FAILURE_KIND_LOST: _ClassVar[FailureKind]
    FAILURE_KIND_INTERNAL: _ClassVar[FailureKind]
FORK_UNSPECIFIED: Fork
FORK_HISTORY: Fork
FORK_TOOLS: Fork
FORK_TEMPLATE: Fork
FORK_RESAMPLED: Fork
FORK_REPLACED: Fork
LOGPROB_KIND_UNSPECIFIED: LogprobKind
LOGPROB_KIND_RAW: LogprobKind
LOGPROB_KIND_TEMPERED: LogprobKind
LOGPROB_KIND_TRUNCATED: LogprobKind
LOGPROB_KIND_UNKNOWN: LogprobKind
FINISH_REASON_UNSPECIFIED: FinishReason
FINISH_REASON_STOP: FinishReason
FINISH_REASON_LENGTH: FinishReason
FINISH_REASON_ABORT: FinishReason
INTERVENTION_KIND_UNSPECIFIED: InterventionKind
INTERVENTION_KIND_REWRITE: InterventionKind
INTERVENTION_KIND_REPLACE: InterventionKind
INTERVENTION_KIND_DENY: InterventionKind
INTERVENTION_KIND_STOP: InterventionKind
PHASE_UNSPECIFIED: Phase
PHASE_SETUP: Phase
PHASE_AGENT: Phase
PHASE_FINALIZE: Phase
PHASE_SCORING: Phase
PHASE_PLAY: Phase
FAILURE_KIND_UNSPECIFIED: FailureKind
FAILURE_KIND_MODEL: FailureKind
FAILURE_KIND_MODEL_REFUSED: FailureKind
FAILURE_KIND_OUTAGE: FailureKind
FAILURE_KIND_TASK: FailureKind
FAILURE_KIND_HARNESS: FailureKind
FAILURE_KIND_SANDBOX: FailureKind
FAILURE_KIND_TIMEOUT: FailureKind
FAILURE_KIND_CRASH: FailureKind
FAILURE_KIND_LOST: FailureKind
FAILURE_KIND_INTERNAL: FailureKind

class Message(_message.Message):
    __slots__ = ("role", "content", "reasoning", "tool_calls", "tool_call_id", "images", "provider_json")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    REASONING_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_JSON_FIELD_NUMBER: _ClassVar[int]
    role: str
    content: str
    reasoning: str
    tool_calls: _containers.RepeatedCompositeFieldContainer[ToolCall]
    tool_call_id: str
    images: _containers.RepeatedCompositeFieldContainer[Image]
    provider_json: str
    def __init__(self, role: _Optional[str] = ..., content: _Optional[str] = ..., reasoning: _Optional[str] = ..., tool_calls: _Optional[_Iterable[_Union[ToolCall, _Mapping]]] = ..., tool_call_id: _Optional[str] = ..., images: _Optional[_Iterable[_Union[Image, _Mapping]]] = ..., provider_json: _Optional[str] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("media_type", "data", "url", "offset", "blob")
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    media_type: str
    data: bytes
    url: str
    offset: int
    blob: BlobRef
    def __init__(self, media_type: _Optional[str] = ..., data: _Optional[bytes] = ..., url: _Optional[str] = ..., offset: _Optional[int] = ..., blob: _Optional[_Union[BlobRef, _Mapping]] = ...) -> None: ...

class Placeholder(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class ToolCall(_message.Message):
    __slots__ = ("id", "name", "arguments")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    arguments: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., arguments: _Optional[str] = ...) -> None: ...

class Tool(_message.Message):
    __slots__ = ("name", "description", "parameters_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    parameters_json: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., parameters_json: _Optional[str] = ...) -> None: ...

class ToolResult(_message.Message):
    __slots__ = ("message", "is_error")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    message: Message
    is_error: bool
    def __init__(self, message: _Optional[_Union[Message, _Mapping]] = ..., is_error: bool = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("id", "parent", "message", "sampled", "tools", "token_ids", "mask", "is_content", "logprobs", "kept", "fork", "replayed", "placeholders")
    ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    IS_CONTENT_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    PLACEHOLDERS_FIELD_NUMBER: _ClassVar[int]
    id: int
    parent: int
    message: Message
    sampled: bool
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    token_ids: _containers.RepeatedScalarFieldContainer[int]
    mask: _containers.RepeatedScalarFieldContainer[bool]
    is_content: _containers.RepeatedScalarFieldContainer[bool]
    logprobs: _containers.RepeatedScalarFieldContainer[float]
    kept: KeptSets
    fork: Fork
    replayed: bool
    placeholders: _containers.RepeatedCompositeFieldContainer[Placeholder]
    def __init__(self, id: _Optional[int] = ..., parent: _Optional[int] = ..., message: _Optional[_Union[Message, _Mapping]] = ..., sampled: bool = ..., tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., token_ids: _Optional[_Iterable[int]] = ..., mask: _Optional[_Iterable[bool]] = ..., is_content: _Optional[_Iterable[bool]] = ..., logprobs: _Optional[_Iterable[float]] = ..., kept: _Optional[_Union[KeptSets, _Mapping]] = ..., fork: _Optional[_Union[Fork, str]] = ..., replayed: bool = ..., placeholders: _Optional[_Iterable[_Union[Placeholder, _Mapping]]] = ...) -> None: ...

class RoutedExperts(_message.Message):
    __slots__ = ("node", "experts")
    NODE_FIELD_NUMBER: _ClassVar[int]
    EXPERTS_FIELD_NUMBER: _ClassVar[int]
    node: int
    experts: Tensor
    def __init__(self, node: _Optional[int] = ..., experts: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class KeptSets(_message.Message):
    __slots__ = ("sizes", "token_ids")
    SIZES_FIELD_NUMBER: _ClassVar[int]
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    token_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., token_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class Sampling(_message.Message):
    __slots__ = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "max_tokens", "reasoning_effort")
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    MIN_P_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_PENALTY_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_PENALTY_FIELD_NUMBER: _ClassVar[int]
    REPETITION_PENALTY_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    REASONING_EFFORT_FIELD_NUMBER: _ClassVar[int]
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float
    max_tokens: int
    reasoning_effort: str
    def __init__(self, temperature: _Optional[float] = ..., top_p: _Optional[float] = ..., top_k: _Optional[int] = ..., min_p: _Optional[float] = ..., presence_penalty: _Optional[float] = ..., frequency_penalty: _Optional[float] = ..., repetition_penalty: _Optional[float] = ..., max_tokens: _Optional[int] = ..., reasoning_effort: _Optional[str] = ...) -> None: ...

class VersionSpan(_message.Message):
    __slots__ = ("start", "end", "policy_version", "server_label")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    SERVER_LABEL_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    policy_version: int
    server_label: str
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., policy_version: _Optional[int] = ..., server_label: _Optional[str] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("prompt_tokens", "completion_tokens", "calls")
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    prompt_tokens: int
    completion_tokens: int
    calls: int
    def __init__(self, prompt_tokens: _Optional[int] = ..., completion_tokens: _Optional[int] = ..., calls: _Optional[int] = ...) -> None: ...

class ModelCall(_message.Message):
    __slots__ = ("node", "sampling", "seed", "finish_reason", "logprob_kind", "versions", "usage", "seconds", "retries")
    NODE_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    LOGPROB_KIND_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    node: int
    sampling: Sampling
    seed: int
    finish_reason: FinishReason
    logprob_kind: LogprobKind
    versions: _containers.RepeatedCompositeFieldContainer[VersionSpan]
    usage: Usage
    seconds: float
    retries: int
    def __init__(self, node: _Optional[int] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ..., seed: _Optional[int] = ..., finish_reason: _Optional[_Union[FinishReason, str]] = ..., logprob_kind: _Optional[_Union[LogprobKind, str]] = ..., versions: _Optional[_Iterable[_Union[VersionSpan, _Mapping]]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., seconds: _Optional[float] = ..., retries: _Optional[int] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("name", "value", "weight", "error", "floored", "recorded")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FLOORED_FIELD_NUMBER: _ClassVar[int]
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    weight: float
    error: str
    floored: bool
    recorded: bool
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ..., weight: _Optional[float] = ..., error: _Optional[str] = ..., floored: bool = ..., recorded: bool = ...) -> None: ...

class Intervention(_message.Message):
    __slots__ = ("hook", "kind", "node", "position", "before", "after")
    HOOK_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    hook: str
    kind: InterventionKind
    node: int
    position: int
    before: Message
    after: Message
    def __init__(self, hook: _Optional[str] = ..., kind: _Optional[_Union[InterventionKind, str]] = ..., node: _Optional[int] = ..., position: _Optional[int] = ..., before: _Optional[_Union[Message, _Mapping]] = ..., after: _Optional[_Union[Message, _Mapping]] = ...) -> None: ...

class JudgeCall(_message.Message):
    __slots__ = ("id", "hook", "messages", "sampling", "reply", "usage", "seconds", "overflow")
    ID_FIELD_NUMBER: _ClassVar[int]
    HOOK_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    OVERFLOW_FIELD_NUMBER: _ClassVar[int]
    id: int
    hook: str
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    sampling: Sampling
    reply: Message
    usage: Usage
    seconds: float
    overflow: str
    def __init__(self, id: _Optional[int] = ..., hook: _Optional[str] = ..., messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ..., reply: _Optional[_Union[Message, _Mapping]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., seconds: _Optional[float] = ..., overflow: _Optional[str] = ...) -> None: ...

class Trace(_message.Message):
    __slots__ = ("id", "seat", "nodes", "calls", "stop_reason", "truncated", "unanswered", "scores", "reward", "info_json", "usage", "artifacts", "clean_grading", "interventions", "judge_calls", "final_node", "answer", "agent_error", "task_tools", "tool_error", "trainable", "model", "harness", "task_json", "task_class")
    ID_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    UNANSWERED_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    INFO_JSON_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    ARTIFACTS_FIELD_NUMBER: _ClassVar[int]
    CLEAN_GRADING_FIELD_NUMBER: _ClassVar[int]
    INTERVENTIONS_FIELD_NUMBER: _ClassVar[int]
    JUDGE_CALLS_FIELD_NUMBER: _ClassVar[int]
    FINAL_NODE_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    AGENT_ERROR_FIELD_NUMBER: _ClassVar[int]
    TASK_TOOLS_FIELD_NUMBER: _ClassVar[int]
    TOOL_ERROR_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    TASK_JSON_FIELD_NUMBER: _ClassVar[int]
    TASK_CLASS_FIELD_NUMBER: _ClassVar[int]
    id: int
    seat: str
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    calls: _containers.RepeatedCompositeFieldContainer[ModelCall]
    stop_reason: str
    truncated: bool
    unanswered: _containers.RepeatedCompositeFieldContainer[Message]
    scores: _containers.RepeatedCompositeFieldContainer[Score]
    reward: float
    info_json: str
    usage: Usage
    artifacts: _containers.RepeatedCompositeFieldContainer[Artifact]
    clean_grading: bool
    interventions: _containers.RepeatedCompositeFieldContainer[Intervention]
    judge_calls: _containers.RepeatedCompositeFieldContainer[JudgeCall]
    final_node: int
    answer: str
    agent_error: str
    task_tools: _containers.RepeatedScalarFieldContainer[str]
    tool_error: str
    trainable: bool
    model: str
    harness: str
    task_json: str
    task_class: str
    def __init__(self, id: _Optional[int] = ..., seat: _Optional[str] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., calls: _Optional[_Iterable[_Union[ModelCall, _Mapping]]] = ..., stop_reason: _Optional[str] = ..., truncated: bool = ..., unanswered: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., scores: _Optional[_Iterable[_Union[Score, _Mapping]]] = ..., reward: _Optional[float] = ..., info_json: _Optional[str] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., artifacts: _Optional[_Iterable[_Union[Artifact, _Mapping]]] = ..., clean_grading: bool = ..., interventions: _Optional[_Iterable[_Union[Intervention, _Mapping]]] = ..., judge_calls: _Optional[_Iterable[_Union[JudgeCall, _Mapping]]] = ..., final_node: _Optional[int] = ..., answer: _Optional[str] = ..., agent_error: _Optional[str] = ..., task_tools: _Optional[_Iterable[str]] = ..., tool_error: _Optional[str] = ..., trainable: bool = ..., model: _Optional[str] = ..., harness: _Optional[str] = ..., task_json: _Optional[str] = ..., task_class: _Optional[str] = ...) -> None: ...

class Artifact(_message.Message):
    __slots__ = ("path", "archive", "skipped", "error")
    PATH_FIELD_NUMBER: _ClassVar[int]
    ARCHIVE_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    path: str
    archive: BlobRef
    skipped: _containers.RepeatedScalarFieldContainer[str]
    error: str
    def __init__(self, path: _Optional[str] = ..., archive: _Optional[_Union[BlobRef, _Mapping]] = ..., skipped: _Optional[_Iterable[str]] = ..., error: _Optional[str] = ...) -> None: ...

class BlobRef(_message.Message):
    __slots__ = ("sha256", "size")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    sha256: str
    size: int
    def __init__(self, sha256: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("phase", "kind", "message")
    PHASE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    phase: Phase
    kind: FailureKind
    message: str
    def __init__(self, phase: _Optional[_Union[Phase, str]] = ..., kind: _Optional[_Union[FailureKind, str]] = ..., message: _Optional[str] = ...) -> None: ...
