"""Loading the engine and renderer of each of a run's models, and trying its servers."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import Engine
from rollmesh.coordinator.engines.replay import ReplayEngine
from rollmesh.coordinator.rendering.base import Renderer
from rollmesh.coordinator.rendering.families.choice import choose_renderer
from rollmesh.coordinator.server_check import NO_NAME, ServerCheck
from rollmesh.core import plugins
from rollmesh.core.errors import InputError

LOCAL = "local:"
MAX_ENDPOINTS = 1024
MAX_ENDPOINT_CHARS = 2048
_TOKEN_SETTINGS = (
    "tokenizer",
    "chat_template",
    "template_args_json",
    "keep_reasoning",
    "routed_experts",
    "experts_per_token",
)


@dataclass
class Loaded:
    settings: pb.Model
    """With whatever it takes from the policy's."""
    engine: Engine
    renderer: Renderer | None = None


def load_engine(model: pb.Model, own_policy: str | None) -> Engine:
    engine: Engine = plugins.load_installed("engine", model.engine)(model)
    if len(model.endpoints) > MAX_ENDPOINTS:
        raise InputError(f"model.endpoints may have {MAX_ENDPOINTS:,} entries. Put a router first.")
    for endpoint in model.endpoints:
        if len(endpoint) > MAX_ENDPOINT_CHARS or not endpoint.isprintable():
            most = f"at most {MAX_ENDPOINT_CHARS:,} characters, all printable"
            raise InputError(f"Each of model.endpoints has {most}, unlike {endpoint!r:.200}.")
        engine.check_endpoint(endpoint)
    if isinstance(engine, ReplayEngine):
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


def load_judge(config: pb.RunConfig) -> Loaded | None:
    if not config.HasField("judge"):
        return None
    judge = _beside(config.model, config.judge)
    if not judge.name or not judge.endpoints:
        raise InputError("Name the judge's model and its server: judge.name and judge.endpoints.")
    if _has_tokens(judge):
        raise InputError("judge.engine must be a message engine, such as chat.")
    with _under("judge"):
        return Loaded(judge, load_engine(judge, None))


def load_seat_model(config: pb.RunConfig, name: str, own_policy: str | None) -> Loaded:
    seat, policy, setting = config.seats[name], config.model, f"seats.{name}.model"
    needs_tokens = seat.trainable and _has_tokens(policy)
    if needs_tokens and not seat.model.endpoints:  # such as another adapter on the policy's server
        model = pb.Model(tokenizer=policy.name)
        model.MergeFrom(policy)
        model.MergeFrom(seat.model)
    else:
        model = _beside(policy, seat.model)
    if not seat.model.name or not (model.endpoints or needs_tokens):
        raise InputError(f"Name the seat's model and its server: {setting}.name and .endpoints.")
    if needs_tokens and not _has_tokens(model):
        raise InputError(
            f"The seat {name!r} is trainable, so {setting}.engine must give tokens, as vllm does."
        )
    with _under(setting):
        return Loaded(model, load_engine(model, own_policy))


async def finish_loading(
    loaded: Loaded, sampling: pb.Sampling, server: ServerCheck, *, is_new: bool
) -> None:
    """Fills in its name and its renderer. Only a new run's servers are tried: another's may be
    paused for an update.
    """
    model, engine = loaded.settings, loaded.engine
    if engine.has_tokens and sampling.HasField("reasoning_effort"):
        raise InputError(
            "sampling.reasoning_effort has no effect on a token engine. If the chat template "
            "has such a variable, set it under model.template_args."
        )
    has_server = not isinstance(engine, ReplayEngine)
    may_ask = has_server and not model.skip_check
    if may_ask and (is_new or not model.name):
        model.name = await server.name(model.name)
        if model.name.startswith(LOCAL) and model.name.removeprefix(LOCAL) not in server.served:
            raise InputError(f"This coordinator's local model is {', '.join(server.served)}.")
    if has_server and not model.name:
        raise InputError(NO_NAME)
    if engine.has_tokens or model.tokenizer:
        model.renderer = model.renderer or await asyncio.to_thread(choose_renderer, model)
        loaded.renderer = await asyncio.to_thread(load_renderer, model)
    if may_ask and is_new and loaded.renderer and engine.has_tokens:
        await server.tokens(model, sampling, loaded.renderer)


def _beside(policy: pb.Model, given: pb.Model) -> pb.Model:
    """With no endpoints, it is another model of the policy's server, asked for messages."""
    model = pb.Model(engine="chat")
    if not given.endpoints:
        model.api_key_env, model.skip_check = policy.api_key_env, True
        if policy.endpoints and not _has_tokens(policy):
            model.engine = policy.engine
        model.endpoints.extend(policy.endpoints if policy.engine != "grpc" else ())
    model.MergeFrom(given)
    return model


def _has_tokens(model: pb.Model) -> bool:
    return bool(plugins.load_installed("engine", model.engine).has_tokens)


@contextmanager
def _under(setting: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("model.", f"{setting}.")) from None
