"""Takes the place of Prime Intellect's client. Requests and answers are the SDK's own models."""

import datetime
from pathlib import Path

import prime_sandboxes as prime
from prime_sandboxes import AsyncSandboxClient, AsyncSandboxProcess
from prime_sandboxes.rpc_command_session import build_command_session_start_request

from tests.hosted import cloud
from tests.hosted.signatures import like

_ERRORS = {
    "down": lambda message: prime.APIError(f"HTTP 503: {message}"),
    "gone": lambda message: prime.SandboxNotRunningError("id", message=message),
    "image": lambda message: prime.SandboxImagePullError("id", message=message),
    "invalid": lambda message: prime.APIError(f"HTTP 422: {message}"),
    "key": prime.UnauthorizedError,
    "quota": lambda message: prime.APIError(f"HTTP 429: {message}"),
    "stream": prime.ProcessOutputLostError,
}
_STATES = {
    None: {"status": "RUNNING"},
    "idle": {"status": "TERMINATED", "termination_reason": "idle"},
    "lifetime": {"status": "TIMEOUT", "error_type": "TIMEOUT"},
    "memory": {"status": "ERROR", "error_type": "OOM_KILLED"},
    "preempted": {"status": "TERMINATED", "termination_reason": "preempted"},
    "removed": {"status": "TERMINATED"},
}


def install():
    prime.AsyncAPIClient.__init__ = None  # so that no real client can be made
    prime.AsyncSandboxClient = Client
    prime.CreateSandboxRequest.model_config["extra"] = "forbid"  # it would drop a misspelt field
    prime.CreateSandboxRequest.model_rebuild(force=True)


def described(number, ending=None):
    return prime.Sandbox(
        id=str(number),
        **dict.fromkeys(("name", "docker_image", "disk_mount_path"), "any"),
        **dict.fromkeys(("cpu_cores", "memory_gb", "disk_size_gb", "gpu_count"), 1),
        **dict.fromkeys(("created_at", "updated_at"), datetime.datetime.now()),
        timeout_minutes=60,
        **_STATES[ending],
    )


def network(allowlist):
    policy = {"allowlist": allowlist}
    return prime.EgressPolicyStatus(policy=policy, generation=1, applied_generation=1, applied=True)


async def _call(name, *arguments):
    try:
        return await cloud.call(name, *arguments)
    except cloud.Refusal as refusal:
        kind, message = refusal.args
        raise _ERRORS[kind](message) from None


class Client:
    @like(AsyncSandboxClient.__init__)
    def __init__(self, given):
        self._key = given.api_key

    @like(AsyncSandboxClient.list)
    async def list(self, given):
        await _call("log_in", self._key)
        return prime.SandboxListResponse(sandboxes=[], page=1, per_page=1, has_next=False)

    @like(AsyncSandboxClient.create)
    async def create(self, given):
        request = given.request
        assert type(request) is prime.CreateSandboxRequest
        idle_minutes = request.idle_timeout_minutes
        return described(await _call("create", request.docker_image, request, idle_minutes))

    @like(AsyncSandboxClient.wait_for_creation)
    async def wait_for_creation(self, given):
        if ending := await _call("status", int(given.sandbox_id)):
            raise prime.SandboxNotRunningError(given.sandbox_id, ending)

    @like(AsyncSandboxClient.get)
    async def get(self, given):
        return described(given.sandbox_id, await _call("status", int(given.sandbox_id)))

    @like(AsyncSandboxClient.get_network)
    async def get_network(self, given):
        return network(await _call("allowlist", int(given.sandbox_id)))

    @like(AsyncSandboxClient.upload_file)
    async def upload_file(self, given):
        data = Path(given.local_file_path).read_bytes()
        await _call("upload", int(given.sandbox_id), given.file_path, data)

    @like(AsyncSandboxClient.open_process)
    async def open_process(self, given):
        spec = build_command_session_start_request(
            command=given.command, working_dir=given.working_dir, env=given.env, user=given.user
        ).command
        number = int(given.sandbox_id)
        return _Process(number, await _call("start", number, [spec.cmd, *spec.args]))

    @like(AsyncSandboxClient.delete)
    async def delete(self, given):
        await _call("remove", int(given.sandbox_id))

    @like(AsyncSandboxClient.aclose)
    async def aclose(self, given):
        self._key = None


class _Process:
    def __init__(self, *which):
        self._which = which
        self.stdout, self.stderr = self._output("stdout"), self._output("stderr")

    async def _output(self, stream):
        while data := await _call("read", *self._which, stream):
            yield data

    @like(AsyncSandboxProcess.write_stdin)
    async def write_stdin(self, given):
        await _call("write", *self._which, given.data)

    @like(AsyncSandboxProcess.wait)
    async def wait(self, given):
        return await _call("wait", *self._which)

    @like(AsyncSandboxProcess.detach)
    async def detach(self, given):
        self._which = None
