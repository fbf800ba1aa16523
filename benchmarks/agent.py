"""An outside agent, which streams from the chat route as the peer's own program does."""

import http.client
import json
import os
import subprocess
import sys
from typing import Any
from urllib.parse import urlsplit

_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_BASH = {"name": "bash", "description": "Run a command.", "parameters": _SCHEMA}


def main() -> None:
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    gateway = http.client.HTTPConnection(url.netloc)
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    messages: list[dict[str, Any]] = [{"role": "user", "content": sys.stdin.read()}]
    body = {"model": "mock", "messages": messages, "stream": True}
    body |= {"tools": [{"type": "function", "function": _BASH}]}
    while True:
        gateway.request("POST", f"{url.path}/chat/completions", json.dumps(body), headers)
        messages.append(reply := _reply(gateway.getresponse().read()))
        if not reply.get("tool_calls"):
            return
        for call in reply["tool_calls"]:
            command = json.loads(call["function"]["arguments"])["command"]
            output = subprocess.check_output(["bash", "-c", command], text=True)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


def _reply(events: bytes) -> dict[str, Any]:
    """The gateway sends each field in one piece."""
    reply: dict[str, Any] = {}
    for line in events.splitlines():
        for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
            reply |= choice["delta"]
    return reply


if __name__ == "__main__":
    main()
