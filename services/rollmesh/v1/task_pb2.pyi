from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HookKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    HOOK_KIND_UNSPECIFIED: _ClassVar[HookKind]
    HOOK_KIND_SETUP: _ClassVar[HookKind]
    HOOK_KIND_FINALIZE: _ClassVar[HookKind]
    HOOK_KIND_REWARD: _ClassVar[HookKind]
    HOOK_KIND_METRIC: _ClassVar[HookKind]
    HOOK_KIND_INTERCEPT: _ClassVar[HookKind]
    HOOK_KIND_STOP: _ClassVar[HookKind]
    HOOK_KIND_TOOL: _ClassVar[HookKind]
    HOOK_KIND_PLAY: _ClassVar[HookKind]
    HOOK_KIND_SOLUTION: _ClassVar[HookKind]

class Subject(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SUBJECT_UNSPECIFIED: _ClassVar[Subject]
    SUBJECT_TRACE: _ClassVar[Subject]
    SUBJECT_REQUEST: _ClassVar[Subject]
    SUBJECT_RESPONSE: _ClassVar[Subject]
    SUBJECT_TOOL_CALL: _ClassVar[Subject]

class Split(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SPLIT_UNSPECIFIED: _ClassVar[Split]
    SPLIT_TRAIN: _ClassVar[Split]
    SPLIT_EVAL: _ClassVar[Split]
HOOK_KIND_UNSPECIFIED: HookKind
HOOK_KIND_SETUP: HookKind
HOOK_KIND_FINALIZE: HookKind
HOOK_KIND_REWARD: HookKind
HOOK_KIND_METRIC: HookKind
HOOK_KIND_INTERCEPT: HookKind
HOOK_KIND_STOP: HookKind
HOOK_KIND_TOOL: HookKind
HOOK_KIND_PLAY: HookKind
HOOK_KIND_SOLUTION: HookKind
SUBJECT_UNSPECIFIED: Subject
SUBJECT_TRACE: Subject
SUBJECT_REQUEST: Subject
SUBJECT_RESPONSE: Subject
SUBJECT_TOOL_CALL: Subject
SPLIT_UNSPECIFIED: Split
SPLIT_TRAIN: Split
SPLIT_EVAL: Split

class Plugin(_message.Message):
    __slots__ = ("id", "settings_json", "source_hash")
    ID_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_JSON_FIELD_NUMBER: _ClassVar[int]
    SOURCE_HASH_FIELD_NUMBER: _ClassVar[int]
    id: str
    settings_json: str
    source_hash: str
    def __init__(self, id: _Optional[str] = ..., settings_json: _Optional[str] = ..., source_hash: _Optional[str] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("key", "taskset", "source_hash", "class_name", "data_json", "prompt", "hooks", "limits", "image", "floor", "large", "build", "sandbox", "patch", "artifacts", "clean_grading", "follow_ups", "skills", "recorded_tools", "mix_name", "seats", "minted", "sidecars", "needs_shell", "unattended")
    class SeatsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SeatDefaults
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SeatDefaults, _Mapping]] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    SOURCE_HASH_FIELD_NUMBER: _ClassVar[int]
    CLASS_NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_JSON_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    HOOKS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    LARGE_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    PATCH_FIELD_NUMBER: _ClassVar[int]
    ARTIFACTS_FIELD_NUMBER: _ClassVar[int]
    CLEAN_GRADING_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_UPS_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    RECORDED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    MIX_NAME_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    MINTED_FIELD_NUMBER: _ClassVar[int]
    SIDECARS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SHELL_FIELD_NUMBER: _ClassVar[int]
    UNATTENDED_FIELD_NUMBER: _ClassVar[int]
    key: str
    taskset: str
    source_hash: str
    class_name: str
    data_json: str
    prompt: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    hooks: _containers.RepeatedCompositeFieldContainer[Hook]
    limits: Limits
    image: str
    floor: float
    large: _trace_pb2.BlobRef
    build: Build
    sandbox: SandboxSpec
    patch: PatchCapture
    artifacts: _containers.RepeatedScalarFieldContainer[str]
    clean_grading: bool
    follow_ups: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    skills: _containers.RepeatedScalarFieldContainer[str]
    recorded_tools: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Tool]
    mix_name: str
    seats: _containers.MessageMap[str, SeatDefaults]
    minted: bool
    sidecars: _containers.RepeatedCompositeFieldContainer[Sidecar]
    needs_shell: bool
    unattended: bool
    def __init__(self, key: _Optional[str] = ..., taskset: _Optional[str] = ..., source_hash: _Optional[str] = ..., class_name: _Optional[str] = ..., data_json: _Optional[str] = ..., prompt: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., hooks: _Optional[_Iterable[_Union[Hook, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., image: _Optional[str] = ..., floor: _Optional[float] = ..., large: _Optional[_Union[_trace_pb2.BlobRef, _Mapping]] = ..., build: _Optional[_Union[Build, _Mapping]] = ..., sandbox: _Optional[_Union[SandboxSpec, _Mapping]] = ..., patch: _Optional[_Union[PatchCapture, _Mapping]] = ..., artifacts: _Optional[_Iterable[str]] = ..., clean_grading: bool = ..., follow_ups: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., skills: _Optional[_Iterable[str]] = ..., recorded_tools: _Optional[_Iterable[_Union[_trace_pb2.Tool, _Mapping]]] = ..., mix_name: _Optional[str] = ..., seats: _Optional[_Mapping[str, SeatDefaults]] = ..., minted: bool = ..., sidecars: _Optional[_Iterable[_Union[Sidecar, _Mapping]]] = ..., needs_shell: bool = ..., unattended: bool = ...) -> None: ...

class Sidecar(_message.Message):
    __slots__ = ("name", "image", "build", "spec")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    name: str
    image: str
    build: Build
    spec: SandboxSpec
    def __init__(self, name: _Optional[str] = ..., image: _Optional[str] = ..., build: _Optional[_Union[Build, _Mapping]] = ..., spec: _Optional[_Union[SandboxSpec, _Mapping]] = ...) -> None: ...

class SeatDefaults(_message.Message):
    __slots__ = ("harness", "trainable", "uses_judge")
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    USES_JUDGE_FIELD_NUMBER: _ClassVar[int]
    harness: Plugin
    trainable: bool
    uses_judge: bool
    def __init__(self, harness: _Optional[_Union[Plugin, _Mapping]] = ..., trainable: bool = ..., uses_judge: bool = ...) -> None: ...

class Build(_message.Message):
    __slots__ = ("dockerfile", "digest", "seconds")
    DOCKERFILE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    dockerfile: str
    digest: str
    seconds: float
    def __init__(self, dockerfile: _Optional[str] = ..., digest: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class PatchCapture(_message.Message):
    __slots__ = ("repository", "base_commit")
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    BASE_COMMIT_FIELD_NUMBER: _ClassVar[int]
    repository: str
    base_commit: str
    def __init__(self, repository: _Optional[str] = ..., base_commit: _Optional[str] = ...) -> None: ...

class SandboxSpec(_message.Message):
    __slots__ = ("cpus", "memory_mb", "processes", "gpus", "user", "workdir", "env", "network", "setup_network", "hostnames", "fallback_workdir", "build_seconds")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MB_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    WORKDIR_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    SETUP_NETWORK_FIELD_NUMBER: _ClassVar[int]
    HOSTNAMES_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_WORKDIR_FIELD_NUMBER: _ClassVar[int]
    BUILD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    cpus: float
    memory_mb: int
    processes: int
    gpus: int
    user: str
    workdir: str
    env: _containers.ScalarMap[str, str]
    network: _containers.RepeatedScalarFieldContainer[str]
    setup_network: _containers.RepeatedScalarFieldContainer[str]
    hostnames: _containers.RepeatedScalarFieldContainer[str]
    fallback_workdir: str
    build_seconds: float
    def __init__(self, cpus: _Optional[float] = ..., memory_mb: _Optional[int] = ..., processes: _Optional[int] = ..., gpus: _Optional[int] = ..., user: _Optional[str] = ..., workdir: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., network: _Optional[_Iterable[str]] = ..., setup_network: _Optional[_Iterable[str]] = ..., hostnames: _Optional[_Iterable[str]] = ..., fallback_workdir: _Optional[str] = ..., build_seconds: _Optional[float] = ...) -> None: ...

class Hook(_message.Message):
    __slots__ = ("name", "kind", "uses_sandbox", "blocking", "uses_judge", "subject", "setting", "play")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    USES_SANDBOX_FIELD_NUMBER: _ClassVar[int]
    BLOCKING_FIELD_NUMBER: _ClassVar[int]
    USES_JUDGE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    SETTING_FIELD_NUMBER: _ClassVar[int]
    PLAY_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: HookKind
    uses_sandbox: bool
    blocking: bool
    uses_judge: bool
    subject: Subject
    setting: HookSetting
    play: Plugin
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[_Union[HookKind, str]] = ..., uses_sandbox: bool = ..., blocking: bool = ..., uses_judge: bool = ..., subject: _Optional[_Union[Subject, str]] = ..., setting: _Optional[_Union[HookSetting, _Mapping]] = ..., play: _Optional[_Union[Plugin, _Mapping]] = ...) -> None: ...

class HookSetting(_message.Message):
    __slots__ = ("function", "weight", "priority", "source_hash")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    SOURCE_HASH_FIELD_NUMBER: _ClassVar[int]
    function: str
    weight: float
    priority: float
    source_hash: str
    def __init__(self, function: _Optional[str] = ..., weight: _Optional[float] = ..., priority: _Optional[float] = ..., source_hash: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("turns", "tokens", "context", "seconds", "model_seconds", "hook_seconds", "scoring_seconds", "outage_seconds", "artifact_mb")
    TURNS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    HOOK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SCORING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OUTAGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ARTIFACT_MB_FIELD_NUMBER: _ClassVar[int]
    turns: int
    tokens: int
    context: int
    seconds: float
    model_seconds: float
    hook_seconds: float
    scoring_seconds: float
    outage_seconds: float
    artifact_mb: int
    def __init__(self, turns: _Optional[int] = ..., tokens: _Optional[int] = ..., context: _Optional[int] = ..., seconds: _Optional[float] = ..., model_seconds: _Optional[float] = ..., hook_seconds: _Optional[float] = ..., scoring_seconds: _Optional[float] = ..., outage_seconds: _Optional[float] = ..., artifact_mb: _Optional[int] = ...) -> None: ...
