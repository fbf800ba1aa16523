"""A scripted model server, with OpenAI's chat route and vLLM's token route."""

import asyncio
import inspect
import json
import re
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from tokenizers import Tokenizer

Json = dict[str, Any]

_TURN = re.compile(r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>", re.DOTALL)
_RESULT = re.compile(r"<tool_response>\n(.*)\n</tool_response>", re.DOTALL)


@dataclass
class Call:
    """One request, as the server saw it."""

    messages: list[tuple[str, str]]
    """Each one's role and text. On the token route they are read back from ChatML."""
    body: Json
    headers: Mapping[str, str]
    sampled_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    answered: bool = False
    dropped: bool = False
    """The caller hung up before the answer."""

    @property
    def prompt_ids(self) -> list[int]:
        return list(self.body["token_ids"])

    @property
    def prompt(self) -> str:
        """The first user message."""
        return next((text for role, text in self.messages if role == "user"), "")

    @property
    def turn(self) -> int:
        """How many replies came before."""
        return sum(role == "assistant" for role, _ in self.messages)


@dataclass(frozen=True)
class Answer:
    text: str = ""
    tool_calls: Sequence[tuple[str, str]] = ()
    """Each one's name, and its arguments as text."""
    finish_reason: str = "stop"
    ids: Sequence[int] | None = None
    """Sample exactly these, instead of the text's usual ids and the stop token."""
    status: int = 200
    """With any other, `text` is the error's message."""
    headers: Mapping[str, str] = field(default_factory=dict)
    edit: Callable[[Json], object] | None = None
    """Changes the response's one choice before it is sent."""


Script = Callable[[Call], Answer | str | Awaitable[Answer | str]]


class FakeModel:
    """Serves on loopback from a thread of its own, inside a `with` block.

    Give it the folder from `write_tokenizer` for the token route. `calls` is its request log.
    """

    def __init__(
        self,
        script: Script,
        tokenizer: Path | None = None,
        *,
        port: int = 0,
        context: int = 1 << 22,
    ) -> None:
        self.script = script
        self.port = port
        self.calls: list[Call] = []
        self._context = context
        self._folder = tokenizer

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
        app.router.add_post("/v1/chat/completions", self._chat)
        if self._folder:
            self._tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
            app.router.add_post("/inference/v1/generate", self._generate)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
        self.port = self._runner.addresses[0][1]

    async def _models(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "fake", "max_model_len": self._context}]})

    async def _chat(self, request: web.Request) -> web.Response:
        body = await request.json()
        messages = [(message["role"], message["content"]) for message in body["messages"]]
        call = Call(messages, body, request.headers)
        answer = await self._ask(call)
        calls = [
            {"id": f"call{call.turn}.{i}", "function": {"name": name, "arguments": arguments}}
            for i, (name, arguments) in enumerate(answer.tool_calls)
        ]
        message = {"role": "assistant", "content": answer.text or None, "tool_calls": calls}
        finish = "tool_calls" if calls and answer.finish_reason == "stop" else answer.finish_reason
        usage = {
            "prompt_tokens": sum(len(text.split()) for _, text in messages),
            "completion_tokens": len(answer.text.split()) + len(calls),
        }
        return _respond(answer, {"message": message, "finish_reason": finish}, usage)

    async def _generate(self, request: web.Request) -> web.Response:
        body = await request.json()
        prompt_length, budget = len(body["token_ids"]), body["sampling_params"]["max_tokens"]
        if prompt_length >= self._context:
            overflow = "The decoder prompt is longer than the maximum model length."
            return _respond(Answer(overflow, status=400), {}, {})
        turns = _TURN.findall(self._tokenizer.decode(body["token_ids"], skip_special_tokens=False))
        results = ((_RESULT.fullmatch(text), role, text) for role, text in turns)
        messages = [
            ("tool", result[1]) if result else (role, text) for result, role, text in results
        ]
        call = Call(messages, body, request.headers)
        answer = await self._ask(call)
        ids = self._encode(answer) if answer.ids is None else list(answer.ids)
        call.sampled_ids = ids[: min(budget, self._context - prompt_length)]
        # Each depends on its place, and is exact in float32.
        call.logprobs = [
            -((prompt_length + i + id) % 512) / 64 for i, id in enumerate(call.sampled_ids)
        ]
        entries = zip(call.sampled_ids, call.logprobs, strict=True)
        choice = {
            "token_ids": call.sampled_ids,
            "logprobs": {"content": [{"token_id": id, "logprob": value} for id, value in entries]},
            "finish_reason": "length" if call.sampled_ids != ids else answer.finish_reason,
        }
        return _respond(answer, choice, {"prompt_tokens": prompt_length})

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

    def _encode(self, answer: Answer) -> list[int]:
        calls = (
            f'<tool_call>\n{{"name": {json.dumps(name)}, "arguments": {arguments}}}\n</tool_call>'
            for name, arguments in answer.tool_calls
        )
        text = answer.text + "".join(calls) + "<|im_end|>" * (answer.finish_reason == "stop")
        return list(self._tokenizer.encode(text).ids)


def _respond(answer: Answer, choice: Json, usage: Json) -> web.Response:
    if answer.status != 200:
        error = {"error": {"message": answer.text, "code": answer.status}}
        return web.json_response(error, status=answer.status, headers=answer.headers)
    if answer.edit:
        answer.edit(choice)
    return web.json_response({"choices": [choice], "usage": usage}, headers=answer.headers)
