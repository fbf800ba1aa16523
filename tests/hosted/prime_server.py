"""As much of Prime Intellect's API and gateway as its real client needs for our calls."""

import asyncio
import datetime
import json
import struct
from contextlib import asynccontextmanager, suppress

import prime_sandboxes as prime
from aiohttp import web
from prime_sandboxes._proto.command_session import command_session_pb2 as session

from tests.hosted.cloud import Refusal
from tests.hosted.prime_stand_in import described, network

_STATUSES = {"down": 500, "gone": 404, "invalid": 422, "key": 401, "quota": 429, "stream": 500}
_ENVELOPE = struct.Struct(">BI")  # of the Connect protocol: flags and a length
_END_OF_STREAM = 2


def _number(request):
    return int(request.match_info["id"])


def _model(model):
    return web.json_response(text=model.model_dump_json(by_alias=True))


class Service:
    def __init__(self, cloud):
        self._call = cloud.call
        self._programs = {}
        self.app = web.Application(client_max_size=1 << 30, middlewares=[self._refusing])
        api, commands = "/api/v1/sandbox", "/gateway/{id}/command_session.CommandSession"
        self.app.add_routes(
            [
                web.get(api, self.list),
                web.post(api, self.create),
                web.post(f"{api}/status:batchGet", self.statuses),
                web.get(f"{api}/{{id}}", self.get),
                web.delete(f"{api}/{{id}}", self.delete),
                web.post(f"{api}/{{id}}/auth", self.auth),
                web.get(f"{api}/{{id}}/egress-policy", self.network),
                web.post("/gateway/{id}/upload", self.upload),
                web.post(f"{commands}/Start", self.start),
                web.post(f"{commands}/SendInput", self.write),
            ]
        )

    @web.middleware
    async def _refusing(self, request, handler):
        try:
            return await handler(request)
        except Refusal as refusal:
            kind, message = refusal.args
            return web.json_response({"detail": message}, status=_STATUSES[kind])

    async def list(self, request):
        await self._call("log_in", request.headers["Authorization"].removeprefix("Bearer "))
        return _model(prime.SandboxListResponse(sandboxes=[], page=1, per_page=1, has_next=False))

    async def create(self, request):
        asked = prime.CreateSandboxRequest.model_validate(await request.json())
        idle = asked.idle_timeout_minutes
        return _model(described(await self._call("create", asked.docker_image, asked, idle)))

    async def statuses(self, request):
        ids = (await request.json())["sandbox_ids"]
        sandboxes = [described(id, await self._call("status", int(id))) for id in ids]
        statuses = [{"sandbox_id": each.id, "status": each.status} for each in sandboxes]
        return web.json_response({"statuses": statuses, "errors": []})

    async def get(self, request):
        return _model(described(_number(request), await self._call("status", _number(request))))

    async def delete(self, request):
        await self._call("remove", _number(request))
        return web.json_response({})

    async def auth(self, request):
        place = {"gateway_url": f"http://{request.host}", "user_ns": "gateway"}
        token = {"token": "dummy", "expires_at": "2999-01-01T00:00:00Z"}
        return web.json_response({**place, **token, "job_id": _number(request)})

    async def network(self, request):
        return _model(network(await self._call("allowlist", _number(request))))

    async def upload(self, request):
        path, data = request.query["path"], (await request.post())["file"].file.read()
        await self._call("upload", _number(request), path, data)
        now = datetime.datetime.now()
        return _model(prime.FileUploadResponse(success=True, path=path, size=0, timestamp=now))

    async def write(self, request):
        sent = session.SendInputRequest.FromString(await request.read())
        await self._call("write", *self._programs[sent.session.session_uuid], sent.input.stdin)
        return web.Response(content_type="application/proto")

    async def start(self, request):
        asked = session.StartRequest.FromString((await request.read())[_ENVELOPE.size :])
        argv = [asked.command.cmd, *asked.command.args]
        program = _number(request), await self._call("start", _number(request), argv)
        self._programs[asked.session_uuid] = program
        response = web.StreamResponse(headers={"Content-Type": "application/connect+proto"})
        await response.prepare(request)

        async def send(data, flags=0):
            await response.write(_ENVELOPE.pack(flags, len(data)) + data)

        async def tell(**event):
            await send(session.StartResponse(event=event).SerializeToString())

        async def pass_on(stream):
            while data := await self._call("read", *program, stream):
                await tell(data={stream: data})

        with suppress(ConnectionError, Refusal):  # either ends the stream short
            await tell(start={"pid": 1})
            await asyncio.gather(pass_on("stdout"), pass_on("stderr"))
            await tell(end={"exit_code": await self._call("wait", *program)})
            await send(json.dumps({}).encode(), _END_OF_STREAM)
        return response


@asynccontextmanager
async def serving(cloud):
    """Gives the variables that point the SDK here."""
    runner = web.AppRunner(Service(cloud).app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield {"PRIME_API_BASE_URL": f"http://127.0.0.1:{runner.addresses[0][1]}"}
    finally:
        await runner.cleanup()
