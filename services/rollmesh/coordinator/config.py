"""Checking a run's configuration, and loading what it names, before any model call."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.engines import replay
from rollmesh.coordinator.engines.base import Engine
from rollmesh.coordinator.pairing import Pairing
from rollmesh.coordinator.rendering.base import Renderer
from rollmesh.coordinator.rendering.families.choice import choose_renderer
from rollmesh.coordinator.server_check import NO_NAME, ServerCheck
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.tasks import PATIENCE_SECONDS, ask, refusing_on_failure
from rollmesh.core import mix, plugged, plugins, settings, specs
from rollmesh.core.errors import InputError

LOCAL = "local:"
MAX_CONFIG_BYTES = 256 << 10
_DEFAULTS = pb.RunConfig(
    concurrency=64, advantages=pb.ADVANTAGES_MEAN, retries=pb.Retries(call=4, episode=2)
)
_CHANGEABLE = (
    "concurrency",
    "model.endpoints",
    "model.skip_check",
    "judge.endpoints",
    "judge.skip_check",
)
_TOKEN_SETTINGS = (
    "tokenizer",
    "chat_template",
    "template_args_json",
    "keep_reasoning",
    "routed_experts",
    "experts_per_token",
)


@dataclass(frozen=True)
class Prepared:
    config: pb.RunConfig
    """With defaults and source hashes filled in."""
    engine: Engine
    judge: Engine | None
    pairing: Pairing
    notices: Sequence[str]

    async def close(self) -> None:
        for engine in filter(None, (self.engine, self.judge)):
            await engine.close()


async def prepare(given: pb.RunConfig, services: Services, *, is_new: bool) -> Prepared:
    """Only a new run's servers are tried. Another's may be paused for an update."""
    config = _with_defaults(given)
    engine, judge = load_engine(config.model, services.policy), load_judge(config)
    if engine.has_tokens and config.sampling.HasField("reasoning_effort"):
        raise InputError(
            "sampling.reasoning_effort has no effect on a token engine. If the chat template "
            "has such a variable, set it under model.template_args."
        )
    server = ServerCheck(engine, config.model.endpoints or [services.policy or ""])
    try:
        steps = (
            describe_taskset(config, services),
            _describe_harness(config, services),
            _load_model(config, engine, server, is_new),
        )
        # All at once for speed, but with errors reported in a fixed order.
        taskset, harness, renderer = await asyncio.gather(*steps, return_exceptions=True)
        for outcome in (taskset, harness, renderer):
            if isinstance(outcome, BaseException):
                raise outcome
        assert isinstance(harness, pb.HarnessDescription)
        assert not isinstance(renderer, BaseException)
        if renderer and harness.uses_tools:
            renderer.check_tools()
        if judge and is_new and config.judge.endpoints and not config.judge.skip_check:
            judges = ServerCheck(judge, config.judge.endpoints, "judge")
            await judges.name(config.judge.name)
            server.notices += judges.notices
    except BaseException:
        for each in filter(None, (engine, judge)):
            await each.close()
        raise
    pairing = Pairing(harness, engine, renderer, judge is not None)
    return Prepared(config, engine, judge, pairing, server.notices)


def differences(stored: pb.RunConfig, given: pb.RunConfig) -> list[str]:
    old, new = settings.flatten(stored), settings.flatten(given)
    return [
        f"the source of {_owner(name)} has changed"
        if name.endswith(".source_hash")
        else f"{name} was {_shown(old, name)}, and is now {_shown(new, name)}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name) and name not in _CHANGEABLE
    ]


def _shown(values: Mapping[str, object], name: str) -> str:
    return f"{values[name]!r:.80}" if name in values else "unset"


def _owner(source_hash: str) -> str:
    name = source_hash.removesuffix(".source_hash")
    return name if "." in name else f"the {name}"


def _with_defaults(given: pb.RunConfig) -> pb.RunConfig:
    if given.ByteSize() > MAX_CONFIG_BYTES:
        raise InputError(f"A run's configuration may take {MAX_CONFIG_BYTES >> 10} KiB.")
    mix.check_tasksets(given)
    settings.check_ranges(given)
    specs.check_spec(given.sandbox)
    config = pb.RunConfig()
    config.MergeFrom(_DEFAULTS)
    config.MergeFrom(given)
    replay.pair(config)
    config.harness.id = config.harness.id or "chat"
    if not config.retries.kinds:
        config.retries.kinds.append(pb.FAILURE_KIND_MODEL)
    if config.HasField("feed"):
        config.feed.group_size = config.feed.group_size or 1
        config.feed.split = config.feed.split or pb.SPLIT_TRAIN
    model = config.model
    if model.name.startswith(LOCAL):
        if model.endpoints or model.engine not in ("", "grpc"):
            raise InputError(f"{model.name} is served by rollmesh: name no engine or base URL.")
        model.engine, model.tokenizer = "grpc", model.tokenizer or model.name.removeprefix(LOCAL)
    model.engine = model.engine or "chat"
    return config


def load_engine(model: pb.Model, own_policy: str | None) -> Engine:
    engine: Engine = plugins.load_installed("engine", model.engine)(model)
    for endpoint in model.endpoints:
        engine.check_endpoint(endpoint)
    if model.engine == replay.REPLAY:
        return engine
    if not model.endpoints and not (model.engine == "grpc" and own_policy):
        raise InputError(
            f"This coordinator serves no local model. Start it with `--model {model.name}`."
            if model.name.startswith(LOCAL)
            else "The run names no model server. Give --base-url (model.endpoints), "
            "or -m local:NAME to run a Hugging Face model here."
        )
    unused = [] if engine.has_tokens else [n for n in _TOKEN_SETTINGS if getattr(model, n)]
    if model.extra_body_json and engine.has_tokens:
        unused.append("extra_body")
    if unused:
        name = unused[0].removesuffix("_json")
        raise InputError(
            f"model.{name} has no effect on the {model.engine!r} engine. "
            "Unset it, or choose another engine with --engine (model.engine)."
        )
    return engine


def load_renderer(model: pb.Model) -> Renderer:
    """What follows a colon in its name is for the renderer to read."""
    id = model.renderer.partition(":")[0]
    renderer: Renderer = plugins.load_installed("renderer", id)(model)
    return renderer


def load_judge(config: pb.RunConfig) -> Engine | None:
    if not config.HasField("judge"):
        return None
    judge, policy = pb.Model(engine="chat"), config.model
    if not config.judge.endpoints:
        judge.api_key_env = policy.api_key_env
        if not plugins.load_installed("engine", policy.engine).has_tokens:
            judge.engine = policy.engine
        judge.endpoints.extend(policy.endpoints if policy.engine != "grpc" else ())
    judge.MergeFrom(config.judge)
    if not judge.name or not judge.endpoints:
        raise InputError("Name the judge's model and its server: judge.name and judge.endpoints.")
    if plugins.load_installed("engine", judge.engine).has_tokens:
        raise InputError("judge.engine must be a message engine, such as chat.")
    try:
        return load_engine(judge, None)
    except InputError as error:
        raise InputError(str(error).replace("model.", "judge.")) from None


async def describe_taskset(config: pb.RunConfig, services: Services) -> None:
    """Fills in each taskset's settings, and the source hashes of all users' code."""
    for name, taskset in mix.tasksets_of(config).items():
        question = pb.DescribeTaskset(taskset=taskset, plugged=plugged.plugged_into(config))
        try:
            answer = await ask(services.taskset, pb.TasksetInput(describe=question), "description")
        except InputError as error:
            raise InputError(f"mix.{name}: {error}" if name else str(error)) from None
        taskset.CopyFrom(answer.description.taskset)
    for hook in answer.description.plugged:
        getattr(config, plugged.TABLES[hook.kind])[hook.name].CopyFrom(hook.setting)


async def _describe_harness(config: pb.RunConfig, services: Services) -> pb.HarnessDescription:
    answer = await ask(services.harness, pb.HarnessInput(describe=config.harness), "description")
    config.harness.CopyFrom(answer.description.harness)
    if config.runtime.ListFields() or answer.description.needs_sandbox:
        with refusing_on_failure():
            runtime = await services.sandboxes.describe(config.runtime, PATIENCE_SECONDS)
        config.runtime.CopyFrom(runtime)
    return answer.description


async def _load_model(
    config: pb.RunConfig, engine: Engine, server: ServerCheck, is_new: bool
) -> Renderer | None:
    model = config.model
    may_ask = model.engine != replay.REPLAY and not model.skip_check
    if may_ask and (is_new or not model.name):
        model.name = await server.name(model.name)
        if model.name.startswith(LOCAL) and model.name.removeprefix(LOCAL) not in server.served:
            raise InputError(f"This coordinator's local model is {', '.join(server.served)}.")
    if not model.name and model.engine != replay.REPLAY:
        raise InputError(NO_NAME)
    if not (engine.has_tokens or model.tokenizer):
        return None
    model.renderer = model.renderer or await asyncio.to_thread(choose_renderer, model)
    renderer = await asyncio.to_thread(load_renderer, model)
    if may_ask and is_new and engine.has_tokens:
        await server.tokens(config, renderer)
    return renderer
