"""What an env's config asks for its agents, as our seats."""

from typing import Any

import pydantic
from verifiers.v1.configs.agent import agent_config_fields
from verifiers.v1.configs.env import default_agent_harness

import rollmesh as rm
from rollmesh.ecosystems.verifiers.runtime import SandboxConfig, sandbox_fields
from rollmesh.ecosystems.verifiers.stage import refusal

_HARNESSES = {"null": "chat"} | {
    name: name
    for name in (
        *("bash", "claude-code", "codex", "kimi-code"),
        *("mini-swe-agent", "pi", "rlm", "terminus-2"),
    )
}
_KEPT_OF_A_HARNESS = {"id", "skills", "tool_timeout", "mcp_header_env"}
_OUR_RETRIES = "Set it to none, and see the run's retries.* instead."


def take_seats(config: Any) -> tuple[Any, dict[str, rm.Seat]]:
    """Also gives the config, with our sandbox for each seat's runtime, and no seat's model."""
    if changed := sorted(_changed(config) & {"retries", "interception"}):
        raise refusal(f"taskset.env.{changed[0]}", _OUR_RETRIES * (changed == ["retries"]))
    seats, agents = {}, {}
    for name, agent in agent_config_fields(config).items():
        setting = f"taskset.env.{name}"
        if agent.retries.max_retries or agent.retries.rules:
            raise refusal(f"{setting}.retries", _OUR_RETRIES)
        if agent.sampling and agent.sampling.model_dump(exclude_none=True):
            raise refusal(f"{setting}.sampling", f"Set it to None, and set seats.{name}.sampling.")
        harness = agent.harness or default_agent_harness(config.taskset.id)
        is_chosen = agent.harness or harness.id != "bash"
        seats[name] = rm.Seat(
            harness=_harness(harness, name) if is_chosen else None,
            model="judge" if agent.model or agent.client else "policy",
        )
        ours = {"runtime": _runtime(agent.runtime, setting), "model": None, "client": None}
        agents[name] = agent.model_copy(update=ours)
    return config.model_copy(update=agents), seats


def _harness(config: Any, seat: str) -> str:
    setting, id = f"taskset.env.{seat}.harness", config.id.replace("_", "-").lower()
    if id not in _HARNESSES:
        instead = f"Set {setting}.id to null, and seats.{seat}.harness to one of rollmesh's."
        raise refusal(f"the harness {config.id!r}", instead)
    if changed := sorted(_changed(config) - _KEPT_OF_A_HARNESS):
        raise refusal(f"{setting}.{changed[0]}", f"See the settings of seats.{seat}.harness.")
    return _HARNESSES[id]


def _runtime(config: Any, setting: str) -> SandboxConfig:
    """Whatever its type, it keeps what it asks of the sandbox."""
    asked = _changed(config) | (config.model_fields_set & {"image"})
    if lost := sorted(asked - SandboxConfig.model_fields.keys()):
        raise refusal(f"{setting}.runtime.{lost[0]}")
    ours = SandboxConfig(**{name: getattr(config, name) for name in asked})
    sandbox_fields(ours)  # which refuses what it cannot give
    return ours


def _changed(config: pydantic.BaseModel) -> set[str]:
    fields = type(config).model_fields
    return {n for n, value in config if value != fields[n].get_default(call_default_factory=True)}
