from rollmesh.v1 import job_pb2 as _job_pb2
from rollmesh.v1 import runtime_pb2 as _runtime_pb2
from rollmesh.v1 import task_pb2 as _task_pb2
from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RunTasksRequest(_message.Message):
    __slots__ = ("items", "fragment")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[TasksetInput]
    fragment: _job_pb2.Fragment
    def __init__(self, items: _Optional[_Iterable[_Union[TasksetInput, _Mapping]]] = ..., fragment: _Optional[_Union[_job_pb2.Fragment, _Mapping]] = ...) -> None: ...

class RunTasksResponse(_message.Message):
    __slots__ = ("items", "fragment", "free_capacity", "stalled_seconds")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    FREE_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    STALLED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[TasksetOutput]
    fragment: _job_pb2.Fragment
    free_capacity: int
    stalled_seconds: float
    def __init__(self, items: _Optional[_Iterable[_Union[TasksetOutput, _Mapping]]] = ..., fragment: _Optional[_Union[_job_pb2.Fragment, _Mapping]] = ..., free_capacity: _Optional[int] = ..., stalled_seconds: _Optional[float] = ...) -> None: ...

class TasksetInput(_message.Message):
    __slots__ = ("job", "describe", "check", "list", "next", "setup", "finalize", "build", "intercept", "tool_call", "judge_reply", "play", "report", "solve", "pin", "news")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    FINALIZE_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    INTERCEPT_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_FIELD_NUMBER: _ClassVar[int]
    JUDGE_REPLY_FIELD_NUMBER: _ClassVar[int]
    PLAY_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    SOLVE_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    NEWS_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobControl
    describe: DescribeTaskset
    check: CheckRows
    list: OpenListing
    next: int
    setup: SetupTask
    finalize: _trace_pb2.Trace
    build: SendBuild
    intercept: Intercept
    tool_call: _trace_pb2.ToolCall
    judge_reply: _trace_pb2.JudgeCall
    play: SetupTask
    report: Report
    solve: bool
    pin: _task_pb2.Plugin
    news: _trace_pb2.Trace
    def __init__(self, job: _Optional[_Union[_job_pb2.JobControl, _Mapping]] = ..., describe: _Optional[_Union[DescribeTaskset, _Mapping]] = ..., check: _Optional[_Union[CheckRows, _Mapping]] = ..., list: _Optional[_Union[OpenListing, _Mapping]] = ..., next: _Optional[int] = ..., setup: _Optional[_Union[SetupTask, _Mapping]] = ..., finalize: _Optional[_Union[_trace_pb2.Trace, _Mapping]] = ..., build: _Optional[_Union[SendBuild, _Mapping]] = ..., intercept: _Optional[_Union[Intercept, _Mapping]] = ..., tool_call: _Optional[_Union[_trace_pb2.ToolCall, _Mapping]] = ..., judge_reply: _Optional[_Union[_trace_pb2.JudgeCall, _Mapping]] = ..., play: _Optional[_Union[SetupTask, _Mapping]] = ..., report: _Optional[_Union[Report, _Mapping]] = ..., solve: bool = ..., pin: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., news: _Optional[_Union[_trace_pb2.Trace, _Mapping]] = ...) -> None: ...

class TasksetOutput(_message.Message):
    __slots__ = ("job", "description", "page", "outcome", "intercepted", "tool_result", "judge_call", "order", "played", "solution", "pinned", "overran")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    INTERCEPTED_FIELD_NUMBER: _ClassVar[int]
    TOOL_RESULT_FIELD_NUMBER: _ClassVar[int]
    JUDGE_CALL_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    PLAYED_FIELD_NUMBER: _ClassVar[int]
    SOLUTION_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    OVERRAN_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobStatus
    description: DescribeTaskset
    page: TaskPage
    outcome: HookOutcome
    intercepted: Intercepted
    tool_result: _trace_pb2.ToolResult
    judge_call: _trace_pb2.JudgeCall
    order: Order
    played: Played
    solution: _trace_pb2.Message
    pinned: _task_pb2.Plugin
    overran: bool
    def __init__(self, job: _Optional[_Union[_job_pb2.JobStatus, _Mapping]] = ..., description: _Optional[_Union[DescribeTaskset, _Mapping]] = ..., page: _Optional[_Union[TaskPage, _Mapping]] = ..., outcome: _Optional[_Union[HookOutcome, _Mapping]] = ..., intercepted: _Optional[_Union[Intercepted, _Mapping]] = ..., tool_result: _Optional[_Union[_trace_pb2.ToolResult, _Mapping]] = ..., judge_call: _Optional[_Union[_trace_pb2.JudgeCall, _Mapping]] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., played: _Optional[_Union[Played, _Mapping]] = ..., solution: _Optional[_Union[_trace_pb2.Message, _Mapping]] = ..., pinned: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., overran: bool = ...) -> None: ...

class DescribeTaskset(_message.Message):
    __slots__ = ("taskset", "plugged")
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    PLUGGED_FIELD_NUMBER: _ClassVar[int]
    taskset: _task_pb2.Plugin
    plugged: _containers.RepeatedCompositeFieldContainer[_task_pb2.Hook]
    def __init__(self, taskset: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., plugged: _Optional[_Iterable[_Union[_task_pb2.Hook, _Mapping]]] = ...) -> None: ...

class CheckRows(_message.Message):
    __slots__ = ("taskset", "rows", "plugged")
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PLUGGED_FIELD_NUMBER: _ClassVar[int]
    taskset: _task_pb2.Plugin
    rows: _containers.RepeatedCompositeFieldContainer[_task_pb2.Task]
    plugged: _containers.RepeatedCompositeFieldContainer[_task_pb2.Hook]
    def __init__(self, taskset: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., rows: _Optional[_Iterable[_Union[_task_pb2.Task, _Mapping]]] = ..., plugged: _Optional[_Iterable[_Union[_task_pb2.Hook, _Mapping]]] = ...) -> None: ...

class OpenListing(_message.Message):
    __slots__ = ("taskset", "split", "shuffle_seed", "offset", "plugged")
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_SEED_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PLUGGED_FIELD_NUMBER: _ClassVar[int]
    taskset: _task_pb2.Plugin
    split: _task_pb2.Split
    shuffle_seed: int
    offset: int
    plugged: _containers.RepeatedCompositeFieldContainer[_task_pb2.Hook]
    def __init__(self, taskset: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., split: _Optional[_Union[_task_pb2.Split, str]] = ..., shuffle_seed: _Optional[int] = ..., offset: _Optional[int] = ..., plugged: _Optional[_Iterable[_Union[_task_pb2.Hook, _Mapping]]] = ...) -> None: ...

class TaskPage(_message.Message):
    __slots__ = ("tasks",)
    TASKS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[_task_pb2.Task]
    def __init__(self, tasks: _Optional[_Iterable[_Union[_task_pb2.Task, _Mapping]]] = ...) -> None: ...

class SetupTask(_message.Message):
    __slots__ = ("task", "sandbox", "hook_seconds", "object", "seat")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    HOOK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    sandbox: _runtime_pb2.Sandbox
    hook_seconds: float
    object: int
    seat: str
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., sandbox: _Optional[_Union[_runtime_pb2.Sandbox, _Mapping]] = ..., hook_seconds: _Optional[float] = ..., object: _Optional[int] = ..., seat: _Optional[str] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("id", "seat", "say", "lend", "end", "overran", "died")
    ID_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    SAY_FIELD_NUMBER: _ClassVar[int]
    LEND_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    OVERRAN_FIELD_NUMBER: _ClassVar[int]
    DIED_FIELD_NUMBER: _ClassVar[int]
    id: int
    seat: SeatAgent
    say: _trace_pb2.Message
    lend: LendSandbox
    end: bool
    overran: bool
    died: bool
    def __init__(self, id: _Optional[int] = ..., seat: _Optional[_Union[SeatAgent, _Mapping]] = ..., say: _Optional[_Union[_trace_pb2.Message, _Mapping]] = ..., lend: _Optional[_Union[LendSandbox, _Mapping]] = ..., end: bool = ..., overran: bool = ..., died: bool = ...) -> None: ...

class SeatAgent(_message.Message):
    __slots__ = ("seat", "task", "object", "sandbox", "talk")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    TALK_FIELD_NUMBER: _ClassVar[int]
    seat: str
    task: _task_pb2.Task
    object: int
    sandbox: int
    talk: bool
    def __init__(self, seat: _Optional[str] = ..., task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., object: _Optional[int] = ..., sandbox: _Optional[int] = ..., talk: bool = ...) -> None: ...

class LendSandbox(_message.Message):
    __slots__ = ("task", "artifacts_of")
    TASK_FIELD_NUMBER: _ClassVar[int]
    ARTIFACTS_OF_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    artifacts_of: int
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., artifacts_of: _Optional[int] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("id", "sandbox", "news", "reply", "trace")
    ID_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    NEWS_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    id: int
    sandbox: _runtime_pb2.Sandbox
    news: _trace_pb2.Trace
    reply: str
    trace: _trace_pb2.Trace
    def __init__(self, id: _Optional[int] = ..., sandbox: _Optional[_Union[_runtime_pb2.Sandbox, _Mapping]] = ..., news: _Optional[_Union[_trace_pb2.Trace, _Mapping]] = ..., reply: _Optional[str] = ..., trace: _Optional[_Union[_trace_pb2.Trace, _Mapping]] = ...) -> None: ...

class Played(_message.Message):
    __slots__ = ("task", "traces", "floored")
    TASK_FIELD_NUMBER: _ClassVar[int]
    TRACES_FIELD_NUMBER: _ClassVar[int]
    FLOORED_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    traces: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Trace]
    floored: str
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., traces: _Optional[_Iterable[_Union[_trace_pb2.Trace, _Mapping]]] = ..., floored: _Optional[str] = ...) -> None: ...

class SendBuild(_message.Message):
    __slots__ = ("build", "runtime", "replica", "server_name")
    BUILD_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    SERVER_NAME_FIELD_NUMBER: _ClassVar[int]
    build: _task_pb2.Build
    runtime: _task_pb2.Plugin
    replica: str
    server_name: str
    def __init__(self, build: _Optional[_Union[_task_pb2.Build, _Mapping]] = ..., runtime: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., replica: _Optional[str] = ..., server_name: _Optional[str] = ...) -> None: ...

class HookOutcome(_message.Message):
    __slots__ = ("task", "info_json", "scores", "floored", "tools")
    TASK_FIELD_NUMBER: _ClassVar[int]
    INFO_JSON_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    FLOORED_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    info_json: str
    scores: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Score]
    floored: str
    tools: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Tool]
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., info_json: _Optional[str] = ..., scores: _Optional[_Iterable[_Union[_trace_pb2.Score, _Mapping]]] = ..., floored: _Optional[str] = ..., tools: _Optional[_Iterable[_Union[_trace_pb2.Tool, _Mapping]]] = ...) -> None: ...

class Intercept(_message.Message):
    __slots__ = ("reply", "parent", "messages", "new")
    REPLY_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    reply: int
    parent: int
    messages: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Message]
    new: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, reply: _Optional[int] = ..., parent: _Optional[int] = ..., messages: _Optional[_Iterable[_Union[_trace_pb2.Message, _Mapping]]] = ..., new: _Optional[_Iterable[int]] = ...) -> None: ...

class Intercepted(_message.Message):
    __slots__ = ("interventions",)
    INTERVENTIONS_FIELD_NUMBER: _ClassVar[int]
    interventions: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Intervention]
    def __init__(self, interventions: _Optional[_Iterable[_Union[_trace_pb2.Intervention, _Mapping]]] = ...) -> None: ...
