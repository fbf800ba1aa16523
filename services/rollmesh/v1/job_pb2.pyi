from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobControl(_message.Message):
    __slots__ = ("id", "open", "alone", "cancel", "beside", "environment", "owner")
    ID_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    ALONE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    BESIDE_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    id: int
    open: bool
    alone: bool
    cancel: bool
    beside: int
    environment: Environment
    owner: str
    def __init__(self, id: _Optional[int] = ..., open: bool = ..., alone: bool = ..., cancel: bool = ..., beside: _Optional[int] = ..., environment: _Optional[_Union[Environment, _Mapping]] = ..., owner: _Optional[str] = ...) -> None: ...

class Environment(_message.Message):
    __slots__ = ("source", "index", "lock", "loop_on_main_thread")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LOCK_FIELD_NUMBER: _ClassVar[int]
    LOOP_ON_MAIN_THREAD_FIELD_NUMBER: _ClassVar[int]
    source: str
    index: str
    lock: _containers.RepeatedScalarFieldContainer[str]
    loop_on_main_thread: bool
    def __init__(self, source: _Optional[str] = ..., index: _Optional[str] = ..., lock: _Optional[_Iterable[str]] = ..., loop_on_main_thread: bool = ...) -> None: ...

class JobStatus(_message.Message):
    __slots__ = ("id", "ended", "failure", "suspect", "refusal")
    ID_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SUSPECT_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    id: int
    ended: bool
    failure: _trace_pb2.Failure
    suspect: bool
    refusal: int
    def __init__(self, id: _Optional[int] = ..., ended: bool = ..., failure: _Optional[_Union[_trace_pb2.Failure, _Mapping]] = ..., suspect: bool = ..., refusal: _Optional[int] = ...) -> None: ...

class Fragment(_message.Message):
    __slots__ = ("data", "last")
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    last: bool
    def __init__(self, data: _Optional[bytes] = ..., last: bool = ...) -> None: ...
