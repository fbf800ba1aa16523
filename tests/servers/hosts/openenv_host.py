"""Small environments on OpenEnv's own server, each under its name."""

import time
from typing import Any

import pydantic
from fastapi import FastAPI
from fastmcp import FastMCP
from fastmcp.utilities.types import Image
from openenv.core.env_server import create_fastapi_app
from openenv.core.env_server.interfaces import Environment
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.env_server.types import Action, Observation, State
from serving import notes, serve


class Noted(Environment):
    has_begun = False

    @property
    def state(self):
        return State()

    def begin(self, **arguments):
        self.has_begun = True
        notes.append({"reset": arguments})

    def close(self):
        if self.has_begun:
            notes.append("closed")


class Words(Action):
    message: str


class Text(Observation):
    text: str


class Obedient(Noted):
    """Does what it is told: gives "N" as a reward, and with "end N" finishes too."""

    def reset(self, seed=None, **arguments):
        self.begin(seed=seed, **arguments)
        if arguments.get("crash"):
            raise RuntimeError("no board")
        return Text(text=f"Game {seed}.", reward=100, metadata={"answer": "hidden"})

    def step(self, action):
        match action.message.split():
            case ["crash"]:
                raise RuntimeError("the engine fell over")
            case ["garble"]:
                return Text(text=5)
            case ["hang"]:
                time.sleep(3)
            case ["end", reward]:
                return Text(text="Over.", reward=float(reward), done=True)
            case ["end"]:
                return Text(text="Over.", done=True)
            case [reward] if reward.isdigit():
                return Text(text="Go on.", reward=int(reward))
        return Text(text="What?")


class Listed(Obedient):
    def list_splits(self):
        return ["train", "test"]

    def num_tasks(self, split):
        return {"train": 5, "test": 2}[split]


class Move(Action):
    x: float
    y: int

    @pydantic.field_validator("y")
    @classmethod
    def on_the_board(cls, y):
        if y > 9:
            raise ValueError("off the board")
        return y


class Place(Observation):
    x: float
    y: int


class Walk(Noted):
    def reset(self, seed=None):
        return Place(x=0, y=0, metadata={"goal": "1, 2"})

    def step(self, action):
        is_there = (action.x, action.y) == (1, 2)
        return Place(x=action.x, y=action.y, reward=1 if is_there else 0.25, done=is_there)


class Adder(MCPEnvironment):
    state = State()

    def __init__(self):
        mcp, self.total, self.is_done = FastMCP("adder"), 0, False

        @mcp.tool
        def add(amount: int) -> str:
            """Adds to the total."""
            self.total += amount
            return f"The total is {self.total}."

        @mcp.tool
        def submit() -> str:
            self.is_done = True
            return "Submitted."

        @mcp.tool
        def crash(text: str) -> str:
            raise RuntimeError(text)

        @mcp.tool
        def look() -> Image:
            return Image(data=b"\xff\xfe\x00png", format="png")

        super().__init__(mcp)

        @self.tool(mode="simulation")
        def plain(text: str) -> str:
            return text

        self._mode = "simulation"

    def reset(self, seed=None):
        return Observation(metadata={"question": "Make 5."})

    async def step_async(self, action, **options):
        observation = await super().step_async(action, **options)
        if self.is_done:
            observation.done, observation.reward = True, self.total == 5
        return observation

    def _step_impl(self, action, **options):
        raise NotImplementedError


class TextArenaMessage(pydantic.BaseModel):
    sender_id: int
    content: str
    category: str


class TextArenaObservation(Observation):
    prompt: str
    messages: list[TextArenaMessage]
    current_player_id: int = 0
    legal_players: list[int] = [0]
    info: dict[str, Any] = {}


class Wordle(Noted):
    """As OpenEnv's TextArena server, it sends the whole game each time, as one message."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, **_):
        self.word, self.guesses = ("crane", "plant")[seed % 2], 0
        self.game = "\n[GAME] You are playing Wordle. Put your guess in brackets."
        return self.observe(0.0, False)

    def step(self, action):
        guess, self.guesses = action.message.partition("[")[2].partition("]")[0], self.guesses + 1
        pairs = zip(guess, self.word, strict=False)
        marks = ["G" if a == b else "Y" if a in self.word else "X" for a, b in pairs]
        self.game += f"\n[Player] {action.message}\n[GAME] Feedback: {' '.join(marks)}"
        is_done = guess == self.word or self.guesses == 6
        return self.observe(is_done * (marks.count("G") + marks.count("Y") / 2) / 5, is_done)

    def observe(self, reward, done):
        return TextArenaObservation(
            prompt="Wordle-v0" if self.guesses else self.game.strip(),
            messages=[TextArenaMessage(sender_id=-1, content=self.game, category="MESSAGE")],
            reward=reward,
            done=done,
        )


app = FastAPI()
app.mount("/obedient", create_fastapi_app(Obedient, Words, Text))
app.mount("/listed", create_fastapi_app(Listed, Words, Text))
app.mount("/walk", create_fastapi_app(Walk, Move, Place))
app.mount("/adder", create_fastapi_app(Adder, CallToolAction, CallToolObservation))
app.mount("/wordle", create_fastapi_app(Wordle, Words, TextArenaObservation, max_concurrent_envs=8))
serve(app, ws_ping_interval=0.2, ws_ping_timeout=3)
