"""Putting our rollout, runtime and judge in the place of verifiers' own."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import verifiers.v1 as vf
from verifiers.v1 import agent, runtimes
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.mcp import launch
from verifiers.v1.utils.generic import merge_defaults

from rollmesh import v1 as pb
from rollmesh.core import settings
from rollmesh.core.messages import message_from_dict
from rollmesh.ecosystems.verifiers import hosted, tool_servers
from rollmesh.ecosystems.verifiers.rollout import Rollout
from rollmesh.ecosystems.verifiers.runtime import SandboxConfig, SandboxRuntime
from rollmesh.ecosystems.verifiers.stage import RUNS_MODEL, current, refusal


@functools.cache
def install() -> None:
    hosted.close_off(_refuse)
    agent.Rollout = Rollout
    runtimes._runtime_cls = _runtime_class
    launch.serve_in_runtime = tool_servers.serve
    vf.Judge.complete = _ask_our_judge


def _refuse(what: str, instead: str) -> NoReturn:
    raise refusal(what, instead)


def _runtime_class(config: Any) -> Any:
    if isinstance(config, SandboxConfig):
        return SandboxRuntime
    if isinstance(config, vf.SubprocessConfig):
        return tool_servers.ToolRuntime
    instead = "Declare each agent in the env's config, and get a sandbox from its `provision`."
    raise refusal(f"a {config.type!r} runtime of its own", instead)


async def _ask_our_judge(
    self: Any,
    messages: Any,
    *,
    trace: Any = None,
    schema: Any = None,
    parse: Callable[[Any], Any] | None = None,
    **sampling: Any,
) -> Any:
    name, stage = type(self).__name__, current.get(None)
    if not (stage and stage.judge):
        raise refusal(f"a model for {name}", "Set taskset.judged=true, and judge.name.")
    if schema is not None:
        raise refusal(f"the structured output that {name} asks of its model")
    wanted = vf.SamplingConfig.model_validate(merge_defaults(self.config.sampling, sampling))
    values = wanted.model_dump(exclude_none=True)
    if unknown := sorted(values.keys() - pb.Sampling.DESCRIPTOR.fields_by_name.keys()):
        raise refusal(f"the setting {unknown[0]!r} of {name}'s model")
    typed = [vf.UserMessage(content=messages)] if isinstance(messages, str) else messages
    rows = list(map(message_to_wire, typed))
    try:
        prompt = list(map(message_from_dict, rows))
        text = await stage.judge.ask(prompt, sampling=settings.build(pb.Sampling, values))
    except Exception as error:
        stage.fail(error)
        raise
    response = vf.JudgeResponse(text=text)
    try:
        response.parsed = parse(response) if parse else None
    finally:
        if trace is not None:
            request = {"model": RUNS_MODEL, "messages": rows}
            trace.record_judge_call(name=self.reward_name, request=request, response=response)
    return response
