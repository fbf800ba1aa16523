from rollmesh.v1 import job_pb2 as _job_pb2
from rollmesh.v1 import runtime_pb2 as _runtime_pb2
from rollmesh.v1 import task_pb2 as _task_pb2
from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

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
    __slots__ = ("job", "describe", "start", "reply")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobControl
    describe: _task_pb2.Plugin
    start: StartAgent
    reply: ModelReply
    def __init__(self, job: _Optional[_Union[_job_pb2.JobControl, _Mapping]] = ..., describe: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., start: _Optional[_Union[StartAgent, _Mapping]] = ..., reply: _Optional[_Union[ModelReply, _Mapping]] = ...) -> None: ...

class HarnessOutput(_message.Message):
    __slots__ = ("job", "description", "started", "request", "finished")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobStatus
    description: HarnessDescription
    started: AgentStarted
    request: ModelRequest
    finished: AgentFinished
    def __init__(self, job: _Optional[_Union[_job_pb2.JobStatus, _Mapping]] = ..., description: _Optional[_Union[HarnessDescription, _Mapping]] = ..., started: _Optional[_Union[AgentStarted, _Mapping]] = ..., request: _Optional[_Union[ModelRequest, _Mapping]] = ..., finished: _Optional[_Union[AgentFinished, _Mapping]] = ...) -> None: ...

class HarnessDescription(_message.Message):
    __slots__ = ("harness", "needs_sandbox", "uses_tools")
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SANDBOX_FIELD_NUMBER: _ClassVar[int]
    USES_TOOLS_FIELD_NUMBER: _ClassVar[int]
    harness: _task_pb2.Plugin
    needs_sandbox: bool
    uses_tools: bool
    def __init__(self, harness: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., needs_sandbox: bool = ..., uses_tools: bool = ...) -> None: ...

class StartAgent(_message.Message):
    __slots__ = ("harness", "prompt", "sandbox")
    HARNESS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    harness: _task_pb2.Plugin
    prompt: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    sandbox: _runtime_pb2.Sandbox
    def __init__(self, harness: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., prompt: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., sandbox: _Optional[_Union[_runtime_pb2.Sandbox, _Mapping]] = ...) -> None: ...

class AgentStarted(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AgentFinished(_message.Message):
    __slots__ = ("sandbox_died",)
    SANDBOX_DIED_FIELD_NUMBER: _ClassVar[int]
    sandbox_died: bool
    def __init__(self, sandbox_died: bool = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("id", "after", "messages", "tools", "sampling")
    ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    id: int
    after: int
    messages: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    tools: ToolList
    sampling: _trace_pb2.Sampling
    def __init__(self, id: _Optional[int] = ..., after: _Optional[int] = ..., messages: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., tools: _Optional[_Union[ToolList, _Mapping]] = ..., sampling: _Optional[_Union[_trace_pb2.Sampling, _Mapping]] = ...) -> None: ...

class ToolList(_message.Message):
    __slots__ = ("tools",)
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Tool]
    def __init__(self, tools: _Optional[_Iterable[_Union[_trace_pb2.Tool, _Mapping]]] = ...) -> None: ...

class ModelReply(_message.Message):
    __slots__ = ("id", "rejection", "node", "message", "finish_reason")
    ID_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    id: int
    rejection: str
    node: int
    message: _trace_pb2.Message
    finish_reason: _trace_pb2.FinishReason
    def __init__(self, id: _Optional[int] = ..., rejection: _Optional[str] = ..., node: _Optional[int] = ..., message: _Optional[_Union[_trace_pb2.Message, _Mapping]] = ..., finish_reason: _Optional[_Union[_trace_pb2.FinishReason, str]] = ...) -> None: ...
