"""An outside agent with one tool. It runs in the sandbox, and knows only the gateway."""

import json
import os
import sys
import urllib.request

TOOL = {"type": "function", "function": {"name": "triple", "parameters": {"type": "object"}}}


def ask(messages):
    body = {"model": os.environ["ROLLMESH_MODEL"], "messages": messages, "tools": [TOOL]}
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


messages = [{"role": "user", "content": sys.stdin.read()}]
while (reply := ask(messages)).get("tool_calls"):
    (call,) = reply["tool_calls"]
    tripled = 3 * int(json.loads(call["function"]["arguments"])["text"])
    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": str(tripled)}]
