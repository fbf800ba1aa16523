"""A scripted model server, with the three message APIs and one server's token route."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

from aiohttp import web
from tokenizers import Tokenizer

from rollmesh.testing.apis import anthropic, chat, responses
from rollmesh.testing.apis.base import Api, Invalid
from rollmesh.testing.apis.llamacpp import LlamaCpp
from rollmesh.testing.apis.sglang import Sglang
from rollmesh.testing.apis.tokens import TokenApi
from rollmesh.testing.apis.vllm import PrimeRl, Vllm
from rollmesh.testing.apis.vllm_completions import VllmCompletions
from rollmesh.testing.script import Answer, Call, Json, Script

_APIS: dict[str, Api] = {"chat/completions": chat, "responses": responses, "messages": anthropic}
_SERVERS: dict[str, type[TokenApi]] = {
    "vllm": Vllm,
    "prime-rl": PrimeRl,
    "vllm-completions": VllmCompletions,
    "sglang": Sglang,
    "llamacpp": LlamaCpp,
}
_CHECK_SESSION = "rollmesh-check"


class FakeModel:
    """Serves on loopback from a thread of its own, inside a `with` block.

    Give it the folder from `write_tokenizer` for the token route of `server`. With `experts`,
    the layers and the choices in each, that route gives `routed_experts`. `calls` is the log.
    """

    def __init__(
        self,
        script: Script,
        tokenizer: Path | None = None,
        *,
        port: int = 0,
        context: int = 1 << 22,
        server: str = "vllm",
        experts: tuple[int, int] | None = None,
    ) -> None:
        self.script = script
        self.port = port
        self.calls: list[Call] = []
        self.check_answer = Answer("ok")
        """For the check that a new run makes, which is neither scripted nor logged."""
        self.adapters: list[str] = []
        """Names to list beside the model's, with no context of their own."""
        self.listing_status = 200
        self._context = context
        self._tokens: TokenApi | None = None
        if tokenizer:
            loaded = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
            self._tokens = _SERVERS[server](loaded, context, experts)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exception: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> None:
        app = web.Application(client_max_size=1 << 30)
        app.router.add_get("/v1/models", self._models)
        for route, api in _APIS.items():
            app.router.add_post(f"/v1/{route}", partial(self._generate, api))
        if tokens := self._tokens:
            app.router.add_post(tokens.route, partial(self._generate, tokens))
            for route, answer in tokens.other_routes().items():
                method, path = route.split()
                app.router.add_route(method, path, partial(_look_up, tokens, answer))
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
        self.port = self._runner.addresses[0][1]

    async def _models(self, request: web.Request) -> web.Response:
        name = "max_input_tokens" if "anthropic-version" in request.headers else "max_model_len"
        card = {"id": "fake", name: self._context} | (self._tokens.card if self._tokens else {})
        adapters = [{"id": adapter, "parent": "fake", name: None} for adapter in self.adapters]
        return web.json_response({"data": [card, *adapters]}, status=self.listing_status)

    async def _generate(self, api: Api, request: web.Request) -> web.Response:
        call = Call([], await request.json(), request.headers)
        try:
            api.read(call)
            answer = self._unscripted(api, call) or await self._ask(call)
            if answer.status != 200:
                return _refuse(api, answer)
            return _respond(answer, api.write(call, answer))
        except Invalid as problem:
            return _refuse(api, Answer(str(problem), status=problem.status))

    def _unscripted(self, api: Api, call: Call) -> Answer | None:
        if not isinstance(api, TokenApi):
            return None
        is_check = call.headers.get("X-Session-ID") == _CHECK_SESSION
        return api.forced(call) or (self.check_answer if is_check else None)

    async def _ask(self, call: Call) -> Answer:
        self.calls.append(call)
        try:
            given = self.script(call)
            answer = await given if inspect.isawaitable(given) else given
        except asyncio.CancelledError:
            call.dropped = True
            raise
        answer = Answer(answer) if isinstance(answer, str) else answer
        call.answered = answer.status == 200
        return answer


async def _look_up(api: Api, answer: Callable[[Json], Json], request: web.Request) -> web.Response:
    try:
        return web.json_response(answer(await request.json() if request.body_exists else {}))
    except Invalid as problem:
        return _refuse(api, Answer(str(problem), status=problem.status))


def _respond(answer: Answer, response: Json) -> web.Response:
    if answer.edit:
        answer.edit(response["choices"][0] if "choices" in response else response)
    return web.json_response(response, headers=answer.headers)


def _refuse(api: Api, answer: Answer) -> web.Response:
    error = api.error(answer.status, answer.text)
    return web.json_response(error, status=answer.status, headers=answer.headers)
