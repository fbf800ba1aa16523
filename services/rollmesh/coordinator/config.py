"""Checking a run's configuration, and loading what it names, before any model call."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from rollmesh import v1 as pb
from rollmesh.coordinator import loading
from rollmesh.coordinator.engines import replay
from rollmesh.coordinator.loading import LOCAL, Loaded
from rollmesh.coordinator.server_check import ServerCheck
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.tasks import PATIENCE_SECONDS, ask, note_environment, refusing_on_failure
from rollmesh.core import mix, packages, plugged, settings, specs
from rollmesh.core.errors import InputError

MAX_CONFIG_BYTES = 256 << 10
MAX_CHANGED_CONFIG_BYTES = 2 * MAX_CONFIG_BYTES  # a stored one has gained its defaults and locks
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


@dataclass
class Prepared:
    config: pb.RunConfig
    """With defaults and source hashes filled in."""
    policy: Loaded
    judge: Loaded | None
    seat_models: Mapping[str, Loaded]
    harnesses: dict[str, pb.HarnessDescription] = field(default_factory=dict)
    """By seat, and under "" the run's own."""
    notices: list[str] = field(default_factory=list)

    async def close(self) -> None:
        for loaded in filter(None, (self.policy, self.judge, *self.seat_models.values())):
            await loaded.engine.close()


async def prepare(given: pb.RunConfig, services: Services, *, is_new: bool) -> Prepared:
    config = _with_defaults(given)
    policy = Loaded(config.model, loading.load_engine(config.model, services.policy))
    seat_models = {
        name: loading.load_seat_model(config, name, services.policy)
        for name, seat in sorted(config.seats.items())
        if seat.HasField("model")
    }
    prepared = Prepared(config, policy, loading.load_judge(config), seat_models)
    try:
        steps = (
            describe_taskset(config, services),
            _describe_harnesses(prepared, services),
            _load_models(prepared, services, is_new),
        )
        # All at once for speed, but with errors reported in a fixed order.
        for outcome in await asyncio.gather(*steps, return_exceptions=True):
            if outcome:
                raise outcome
        if policy.renderer and prepared.harnesses[""].uses_tools:
            policy.renderer.check_tools()
    except BaseException:
        await prepared.close()
        raise
    return prepared


def check_values(config: pb.RunConfig, max_bytes: int = MAX_CHANGED_CONFIG_BYTES) -> None:
    if config.ByteSize() > max_bytes:
        raise InputError(f"A run's configuration may take {max_bytes >> 10} KiB.")
    settings.check_enums(config)
    settings.check_ranges(config)


def differences(stored: pb.RunConfig, given: pb.RunConfig) -> list[str]:
    old, new = settings.flatten(stored), settings.flatten(given)
    return [
        f"the source of {_owner(name)} has changed"
        if name.endswith(".source_hash")
        else f"{name} was {_shown(old, name)}, and is now {_shown(new, name)}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name) and settings.IN_A_SEAT.sub("", name) not in _CHANGEABLE
    ]


def _shown(values: Mapping[str, object], name: str) -> str:
    return f"{values[name]!r:.80}" if name in values else "unset"


def _owner(source_hash: str) -> str:
    name = source_hash.removesuffix(".source_hash")
    return name if "." in name else f"the {name}"


def _with_defaults(given: pb.RunConfig) -> pb.RunConfig:
    check_values(given, MAX_CONFIG_BYTES)
    mix.check_tasksets(given)
    specs.check_spec(given.sandbox)
    if given.HasField("play") and not given.play.id:
        raise InputError("The run has settings for a play, but names none. Give --play (play.id).")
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


async def describe_taskset(config: pb.RunConfig, services: Services) -> None:
    """Fills in each taskset's settings, and the source hashes of all users' code."""
    for name, taskset in mix.tasksets_of(config).items():
        try:
            if packages.is_packaged(taskset.id):
                await _pin(taskset, config, services)
            question = pb.DescribeTaskset(taskset=taskset, plugged=plugged.plugged_into(config))
            answer = await ask(services.taskset, pb.TasksetInput(describe=question), "description")
        except InputError as error:
            raise InputError(f"mix.{name}: {error}" if name else str(error)) from None
        taskset.CopyFrom(answer.description.taskset)
    plugged.take_back(answer.description.plugged, config)


def keep_pins(given: pb.RunConfig, stored: pb.RunConfig) -> None:
    """A run that is named again keeps its packages, even if their names now stand for others."""
    before = mix.tasksets_of(stored)
    for name, taskset in mix.tasksets_of(given).items():
        if name in before and all(packages.is_packaged(t.id) for t in (taskset, before[name])):
            packages.keep_lock(taskset, before[name])


async def _pin(taskset: pb.Plugin, config: pb.RunConfig, services: Services) -> None:
    if packages.is_for_verifiers(taskset.id) and plugged.plugged_into(config):
        raise InputError(
            "A package for verifiers takes no play, reward, metric, intercept or stop of "
            "rollmesh's. Use its own settings: taskset.env.id, or taskset.env.taskset.task.*."
        )
    taskset.CopyFrom((await ask(services.taskset, pb.TasksetInput(pin=taskset), "pinned")).pinned)
    note_environment(services.taskset, taskset)
    note_environment(services.scoring, taskset)


async def describe_harness(harness: pb.Plugin, services: Services) -> pb.HarnessDescription:
    answer = await ask(services.harness, pb.HarnessInput(describe=harness), "description")
    return answer.description


async def _describe_harnesses(prepared: Prepared, services: Services) -> None:
    config = prepared.config
    of_seats = {n: s.harness for n, s in sorted(config.seats.items()) if s.HasField("harness")}
    for name, harness in ({"": config.harness} | of_seats).items():
        if not harness.id:
            raise InputError(f"seats.{name}.harness has settings, but no id. Name the harness.")
        prepared.harnesses[name] = await describe_harness(harness, services)
        harness.CopyFrom(prepared.harnesses[name].harness)
    if config.runtime.ListFields() or any(h.needs_sandbox for h in prepared.harnesses.values()):
        with refusing_on_failure():
            runtime = await services.sandboxes.describe(config.runtime, PATIENCE_SECONDS)
        config.runtime.CopyFrom(runtime)


async def _load_models(prepared: Prepared, services: Services, is_new: bool) -> None:
    async def load(setting: str, loaded: Loaded, sampling: pb.Sampling) -> None:
        endpoints = loaded.settings.endpoints or [services.policy or ""]
        server = ServerCheck(loaded.engine, endpoints, setting)
        await loading.finish_loading(loaded, sampling, server, is_new=is_new)
        prepared.notices += server.notices

    config = prepared.config
    await load("model", prepared.policy, config.sampling)
    if prepared.judge:
        await load("judge", prepared.judge, pb.Sampling())
    for name, loaded in prepared.seat_models.items():
        await load(f"seats.{name}.model", loaded, config.seats[name].sampling)
        config.seats[name].model.renderer = loaded.settings.renderer
