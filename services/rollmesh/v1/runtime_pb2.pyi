from rollmesh.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Sandbox(_message.Message):
    __slots__ = ("id", "workdir", "replica", "server_name", "bundle_folder", "private_folder", "is_isolated", "has_users", "image", "sidecars", "hostnames")
    class SidecarsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Sandbox
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    WORKDIR_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    SERVER_NAME_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FOLDER_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_FOLDER_FIELD_NUMBER: _ClassVar[int]
    IS_ISOLATED_FIELD_NUMBER: _ClassVar[int]
    HAS_USERS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SIDECARS_FIELD_NUMBER: _ClassVar[int]
    HOSTNAMES_FIELD_NUMBER: _ClassVar[int]
    id: str
    workdir: str
    replica: str
    server_name: str
    bundle_folder: str
    private_folder: str
    is_isolated: bool
    has_users: bool
    image: ImageDefaults
    sidecars: _containers.MessageMap[str, Sandbox]
    hostnames: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., workdir: _Optional[str] = ..., replica: _Optional[str] = ..., server_name: _Optional[str] = ..., bundle_folder: _Optional[str] = ..., private_folder: _Optional[str] = ..., is_isolated: bool = ..., has_users: bool = ..., image: _Optional[_Union[ImageDefaults, _Mapping]] = ..., sidecars: _Optional[_Mapping[str, Sandbox]] = ..., hostnames: _Optional[_Iterable[str]] = ...) -> None: ...

class ImageDefaults(_message.Message):
    __slots__ = ("entrypoint", "command", "user", "healthcheck_json", "program_is_unknown")
    ENTRYPOINT_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    HEALTHCHECK_JSON_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_IS_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    entrypoint: _containers.RepeatedScalarFieldContainer[str]
    command: _containers.RepeatedScalarFieldContainer[str]
    user: str
    healthcheck_json: str
    program_is_unknown: bool
    def __init__(self, entrypoint: _Optional[_Iterable[str]] = ..., command: _Optional[_Iterable[str]] = ..., user: _Optional[str] = ..., healthcheck_json: _Optional[str] = ..., program_is_unknown: bool = ...) -> None: ...

class Bundle(_message.Message):
    __slots__ = ("name", "conda", "npm", "pip")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONDA_FIELD_NUMBER: _ClassVar[int]
    NPM_FIELD_NUMBER: _ClassVar[int]
    PIP_FIELD_NUMBER: _ClassVar[int]
    name: str
    conda: _containers.RepeatedScalarFieldContainer[str]
    npm: _containers.RepeatedScalarFieldContainer[str]
    pip: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., conda: _Optional[_Iterable[str]] = ..., npm: _Optional[_Iterable[str]] = ..., pip: _Optional[_Iterable[str]] = ...) -> None: ...

class DescribeRuntimeRequest(_message.Message):
    __slots__ = ("runtime",)
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    runtime: _task_pb2.Plugin
    def __init__(self, runtime: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ...) -> None: ...

class DescribeRuntimeResponse(_message.Message):
    __slots__ = ("runtime",)
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    runtime: _task_pb2.Plugin
    def __init__(self, runtime: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ...) -> None: ...

class CreateSandboxRequest(_message.Message):
    __slots__ = ("runtime", "image", "owner", "lease_seconds", "spec", "build_digest", "services", "bundle", "sidecars", "fixed")
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    BUILD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    SIDECARS_FIELD_NUMBER: _ClassVar[int]
    FIXED_FIELD_NUMBER: _ClassVar[int]
    runtime: _task_pb2.Plugin
    image: str
    owner: str
    lease_seconds: float
    spec: _task_pb2.SandboxSpec
    build_digest: str
    services: _containers.RepeatedScalarFieldContainer[str]
    bundle: Bundle
    sidecars: _containers.RepeatedCompositeFieldContainer[_task_pb2.Sidecar]
    fixed: _task_pb2.SandboxSpec
    def __init__(self, runtime: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., image: _Optional[str] = ..., owner: _Optional[str] = ..., lease_seconds: _Optional[float] = ..., spec: _Optional[_Union[_task_pb2.SandboxSpec, _Mapping]] = ..., build_digest: _Optional[str] = ..., services: _Optional[_Iterable[str]] = ..., bundle: _Optional[_Union[Bundle, _Mapping]] = ..., sidecars: _Optional[_Iterable[_Union[_task_pb2.Sidecar, _Mapping]]] = ..., fixed: _Optional[_Union[_task_pb2.SandboxSpec, _Mapping]] = ...) -> None: ...

class BuildImageRequest(_message.Message):
    __slots__ = ("runtime", "digest", "dockerfile", "data")
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DOCKERFILE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    runtime: _task_pb2.Plugin
    digest: str
    dockerfile: str
    data: bytes
    def __init__(self, runtime: _Optional[_Union[_task_pb2.Plugin, _Mapping]] = ..., digest: _Optional[str] = ..., dockerfile: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class BuildImageResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CreateSandboxResponse(_message.Message):
    __slots__ = ("sandbox",)
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...

class RenewLeasesRequest(_message.Message):
    __slots__ = ("sandbox_ids", "lease_seconds")
    SANDBOX_IDS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    sandbox_ids: _containers.RepeatedScalarFieldContainer[str]
    lease_seconds: float
    def __init__(self, sandbox_ids: _Optional[_Iterable[str]] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class RenewLeasesResponse(_message.Message):
    __slots__ = ("missing_ids", "free_capacity")
    MISSING_IDS_FIELD_NUMBER: _ClassVar[int]
    FREE_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    missing_ids: _containers.RepeatedScalarFieldContainer[str]
    free_capacity: int
    def __init__(self, missing_ids: _Optional[_Iterable[str]] = ..., free_capacity: _Optional[int] = ...) -> None: ...

class DestroySandboxRequest(_message.Message):
    __slots__ = ("sandbox_id",)
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    def __init__(self, sandbox_id: _Optional[str] = ...) -> None: ...

class DestroySandboxResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ExecRequest(_message.Message):
    __slots__ = ("command", "stdin")
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    command: Command
    stdin: bytes
    def __init__(self, command: _Optional[_Union[Command, _Mapping]] = ..., stdin: _Optional[bytes] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("sandbox_id", "argv", "cwd", "env", "timeout_seconds", "max_output_bytes", "merge_stderr", "no_stdin", "user", "connect")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    ARGV_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MERGE_STDERR_FIELD_NUMBER: _ClassVar[int]
    NO_STDIN_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    CONNECT_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    argv: _containers.RepeatedScalarFieldContainer[str]
    cwd: str
    env: _containers.ScalarMap[str, str]
    timeout_seconds: float
    max_output_bytes: int
    merge_stderr: bool
    no_stdin: bool
    user: str
    connect: str
    def __init__(self, sandbox_id: _Optional[str] = ..., argv: _Optional[_Iterable[str]] = ..., cwd: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., timeout_seconds: _Optional[float] = ..., max_output_bytes: _Optional[int] = ..., merge_stderr: bool = ..., no_stdin: bool = ..., user: _Optional[str] = ..., connect: _Optional[str] = ...) -> None: ...

class ExecResponse(_message.Message):
    __slots__ = ("stdout", "stderr", "exit")
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    stdout: bytes
    stderr: bytes
    exit: Exit
    def __init__(self, stdout: _Optional[bytes] = ..., stderr: _Optional[bytes] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ...) -> None: ...

class Exit(_message.Message):
    __slots__ = ("code", "timed_out", "truncated")
    CODE_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    code: int
    timed_out: bool
    truncated: bool
    def __init__(self, code: _Optional[int] = ..., timed_out: bool = ..., truncated: bool = ...) -> None: ...

class ReadFileRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class ReadFileResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class WriteFileRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "executable", "data", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    executable: bool
    data: bytes
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., executable: bool = ..., data: _Optional[bytes] = ..., user: _Optional[str] = ...) -> None: ...

class WriteFileResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReadArchiveRequest(_message.Message):
    __slots__ = ("sandbox_id", "folder", "name", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    folder: str
    name: str
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., folder: _Optional[str] = ..., name: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class ReadArchiveResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class WriteArchiveRequest(_message.Message):
    __slots__ = ("sandbox_id", "folder", "remove", "data", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    folder: str
    remove: str
    data: bytes
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., folder: _Optional[str] = ..., remove: _Optional[str] = ..., data: _Optional[bytes] = ..., user: _Optional[str] = ...) -> None: ...

class WriteArchiveResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetNetworkRequest(_message.Message):
    __slots__ = ("sandbox_id", "network")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    network: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sandbox_id: _Optional[str] = ..., network: _Optional[_Iterable[str]] = ...) -> None: ...

class SetNetworkResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class UpdateSandboxRequest(_message.Message):
    __slots__ = ("sandbox_id", "user", "env", "network", "secrets")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SecretsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    user: str
    env: _containers.ScalarMap[str, str]
    network: _containers.RepeatedScalarFieldContainer[str]
    secrets: _containers.ScalarMap[str, str]
    def __init__(self, sandbox_id: _Optional[str] = ..., user: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., network: _Optional[_Iterable[str]] = ..., secrets: _Optional[_Mapping[str, str]] = ...) -> None: ...

class UpdateSandboxResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SpawnRequest(_message.Message):
    __slots__ = ("command",)
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    command: Command
    def __init__(self, command: _Optional[_Union[Command, _Mapping]] = ...) -> None: ...

class SpawnResponse(_message.Message):
    __slots__ = ("number",)
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: int
    def __init__(self, number: _Optional[int] = ...) -> None: ...

class PollRequest(_message.Message):
    __slots__ = ("sandbox_id", "number")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    number: int
    def __init__(self, sandbox_id: _Optional[str] = ..., number: _Optional[int] = ...) -> None: ...

class PollResponse(_message.Message):
    __slots__ = ("output", "exit")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    output: bytes
    exit: Exit
    def __init__(self, output: _Optional[bytes] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ...) -> None: ...

class OpenTunnelRequest(_message.Message):
    __slots__ = ("sandbox_id", "target")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    target: str
    def __init__(self, sandbox_id: _Optional[str] = ..., target: _Optional[str] = ...) -> None: ...

class OpenTunnelResponse(_message.Message):
    __slots__ = ("address",)
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    address: str
    def __init__(self, address: _Optional[str] = ...) -> None: ...
