"""A scripted model server, with OpenAI's chat route and vLLM's token route.

The first line of the first user message is the script:

    echo: X     answer X
    turns: N    call `bash` until there are N tool results, then answer "done"
"""

import asyncio
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web
from tokenizers import Tokenizer

Json = dict[str, Any]

_COMMAND = "printf 'turn %03d: the quick brown fox jumps over the dog\\n%%.0s' {1..42}"
OUTPUT_BYTES = 2058
"""What each command prints."""


@dataclass(frozen=True)
class Reply:
    text: str | None = None
    command: str | None = None


class MockModel:
    def __init__(self, tokenizer: Path, base_url: str) -> None:
        self.base_url = base_url
        self.requests = 0
        self.largest_request_bytes = self.longest_prompt = 0
        self.on_call: Callable[[], object] = bool
        self.hold_at: int | None = None
        """A request with this many tool results waits, until `release_at` of them do."""
        self.release_at: int | None = None
        self.held = 0
        self._released = asyncio.Event()
        self._tokenizer = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))

    def application(self) -> web.Application:
        app = web.Application(client_max_size=1 << 29)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/inference/v1/generate", self._generate)
        app.router.add_get("/v1/models", self._models)
        return app

    async def _read(self, request: web.Request) -> Any:
        raw = await request.read()
        if not _is_check(request):
            self.requests += 1
            self.on_call()
        self.largest_request_bytes = max(self.largest_request_bytes, len(raw))
        return orjson.loads(raw)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = await self._read(request)
        prompt = next(m["content"] for m in body["messages"] if m["role"] == "user")
        turn = sum(m["role"] == "tool" for m in body["messages"])
        reply = _follow_script(prompt, turn)
        if turn == self.hold_at:
            await self._hold()

        message: Json = {"role": "assistant", "content": reply.text}
        deltas: list[Json] = [{"role": "assistant"}]
        deltas += [{"content": word} for word in re.findall(r"\s*\S+", reply.text or "")]
        if reply.command:
            arguments = orjson.dumps({"command": reply.command}).decode()
            function = {"name": "bash", "arguments": arguments}
            call = {"id": f"call_{turn}", "type": "function", "function": function}
            message["tool_calls"] = [call]
            deltas.append({"tool_calls": [{"index": 0, **call}]})
        end = {"index": 0, "finish_reason": "tool_calls" if reply.command else "stop"}
        usage = _usage((request.content_length or 0) // 4, len(deltas))
        head = {"id": f"mock-{turn}", "created": 0, "model": body["model"]}

        if not body.get("stream"):
            whole = {"object": "chat.completion", "choices": [{**end, "message": message}]}
            return await _send(request, "application/json", [orjson.dumps(head | whole | usage)])
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        chunks: list[Json] = [{"choices": [choice]} for choice in (*choices, {**end, "delta": {}})]
        chunks.append({"choices": [], **usage})
        events = [orjson.dumps(head | {"object": "chat.completion.chunk"} | c) for c in chunks]
        lines = [b"data: %b\n\n" % event for event in (*events, b"[DONE]")]
        return await _send(request, "text/event-stream", lines)

    async def _generate(self, request: web.Request) -> web.Response:
        ids, tokenizer = (await self._read(request))["token_ids"], self._tokenizer
        opening = tokenizer.decode(ids[:2048], skip_special_tokens=False)
        prompt = opening.partition("<|im_start|>user\n")[2]
        prompt = "echo: ok" if _is_check(request) else prompt
        reply = _follow_script(prompt, turn := ids.count(tokenizer.token_to_id("<tool_response>")))
        self.longest_prompt = max(self.longest_prompt, len(ids))
        if turn == self.hold_at:
            await self._hold()

        call = orjson.dumps({"name": "bash", "arguments": {"command": reply.command}}).decode()
        text = f"<tool_call>\n{call}\n</tool_call>" if reply.command else reply.text
        sampled = tokenizer.encode(f"{text}<|im_end|>", add_special_tokens=False).ids
        logprobs = {"content": [{"token": f"token_id:{id}", "logprob": -0.5} for id in sampled]}
        choice = {"index": 0, "token_ids": sampled, "logprobs": logprobs, "finish_reason": "stop"}
        return _json({"request_id": "mock", "choices": [choice]})

    async def _hold(self) -> None:
        self.held += 1
        if self.held == self.release_at:
            self._released.set()
        try:
            await self._released.wait()
        finally:
            self.held -= 1

    async def _models(self, _: web.Request) -> web.Response:
        card = {"id": "mock", "object": "model", "created": 0, "owned_by": "mock"}
        return _json({"object": "list", "data": [card]})


@contextmanager
def serve_mock_model(tokenizer: Path) -> Iterator[MockModel]:
    """In a thread, so that its CPU is never a child's and is never measured."""
    with socket.create_server(("127.0.0.1", 0)) as listener, asyncio.Runner() as runner:
        model = MockModel(tokenizer, f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
        server = web.AppRunner(model.application(), handler_cancellation=True)
        loop = runner.get_loop()
        runner.run(server.setup())
        runner.run(web.SockSite(server, listener, backlog=2048).start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield model
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            runner.run(server.cleanup())


def _is_check(request: web.Request) -> bool:
    """rollmesh tries a token route once, when it creates a run."""
    return request.headers.get("X-Session-ID") == "rollmesh-check"


def _follow_script(prompt: str, tool_results: int) -> Reply:
    match prompt.partition("\n")[0].split(": ", 1):
        case ["echo", text]:
            return Reply(text=text)
        case ["turns", count] if tool_results < int(count):
            return Reply(command=_COMMAND % tool_results)
        case ["turns", _]:
            return Reply(text="done")
    raise web.HTTPBadRequest(text="The prompt does not begin with a script.")


def _usage(prompt: int, completion: int) -> Json:
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {"usage": counts | {"total_tokens": prompt + completion}}


def _json(body: Json) -> web.Response:
    return web.Response(body=orjson.dumps(body), content_type="application/json")


async def _send(request: web.Request, content_type: str, parts: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(request)
    for part in parts:
        await response.write(part)
    return response
