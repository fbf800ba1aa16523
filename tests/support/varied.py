"""A harness, tasks and a model's script that between them make every shape of trace."""

import rollmesh as rm
from rollmesh.harness.agent import ANY_PROMPT
from rollmesh.testing import Answer

HUGE = 2**70
SCHEMA = f'{{"type": "object",\r\n"properties": {{"n": {{"type": "integer", "maximum": {HUGE}}}}}}}'
TOOLS = [
    rm.Tool(name="count", description="Count.", parameters_json=SCHEMA),
    rm.Tool(name="say", description="Say."),
]
SCRIPTS = {
    "tools": [
        Answer(reasoning="Hm.", tool_calls=[("count", '{"n": 3}'), ("say", '{"n": "three"}')]),
        "Counted.",
        Answer("1", reasoning="Again."),
    ],
    "odd": [
        Answer(tool_calls=[("count", f'{{"n":\n{HUGE}}}')]),
        Answer(tool_calls=[("count", '{"n": '), ("count", '{"n": NaN}')]),
        "0.5",
        "0.5",
    ],
    "guarded": [Answer(tool_calls=[("say", '{"n": "sudo"}')]), "hunter2", "0"],
    "endless": [Answer(tool_calls=[("say", "{}")])] * 9,
}


def script(call):
    return SCRIPTS[call.prompt][call.turn] if call.prompt in SCRIPTS else "1"


def user(text):
    return rm.Message(role="user", content=text)


class Varied(rm.Harness):
    """Answers tool calls, and then asks once more. On "forked" it also strays."""

    supports = ANY_PROMPT

    async def run(self, agent):
        conversation = agent.conversation(TOOLS)
        reply = await conversation.send(*agent.prompt)
        while calls := reply.tool_calls:
            results = [rm.Message(role="tool", tool_call_id=c.id, content=c.name) for c in calls]
            reply = await conversation.send(*results)
        if agent.prompt[0].content == "forked":
            await conversation.fork().send(user("A dead end?"))
            await agent.conversation().send(user("A title?"))
        await conversation.send(user("Sure?"))


class Said(rm.Task):
    payload: int = HUGE

    @rm.reward
    def said(self, trace):
        return float(trace.last_reply or 0)


class Guarded(Said):
    @rm.intercept
    def no_sudo(self, call: rm.ToolCall):
        return "Denied." if "sudo" in call.arguments else None

    @rm.intercept
    def redact(self, response: rm.Response):
        return "[password]" if response.message.content == "hunter2" else None


class Unscorable(Said):
    @rm.reward
    def broken(self):
        raise ValueError("out of cheese")


class Unready(Said):
    def setup(self):
        raise ValueError("no cheese")


@rm.taskset
def varied():
    yield Said(prompt="tools")
