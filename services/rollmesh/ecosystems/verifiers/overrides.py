"""Turning each of verifiers' defaults that leads to a hosted service towards us, or refusing it."""

import functools
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import verifiers.v1 as vf
from verifiers.v1 import agent, runtimes
from verifiers.v1.clients import base
from verifiers.v1.clients import eval as eval_client
from verifiers.v1.configs.client import PRIME_INFERENCE_HOST
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.utils.generic import merge_defaults

from rollmesh import v1 as pb
from rollmesh.core import settings
from rollmesh.core.messages import message_from_dict
from rollmesh.ecosystems.verifiers.rollout import Rollout
from rollmesh.ecosystems.verifiers.runtime import SandboxConfig, SandboxRuntime
from rollmesh.ecosystems.verifiers.stage import RUNS_MODEL, current, refusal

# No client can dial it. Tool servers, which are processes of their own, inherit it too.
_NO_ENDPOINT = "refused://verifiers-default-endpoint"


@functools.cache
def install() -> None:
    """Before the package is imported, since its classes make configs as their defaults."""
    os.environ["PRIME_INFERENCE_URL"] = _NO_ENDPOINT
    agent.Rollout = Rollout
    runtimes._runtime_cls = _runtime_class
    vf.Judge.complete = _ask_our_judge
    base.build_async_httpx = eval_client.build_async_httpx = _guarded(base.build_async_httpx)


def _runtime_class(config: Any) -> Any:
    if isinstance(config, SandboxConfig):
        return SandboxRuntime
    if isinstance(config, vf.SubprocessConfig):  # where their tool servers run
        return runtimes.SubprocessRuntime
    raise refusal(f"a {config.type!r} runtime of its own", "An agent's `provision` gives one.")


def _guarded(build: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def build_unless_hosted(config: Any) -> Any:
        host = urlsplit(config.base_url).hostname or ""
        if config.base_url == _NO_ENDPOINT or f".{host}".endswith(f".{PRIME_INFERENCE_HOST}"):
            name = type(config).__name__
            raise refusal(f"verifiers' hosted models, which its {name} asks for", "Set `base_url`.")
        return build(config)

    return build_unless_hosted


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
