from rollmesh.v1 import job_pb2 as _job_pb2
from rollmesh.v1 import runtime_pb2 as _runtime_pb2
from rollmesh.v1 import task_pb2 as _task_pb2
from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Feature(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FEATURE_UNSPECIFIED: _ClassVar[Feature]
    FEATURE_SYSTEM_PROMPT: _ClassVar[Feature]
    FEATURE_HISTORY: _ClassVar[Feature]
    FEATURE_IMAGES: _ClassVar[Feature]
    FEATURE_TOOLS: _ClassVar[Feature]
    FEATURE_DISABLED_TOOLS: _ClassVar[Feature]
    FEATURE_SKILLS: _ClassVar[Feature]
    FEATURE_FOLLOW_UPS: _ClassVar[Feature]
FEATURE_UNSPECIFIED: Feature
FEATURE_SYSTEM_PROMPT: Feature
FEATURE_HISTORY: Feature
FEATURE_IMAGES: Feature
FEATURE_TOOLS: Feature
FEATURE_DISABLED_TOOLS: Feature
FEATURE_SKILLS: Feature
FEATURE_FOLLOW_UPS: Feature

class RunAgentsRequest(_message.Message):
    __slots__ = ("items", "fragment")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[HarnessInput]
    fragment: _job_pb2.Fragment
    def __init__(self, items: _Optional[_Iterable[_Union[HarnessInput, _Mapping]]] = ..., fragment: _Optional[_Union[_job_pb2.Fragment, _Mapping]] = ...) -> None: ...

class RunAgentsResponse(_message.Message):
    __slots__ = ("items", "fragment", "free_capacity", "stalled_seconds")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    FREE_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    STALLED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[HarnessOutput]
    fragment: _job_pb2.Fragment
    free_capacity: int
    stalled_seconds: float
    def __init__(self, items: _Optional[_Iterable[_Union[HarnessOutput, _Mapping]]] = ..., fragment: _Optional[_Union[_job_pb2.Fragment, _Mapping]] = ..., free_capacity: _Optional[int] = ..., stalled_seconds: _Optional[float] = ...) -> None: ...

class HarnessInput(_message.Message):
    __slots__ = ("job", "describe", "start", "reply", "tool_reply", "turn_reply")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    TOOL_REPLY_FIELD_NUMBER: _ClassVar[int]
    TURN_REPLY_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobControl
    describe: _task_pb2.Plugin
    start: StartAgent
    reply: ModelReply
    tool_reply: ToolReply
    turn_reply: TurnReply
    def __init__(self, job: _Optional[_Union[_job_pb2.JobControl, _Mapping]] = ..., describe: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., start: _Optional[_Union[StartAgent, _Mapping]] = ..., reply: _Optional[_Union[ModelReply, _Mapping]] = ..., tool_reply: _Optional[_Union[ToolReply, _Mapping]] = ..., turn_reply: _Optional[_Union[TurnReply, _Mapping]] = ...) -> None: ...

class HarnessOutput(_message.Message):
    __slots__ = ("job", "description", "started", "request", "finished", "tool_request", "turn_request")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    TOOL_REQUEST_FIELD_NUMBER: _ClassVar[int]
    TURN_REQUEST_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobStatus
    description: HarnessDescription
    started: AgentStarted
    request: ModelRequest
    finished: AgentFinished
    tool_request: ToolRequest
    turn_request: TurnRequest
    def __init__(self, job: _Optional[_Union[_job_pb2.JobStatus, _Mapping]] = ..., description: _Optional[_Union[HarnessDescription, _Mapping]] = ..., started: _Optional[_Union[AgentStarted, _Mapping]] = ..., request: _Optional[_Union[ModelRequest, _Mapping]] = ..., finished: _Optional[_Union[AgentFinished, _Mapping]] = ..., tool_request: _Optional[_Union[ToolRequest, _Mapping]] = ..., turn_request: _Optional[_Union[TurnRequest, _Mapping]] = ...) -> None: ...

class HarnessDescription(_message.Message):
    __slots__ = ("harness", "needs_sandbox", "uses_tools", "supports", "uses_gateway", "invites", "bundle", "acts_in_text", "memory_mb", "disabled_tools")
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SANDBOX_FIELD_NUMBER: _ClassVar[int]
    USES_TOOLS_FIELD_NUMBER: _ClassVar[int]
    SUPPORTS_FIELD_NUMBER: _ClassVar[int]
    USES_GATEWAY_FIELD_NUMBER: _ClassVar[int]
    INVITES_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    ACTS_IN_TEXT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MB_FIELD_NUMBER: _ClassVar[int]
    DISABLED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    harness: _task_pb2.Plugin
    needs_sandbox: bool
    uses_tools: bool
    supports: _containers.RepeatedScalarFieldContainer[Feature]
    uses_gateway: bool
    invites: bool
    bundle: _runtime_pb2.Bundle
    acts_in_text: bool
    memory_mb: int
    disabled_tools: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, harness: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., needs_sandbox: bool = ..., uses_tools: bool = ..., supports: _Optional[_Iterable[_Union[Feature, str]]] = ..., uses_gateway: bool = ..., invites: bool = ..., bundle: _Optional[_Union[_runtime_pb2.Bundle, _Mapping]] = ..., acts_in_text: bool = ..., memory_mb: _Optional[int] = ..., disabled_tools: _Optional[_Iterable[str]] = ...) -> None: ...

class StartAgent(_message.Message):
    __slots__ = ("harness", "prompt", "sandbox", "tools", "follow_ups", "skills", "model", "context", "gateway", "open_ended")
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_UPS_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    GATEWAY_FIELD_NUMBER: _ClassVar[int]
    OPEN_ENDED_FIELD_NUMBER: _ClassVar[int]
    harness: _task_pb2.Plugin
    prompt: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    sandbox: _runtime_pb2.Sandbox
    tools: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Tool]
    follow_ups: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    skills: _containers.RepeatedScalarFieldContainer[str]
    model: str
    context: int
    gateway: GatewayAccess
    open_ended: bool
    def __init__(self, harness: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., prompt: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., sandbox: _Optional[_Union[_runtime_pb2.Sandbox, _Mapping]] = ..., tools: _Optional[_Iterable[_Union[_trace_pb2.Tool, _Mapping]]] = ..., follow_ups: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., skills: _Optional[_Iterable[str]] = ..., model: _Optional[str] = ..., context: _Optional[int] = ..., gateway: _Optional[_Union[GatewayAccess, _Mapping]] = ..., open_ended: bool = ...) -> None: ...

class GatewayAccess(_message.Message):
    __slots__ = ("address", "key", "dialect")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    DIALECT_FIELD_NUMBER: _ClassVar[int]
    address: str
    key: str
    dialect: str
    def __init__(self, address: _Optional[str] = ..., key: _Optional[str] = ..., dialect: _Optional[str] = ...) -> None: ...

class AgentStarted(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AgentFinished(_message.Message):
    __slots__ = ("sandbox_died", "error", "stop_reason", "answer")
    SANDBOX_DIED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    sandbox_died: bool
    error: str
    stop_reason: str
    answer: str
    def __init__(self, sandbox_died: bool = ..., error: _Optional[str] = ..., stop_reason: _Optional[str] = ..., answer: _Optional[str] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("id", "after", "messages", "tools", "sampling", "recorded")
    ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    id: int
    after: int
    messages: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    tools: ToolList
    sampling: _trace_pb2.Sampling
    recorded: _trace_pb2.Message
    def __init__(self, id: _Optional[int] = ..., after: _Optional[int] = ..., messages: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., tools: _Optional[_Union[ToolList, _Mapping]] = ..., sampling: _Optional[_Union[_trace_pb2.Sampling, _Mapping]] = ..., recorded: _Optional[_Union[_trace_pb2.Message, _Mapping]] = ...) -> None: ...

class ToolList(_message.Message):
    __slots__ = ("tools",)
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Tool]
    def __init__(self, tools: _Optional[_Iterable[_Union[_trace_pb2.Tool, _Mapping]]] = ...) -> None: ...

class ModelReply(_message.Message):
    __slots__ = ("id", "rejection", "node", "message", "finish_reason", "usage")
    ID_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    id: int
    rejection: str
    node: int
    message: _trace_pb2.Message
    finish_reason: _trace_pb2.FinishReason
    usage: _trace_pb2.Usage
    def __init__(self, id: _Optional[int] = ..., rejection: _Optional[str] = ..., node: _Optional[int] = ..., message: _Optional[_Union[_trace_pb2.Message, _Mapping]] = ..., finish_reason: _Optional[_Union[_trace_pb2.FinishReason, str]] = ..., usage: _Optional[_Union[_trace_pb2.Usage, _Mapping]] = ...) -> None: ...

class ToolRequest(_message.Message):
    __slots__ = ("id", "call")
    ID_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    id: int
    call: _trace_pb2.ToolCall
    def __init__(self, id: _Optional[int] = ..., call: _Optional[_Union[_trace_pb2.ToolCall, _Mapping]] = ...) -> None: ...

class ToolReply(_message.Message):
    __slots__ = ("id", "result")
    ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    id: int
    result: _trace_pb2.ToolResult
    def __init__(self, id: _Optional[int] = ..., result: _Optional[_Union[_trace_pb2.ToolResult, _Mapping]] = ...) -> None: ...

class TurnRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class TurnReply(_message.Message):
    __slots__ = ("id", "message")
    ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    id: int
    message: _trace_pb2.Message
    def __init__(self, id: _Optional[int] = ..., message: _Optional[_Union[_trace_pb2.Message, _Mapping]] = ...) -> None: ...
