"""Takes the place of each call that would reach Modal. The SDK's own code builds the request."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import modal
from modal import exception, io_streams
from modal._image import _Image
from modal.app import _App
from modal.client import _Client
from modal.config import config
from modal.container_process import _ContainerProcess
from modal.sandbox import _common
from modal.sandbox._filesystem import _SandboxFilesystem
from modal.sandbox._sandbox import _Sandbox
from modal.secret import _Secret
from modal.types import SandboxStatus
from modal_proto import api_pb2

from tests.hosted import cloud
from tests.hosted.signatures import like

_ERRORS = {
    "down": exception.ServiceError,
    "gone": exception.ConflictError,
    "image": lambda message: exception.ImageBuildError(message, "im-1"),
    "invalid": exception.InvalidError,
    "key": exception.AuthError,
    "quota": exception.ResourceExhaustedError,
    "stream": ConnectionError,  # the SDK lets this one through as it is
}
_REASONS = {
    "idle": "IDLE_TIMEOUT",
    "killed": "FAILED",
    "lifetime": "TIMEOUT",
    "memory": "MEMORY_LIMIT",
    "preempted": "PREEMPTED",
    "removed": "USER_TERMINATED",
}


def install():
    _Client.__init__ = None  # so that no real client can be made
    modal.App = SimpleNamespace(lookup=SimpleNamespace(aio=_look_up))
    modal.Image, modal.Sandbox, modal.Secret = Image, Sandbox, Secret


def status_of(ending):
    status = api_pb2.SandboxStatus(state="STATE_READY", is_running=True)
    if ending:
        reason = f"TERMINATION_REASON_{_REASONS[ending]}"
        status = api_pb2.SandboxStatus(
            state="STATE_TERMINATED", termination_reason=reason, exit_code=137
        )
    return status


class only_aio:
    """The blocking form would hold up the runtime's event loop, so it is not on offer."""

    def __init__(self, method):
        self._method = method

    def __get__(self, instance, owner):
        return SimpleNamespace(aio=self._method.__get__(instance, owner))


async def _call(name, *arguments):
    try:
        return await cloud.call(name, *arguments)
    except cloud.Refusal as refusal:
        kind, message = refusal.args
        raise _ERRORS[kind](message) from None


@like(_App.lookup)
async def _look_up(given):
    await _call("log_in", config.get("token_secret"))
    return SimpleNamespace(name=given.name)


class Secret:
    @staticmethod
    @like(_Secret.from_name)
    def from_name(given):
        secret = Secret()
        secret.name = given.name
        return secret

    @only_aio
    @like(_Secret.hydrate)
    async def hydrate(self, given):
        if self.name != "registry":
            raise exception.NotFoundError(self.name)
        return self


class Image:
    _mount_layers = ()

    @staticmethod
    @like(_Image.from_registry)
    def from_registry(given):
        image = Image()
        image.object_id = given.tag
        return image

    @like(_Image.entrypoint)
    def entrypoint(self, given):
        return self


class Sandbox:
    def __init__(self, number):
        self._number = number
        self.filesystem = _Filesystem(number)

    @only_aio
    @staticmethod
    @like(_Sandbox.create)
    async def create(given):
        names = {field.name for field in dataclasses.fields(_common.SandboxCreateArgs)}
        asked = _common.SandboxCreateArgs(**{k: v for k, v in vars(given).items() if k in names})
        request = api_pb2.SandboxCreateV2Request(
            app_id=given.app.name,
            definition=_common.SandboxCreateCommon(asked, secrets=[]).definition(
                cloud_bucket_mounts=[]
            ),
            tags=_common.tag_protos(given.tags),
        )
        idle_minutes = request.definition.idle_timeout_secs / 60
        sent = request.SerializeToString()
        return Sandbox(await _call("create", given.image.object_id, sent, idle_minutes))

    @only_aio
    @like(_Sandbox.exec)
    async def exec(self, given):
        _common._validate_exec_args(given.args)
        assert not (given.text or given.pty), "Only bytes are exact"
        return _Process(self._number, await _call("start", self._number, given.args))

    @only_aio
    @like(_Sandbox.status)
    async def status(self, given):
        return SandboxStatus._from_proto(status_of(await _call("status", self._number)))

    @only_aio
    @like(_Sandbox.terminate)
    async def terminate(self, given):
        await _call("remove", self._number)

    @only_aio
    @like(_Sandbox.detach)
    async def detach(self, given):
        self._number = None


class _Filesystem:
    def __init__(self, number):
        self._number = number

    @only_aio
    @like(_SandboxFilesystem.copy_from_local)
    async def copy_from_local(self, given):
        await _call("upload", self._number, given.remote_path, Path(given.local_path).read_bytes())


class _Process:
    def __init__(self, *which):
        self._which = which
        self.stdin = _Input(which)
        self.stdout, self.stderr = self._output("stdout"), self._output("stderr")

    async def _output(self, stream):
        while data := await _call("read", *self._which, stream):
            yield data

    @only_aio
    @like(_ContainerProcess.wait)
    async def wait(self, given):
        return await _call("wait", *self._which)


class _Input(io_streams._StreamWriterThroughCommandRouterBuffer):
    """The SDK's own buffer, with its limit."""

    def __init__(self, which):
        super().__init__()
        self._which = which

    @only_aio
    @like(io_streams._StreamWriter.drain)
    async def drain(self, given):
        await super().drain()

    async def stdin_write(self, data, eof):
        await _call("write", *self._which, data)
