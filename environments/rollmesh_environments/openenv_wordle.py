"""Wordle, as OpenEnv's TextArena server hosts it."""

import re
from collections.abc import Iterator
from typing import Any

import rollmesh as rm
from rollmesh.ecosystems.openenv import OpenEnvTask, Step, Url, seeds


class Wordle(OpenEnvTask):
    seen: str = ""

    def describe(self, step: Step) -> str:
        """Each observation repeats the whole game, of which the model needs only what is new."""
        game = "".join(message["content"] for message in step.observation["messages"])
        news, self.seen = game.removeprefix(self.seen), game
        return news.strip()

    def action(self, reply: str) -> dict[str, Any]:
        """The server would take the first word in brackets, but a model's guess is its last."""
        return {"message": [reply, *re.findall(r"\[\w+\]", reply)][-1]}


@rm.taskset
def openenv_wordle(split: str, source: Url) -> Iterator[Wordle]:
    """Wordle on a running OpenEnv TextArena server: openenv-wordle:URL"""
    for seed in seeds(split):
        yield Wordle(id=f"seed-{seed}", url=source, reset={"seed": seed})
