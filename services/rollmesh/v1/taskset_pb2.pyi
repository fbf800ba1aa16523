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
    __slots__ = ("job", "describe", "check", "list", "next", "setup", "finalize", "build")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    FINALIZE_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobControl
    describe: _task_pb2.Plugin
    check: CheckRows
    list: OpenListing
    next: int
    setup: SetupTask
    finalize: _trace_pb2.Trace
    build: SendBuild
    def __init__(self, job: _Optional[_Union[_job_pb2.JobControl, _Mapping]] = ..., describe: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., check: _Optional[_Union[CheckRows, _Mapping]] = ..., list: _Optional[_Union[OpenListing, _Mapping]] = ..., next: _Optional[int] = ..., setup: _Optional[_Union[SetupTask, _Mapping]] = ..., finalize: _Optional[_Union[_trace_pb2.Trace, _Mapping]] = ..., build: _Optional[_Union[SendBuild, _Mapping]] = ...) -> None: ...

class TasksetOutput(_message.Message):
    __slots__ = ("job", "description", "page", "outcome")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobStatus
    description: _task_pb2.Plugin
    page: TaskPage
    outcome: HookOutcome
    def __init__(self, job: _Optional[_Union[_job_pb2.JobStatus, _Mapping]] = ..., description: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., page: _Optional[_Union[TaskPage, _Mapping]] = ..., outcome: _Optional[_Union[HookOutcome, _Mapping]] = ...) -> None: ...

class CheckRows(_message.Message):
    __slots__ = ("taskset", "rows")
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    taskset: _task_pb2.Plugin
    rows: _containers.RepeatedCompositeFieldContainer[_task_pb2.Task]
    def __init__(self, taskset: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., rows: _Optional[_Iterable[_Union[_task_pb2.Task, _Mapping]]] = ...) -> None: ...

class OpenListing(_message.Message):
    __slots__ = ("taskset", "split", "shuffle_seed", "offset")
    TASKSET_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_SEED_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    taskset: _task_pb2.Plugin
    split: _task_pb2.Split
    shuffle_seed: int
    offset: int
    def __init__(self, taskset: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., split: _Optional[_Union[_task_pb2.Split, str]] = ..., shuffle_seed: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class TaskPage(_message.Message):
    __slots__ = ("tasks",)
    TASKS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[_task_pb2.Task]
    def __init__(self, tasks: _Optional[_Iterable[_Union[_task_pb2.Task, _Mapping]]] = ...) -> None: ...

class SetupTask(_message.Message):
    __slots__ = ("task", "sandbox", "hook_seconds")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    HOOK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    sandbox: _runtime_pb2.Sandbox
    hook_seconds: float
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., sandbox: _Optional[_Union[_runtime_pb2.Sandbox, _Mapping]] = ..., hook_seconds: _Optional[float] = ...) -> None: ...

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
    __slots__ = ("task", "info_json", "scores", "floored")
    TASK_FIELD_NUMBER: _ClassVar[int]
    INFO_JSON_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    FLOORED_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    info_json: str
    scores: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Score]
    floored: str
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., info_json: _Optional[str] = ..., scores: _Optional[_Iterable[_Union[_trace_pb2.Score, _Mapping]]] = ..., floored: _Optional[str] = ...) -> None: ...
