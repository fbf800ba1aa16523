"""Joining an episode from outside, with each official SDK."""

import json
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import anthropic
import httpx2
import openai

from tests.support.runs import Played, task

DIALECTS = ("chat", "responses", "anthropic")
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
ABOUT = {"name": "bash", "description": "Run a command."}
# Shared, because each new one reads every certificate authority. It keeps no connection.
_HTTP = httpx2.Client(limits=httpx2.Limits(max_keepalive_connections=0), timeout=200)


@dataclass
class Guest:
    base_url: str
    key: str
    played: Played | None = None

    def openai(self, **options):
        options = {"http_client": _HTTP} | options
        return openai.OpenAI(base_url=self.base_url, api_key=self.key, **options)

    def anthropic(self, **options):
        root = self.base_url.removesuffix("/v1")
        options = {"http_client": _HTTP, "timeout": 200} | options
        return anthropic.Anthropic(base_url=root, api_key=self.key, **options)

    def http(self, path, body=None, headers=None):
        """The status, and the JSON."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        request = urllib.request.Request(self.base_url + path, data, headers)
        try:
            with urllib.request.urlopen(request) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def talk(self, dialect, *, stream=False, tools=True, **extra):
        return _TALKERS[dialect](self, stream, tools, extra)


@contextmanager
def joining(run, one_task=None):
    """For a run whose harness is `external`. Afterwards, `played` has the episode."""
    after = run.state().last_seq
    (group,) = run.submit([one_task or task()])
    event = next(iter(run.events(after, kinds=["invitation", "episode_ended"])))
    assert event.HasField("invitation"), event
    guest = Guest(event.invitation.base_url, event.invitation.key)
    try:
        yield guest
    except Exception:
        ends = run.state().counts.failed and run.events(after, kinds=["episode_ended"])
        print(ends and next(iter(ends)).episode_ended.failure)  # often the real cause
        raise
    with suppress(OSError):
        guest.http("/episode/finish", {})
    events = run.events(after, until_idle=True)
    guest.played = Played([event for event in events if event.group_id == group])


@dataclass
class Heard:
    text: str
    calls: list
    """Each one's id, name and arguments."""
    raw: object


@dataclass
class Talker:
    """Keeps a history as a program on that SDK would, sending back what it was given."""

    guest: Guest
    stream: bool
    tools: bool
    extra: dict
    system: str = "Be brief."
    history: list = field(default_factory=list)

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self.ask()

    def work(self, text, run=lambda arguments: f"ran {arguments['command']}"):
        heard = self.say(text)
        while heard.calls:
            self.add_results([(id, run(arguments)) for id, _, arguments in heard.calls])
            heard = self.ask()
        return heard


class ChatTalker(Talker):
    def ask(self):
        completions = self.guest.openai().chat.completions
        messages = [{"role": "system", "content": self.system}, *self.history]
        tools = [{"type": "function", "function": ABOUT | {"parameters": SCHEMA}}]
        request = {"model": "any", "messages": messages, **self.extra}
        request |= {"tools": tools} if self.tools else {}
        if self.stream:
            with completions.stream(**request) as stream:
                response = stream.get_final_completion()
        else:
            response = completions.create(**request)
        message = response.choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments))
            for call in message.tool_calls or ()
        ]
        return Heard(message.content or "", calls, response)

    def add_results(self, results):
        self.history += [{"role": "tool", "tool_call_id": i, "content": r} for i, r in results]


class ResponsesTalker(Talker):
    def ask(self):
        responses = self.guest.openai().responses
        request = {"model": "any", "instructions": self.system, "input": self.history, **self.extra}
        request = {"store": False, "include": ["reasoning.encrypted_content"]} | request
        tools = [{"type": "function", "parameters": SCHEMA, "strict": False, **ABOUT}]
        request |= {"tools": tools} if self.tools else {}
        if self.stream:
            with responses.stream(**request) as stream:
                response = stream.get_final_response()
        else:
            response = responses.create(**request)
        self.history += [item.model_dump(exclude_none=True) for item in response.output]
        calls = [
            (item.call_id, item.name, json.loads(item.arguments))
            for item in response.output
            if item.type == "function_call"
        ]
        return Heard(response.output_text, calls, response)

    def add_results(self, results):
        kind = "function_call_output"
        self.history += [{"type": kind, "call_id": i, "output": r} for i, r in results]


class AnthropicTalker(Talker):
    def ask(self):
        messages = self.guest.anthropic().messages
        request = {"model": "any", "max_tokens": 4096, "system": self.system, **self.extra}
        request |= {"messages": self.history}
        request |= {"tools": [ABOUT | {"input_schema": SCHEMA}]} if self.tools else {}
        if self.stream:
            with messages.stream(**request) as stream:
                response = stream.get_final_message()
        else:
            response = messages.create(**request)
        blocks = response.content
        content = [block.model_dump(exclude_none=True) for block in blocks]
        self.history.append({"role": "assistant", "content": content})
        calls = [(b.id, b.name, b.input) for b in blocks if b.type == "tool_use"]
        return Heard("".join(b.text for b in blocks if b.type == "text"), calls, response)

    def add_results(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in results]
        self.history.append({"role": "user", "content": blocks})


_TALKERS = dict(zip(DIALECTS, (ChatTalker, ResponsesTalker, AnthropicTalker), strict=True))
