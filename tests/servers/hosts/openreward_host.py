"""Small environments on OpenReward's own server."""

import asyncio
import time

import pydantic
from openreward.environments import Environment, Server, server, terminal, tool
from openreward.environments.types import (
    ImageBlock,
    Message,
    TextBlock,
    ToolCallBlock,
    ToolOutput,
    ToolResultBlock,
)
from serving import notes, serve
from starlette.responses import JSONResponse

server._SETUP_WAIT_TIMEOUT_S = 0.2  # after which it answers 503


class Amount(pydantic.BaseModel):
    amount: int


class Words(pydantic.BaseModel):
    text: str


def said(text, **fields):
    return ToolOutput(blocks=[TextBlock(text=text)], **fields)


class Noted(Environment):
    def __init__(self, task_spec, secrets):
        super().__init__(task_spec, secrets)
        notes.append("creating")
        time.sleep(task_spec.get("create_seconds", 0))
        self.total, self.secrets = 0, secrets

    @classmethod
    def list_splits(cls):
        return ["train", "test", "slow", "stalling", "broken"]

    @classmethod
    def list_tasks(cls, split):
        return {
            "train": [{"goal": goal} for goal in (7, 8, 9)],
            "test": [{"goal": 5}],
            "slow": [{"goal": 5, "setup_seconds": 1}],
            "stalling": [{"goal": 5, "create_seconds": 2}],
            "broken": [{}],
        }[split]

    async def setup(self):
        self.goal = self.task_spec["goal"]
        await asyncio.sleep(self.task_spec.get("setup_seconds", 0))

    def teardown(self):
        notes.append("closed")


class Adder(Noted):
    def get_prompt(self):
        return [TextBlock(text=f"Make {self.goal}.")]

    @tool
    def add(self, given: Amount) -> ToolOutput:
        """Adds to the total."""
        notes.append("added")
        self.total += given.amount
        return said(f"The total is {self.total}.", reward=0.125, metadata={"goal": "hidden"})

    @tool
    def submit(self) -> ToolOutput:
        return said("Submitted.", reward=self.total == self.goal, finished=True)

    @tool
    def leave(self) -> ToolOutput:
        return said("Left.", finished=True)

    @tool
    def repeat(self, given: Words) -> ToolOutput:
        notes.append("repeated")
        return said(given.text * 2000)

    @tool
    def look(self) -> ToolOutput:
        return ToolOutput(blocks=[ImageBlock(data="cG5n", mimeType="image/png")])

    @tool
    def crash(self) -> ToolOutput:
        raise RuntimeError(f"the grader refused {self.secrets}")

    @tool
    async def hang(self) -> ToolOutput:
        await asyncio.sleep(30)


class Quiz(Noted):
    def get_messages(self):
        result = ToolResultBlock(tool_call_id="c1", blocks=[TextBlock(text="It is odd.")])
        return [
            Message(role="system", blocks=[TextBlock(text="Be brief.")]),
            Message(role="user", blocks=[TextBlock(text="Think of a number.")]),
            Message(role="assistant", blocks=[ToolCallBlock(id="c1", name="hint", input={})]),
            Message(role="user", blocks=[result, TextBlock(text="Which is it?")]),
        ]

    @tool
    def hint(self) -> ToolOutput:
        return said("It is odd.")

    @terminal
    @tool
    def answer(self, given: Words) -> ToolOutput:
        notes.append({"answer": given.text})
        return said("Graded.", reward=1 if given.text == str(self.goal) else -1, finished=True)


real = Server([Adder, Quiz]).app


async def app(scope, receive, send):
    """A gateway that checks a key if there is one, and cuts the stream of each CUT, once."""
    key = dict(scope.get("headers", ())).get(b"x-api-key", b"right-key").decode()
    if key != "right-key":
        return await JSONResponse(f"{key} is wrong", 401)(scope, receive, send)
    if scope.get("path") == "/ping":
        notes.append("pinged")
    is_cut = False

    async def cutting(message):
        nonlocal is_cut
        if not is_cut:
            await send(message)
        if b"CUT" in message.get("body", b"") and notes[-1] != "cut":
            is_cut = True
            notes.append("cut")

    return await real(scope, receive, cutting)


serve(app)
