"""The engines of runs with no model, whose replies come from a transcript or from the task."""

from collections.abc import Mapping
from typing import ClassVar

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import Refused, Reply, Request
from rollmesh.core.errors import InputError
from rollmesh.core.plugins import split_path

REPLAY = "replay"
"""The id of the taskset, of the harness and of the engine."""
SOLUTION, IDLE = "solution", "idle"
_NO_MODEL = "A replay calls no model"


class ReplayEngine:
    """No model: the harness brings each reply from a transcript."""

    has_tokens: ClassVar[bool] = False  # those of a replay come from the renderer alone
    takes_images: ClassVar[bool] = False  # with no server to expand them, as tokens
    dialect: ClassVar[str] = ""

    def __init__(self, model: pb.Model) -> None:
        shaped = model.chat_template or model.template_args_json or model.keep_reasoning
        if (shaped or model.renderer) and not model.tokenizer:
            raise InputError("The settings of a chat template need --tokenizer (model.tokenizer).")

    def check_endpoint(self, endpoint: str) -> None:
        raise InputError(f"{_NO_MODEL}, so leave out --base-url (model.endpoints).")

    async def models(self, endpoint: str) -> Mapping[str, int]:
        return {}

    async def generate(self, endpoint: str, request: Request) -> Reply:
        raise Refused(f"{_NO_MODEL}, so its harness must use `conversation.replay`, not `send`.")

    async def close(self) -> None:
        pass


class SolutionEngine(ReplayEngine):
    """No model: each reply comes from the task's `@solution`."""


class IdleEngine(ReplayEngine):
    """No model: every reply is empty."""


def pair(config: pb.RunConfig) -> None:
    """The taskset implies the harness, and the harness the engine. Nothing else goes with them."""
    harness, model = config.harness, config.model
    taskset = config.taskset.id.partition(":")[0]  # as in replay:chats.jsonl
    if taskset == REPLAY:
        harness.id = harness.id or REPLAY
    if REPLAY in (taskset, harness.id):
        model.engine = model.engine or REPLAY
    if REPLAY not in (taskset, harness.id, model.engine):
        return
    if model.engine != REPLAY:
        raise InputError(
            f"{_NO_MODEL}, so it cannot use the engine {model.engine!r}. Leave it out."
        )
    # A harness in a file may replay in a way of its own.
    if harness.id != REPLAY and not split_path(harness.id)[0]:
        raise InputError(f"{_NO_MODEL}, and the harness needs one. Use --harness replay.")
    if model.name or model.extra_body_json:
        raise InputError(
            f"{_NO_MODEL}, so leave out -m (model.name) and model.extra_body. "
            "For samples, name a tokenizer with --tokenizer."
        )
    if config.sampling.ListFields():
        raise InputError(f"{_NO_MODEL}, so the sampling settings have no effect. Leave them out.")
