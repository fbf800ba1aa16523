"""As much of Modal's two gRPC services as its real client needs for our calls."""

import base64
import functools
import json
import socket
import time
from contextlib import asynccontextmanager

from google.protobuf.message_factory import GetMessageClass
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2, task_command_router_pb2

from tests.hosted.cloud import Refusal
from tests.hosted.modal_stand_in import status_of

_STATUSES = {
    "down": Status.UNIMPLEMENTED,  # one that the SDK does not try again
    "gone": Status.FAILED_PRECONDITION,
    "invalid": Status.INVALID_ARGUMENT,
    "key": Status.UNAUTHENTICATED,
    "quota": Status.RESOURCE_EXHAUSTED,
    "stream": Status.DATA_LOSS,
}
_DONE = {"status": "GENERIC_STATUS_SUCCESS"}


def _number(id):
    return int(id.partition("-")[2])


class Service:
    """A method takes the request, or all of a stream of them, and gives the response's fields."""

    def __init__(self, cloud, url):
        self._call, self._url = cloud.call, url
        self._programs = {}

    def __mapping__(self):
        services = [api_pb2.DESCRIPTOR, task_command_router_pb2.DESCRIPTOR]
        methods = [
            m for file in services for s in file.services_by_name.values() for m in s.methods
        ]
        return {
            f"/{method.containing_service.full_name}/{method.name}": Handler(
                functools.partial(self._answer, method),
                Cardinality((method.client_streaming, method.server_streaming)),
                GetMessageClass(method.input_type),
                GetMessageClass(method.output_type),
            )
            for method in methods
            if hasattr(self, method.name)
        }

    async def _answer(self, method, stream):
        requests, response = [each async for each in stream], GetMessageClass(method.output_type)
        try:
            if method.name == "AppGetOrCreate":
                await self._call("log_in", stream.metadata["x-modal-token-secret"])
            answer = getattr(self, method.name)(*requests)
            if method.server_streaming:
                async for fields in answer:
                    await stream.send_message(response(**fields))
            else:
                await stream.send_message(response(**await answer or {}))
        except Refusal as refusal:
            raise GRPCError(_STATUSES[refusal.args[0]], refusal.args[1]) from None

    async def AppGetOrCreate(self, request):
        return {"app_id": f"ap-{request.app_name}"}

    async def EnvironmentGetOrCreate(self, request):
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    async def AuthTokenGet(self, request):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 3600}).encode())
        return {"token": f"dummy.{claims.decode()}.dummy"}

    async def ImageGetOrCreate(self, request):
        if bases := request.image.base_images:
            return {"image_id": bases[0].image_id, "result": _DONE}
        name = request.image.dockerfile_commands[0].removeprefix("FROM ")
        return {"image_id": f"im-{name}", "result": _DONE}

    async def SandboxCreateV2(self, request):
        image, idle = request.definition.image_id[3:], request.definition.idle_timeout_secs / 60
        number = await self._call("create", image, request, idle)
        access = {"url": self._url, "jwt": "dummy"}
        ids = {"sandbox_id": f"sb-{number}", "task_id": f"ta-{number}"}
        return {**ids, "command_router_access": access}

    async def SandboxGetStatus(self, request):
        return {"status": status_of(await self._call("status", _number(request.sandbox_id)))}

    async def SandboxTerminateV2(self, request):
        await self._call("remove", _number(request.sandbox_id))

    async def TaskExecStart(self, request):
        number, argv = _number(request.task_id), list(request.command_args)
        if argv[0].endswith("modal-sandbox-fs-tools"):
            argv = ["sh", "-c", 'cat >"$0"', json.loads(argv[1])["WriteFile"]["path"]]
        self._programs[request.exec_id] = number, await self._call("start", number, argv)

    async def TaskExecStdinWrite(self, request):
        await self._call("write", *self._programs[request.exec_id], request.data)

    async def TaskExecStdinWriteStream(self, first, *rest):
        program = self._programs[first.start.exec_id]
        await self._call("write", *program, b"".join(each.data for each in rest))
        await self._call("end_input", *program)

    async def TaskExecStdioRead(self, request):
        is_stdout = task_command_router_pb2.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        stream = "stdout" if request.file_descriptor == is_stdout else "stderr"
        while data := await self._call("read", *self._programs[request.exec_id], stream):
            yield {"data": data}

    async def TaskExecWait(self, request):
        return {"code": await self._call("wait", *self._programs[request.exec_id])}


@asynccontextmanager
async def serving(cloud):
    """Gives the variables that point the SDK here."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = Server([Service(cloud, url)])
    await server.start(sock=listener)
    try:
        yield {"MODAL_SERVER_URL": url}
    finally:
        server.close()
