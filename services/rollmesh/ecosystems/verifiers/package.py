"""One package with one choice of settings, as a worker holds it for all its episodes."""

import asyncio
import copy
import functools
import json
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import pydantic
import verifiers.v1 as vf
from verifiers.v1.utils import loaders

from rollmesh.core.errors import InputError
from rollmesh.core.plugins import validation_message
from rollmesh.ecosystems.verifiers import overrides
from rollmesh.ecosystems.verifiers.rollout import check_toolsets
from rollmesh.ecosystems.verifiers.seats import take_seats
from rollmesh.ecosystems.verifiers.stage import RUNS_MODEL

_loading = threading.Lock()


class Package:
    def __init__(self, config_json: str) -> None:
        overrides.install()
        config, self.seats = take_seats(_parse(json.loads(config_json)))
        self.env = loaders.load_environment(config)
        self.has_judge = _has_judge(config) or _defines_judge(type(self.env.taskset))
        check_toolsets(self.env.taskset.toolsets(config.taskset))
        # No call is ever made with it.
        client = vf.EvalClientConfig(base_url="unused:", api_key_var="ROLLMESH_UNUSED")
        self.context = vf.ModelContext(model=RUNS_MODEL, client=client)
        self._listed: list[Any] = []
        self._unlisted: Iterator[Any] | None = None
        self._resources: AsyncExitStack | None = None
        self._episodes, self._changing = 0, asyncio.Lock()

    async def note_who_trains(self) -> None:
        """They settle it for each episode, and we need to know before the first."""
        agents = self.env._episode_agents(self.context, [], None, None)
        await self.env.setup(agents)
        for name, seat in self.seats.items():
            trainable = getattr(agents, name).trainable
            self.seats[name] = seat.model_copy(update={"trainable": trainable})

    def data_of(self, task: Any) -> Any:
        """None unless the task can be made again from that alone."""
        try:
            data = task.data.model_dump(mode="json")
            rebuilt = self.task_from(data)
            return data if type(rebuilt) is type(task) and vars(rebuilt) == vars(task) else None
        except Exception:
            return None

    def task_from(self, data: Any) -> Any:
        cls = self.env.taskset.task_type()
        row = cls.data_type().model_validate_json(json.dumps(data))
        return cls(row, self.env.config.taskset.task)

    def task_at(self, position: int, hash: str) -> Any:
        """For a task that holds more than its data. It blocks while the taskset is read."""
        with _loading:
            unlisted = self._unlisted = self._unlisted or iter(self.env.taskset)
            while len(self._listed) <= position and (task := next(unlisted, None)):
                self._listed.append(task)
        if position >= len(self._listed) or self._listed[position].hash != hash:
            raise InputError("The taskset gives other tasks each time that it is loaded. Seed it.")
        return copy.copy(self._listed[position])

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Shared tool servers last as long as the worker, unless the env has a `stop` to run."""
        async with self._changing:
            if not self._resources:
                resources = AsyncExitStack()
                await resources.enter_async_context(self.env.serving())
                self._resources = resources
            self._episodes += 1
        try:
            yield
        finally:
            self._episodes -= 1
            async with self._changing:
                if (
                    self._resources
                    and not self._episodes
                    and type(self.env).stop is not vf.Env.stop
                ):
                    resources, self._resources = self._resources, None
                    await resources.aclose()


def load(config_json: str) -> Package:
    with _loading:
        return _load(config_json)


_load = functools.cache(Package)


def _parse(table: Any) -> Any:
    while True:
        try:
            return loaders.resolve_env_config(copy.deepcopy(table))
        except ModuleNotFoundError as error:
            raise _missing(error) from None
        except pydantic.ValidationError as error:
            # A command line gives only text. Where text won't do, it may spell a list or a table.
            before, table = table, _unquoted(table, [each["input"] for each in error.errors()])
            if table == before:
                raise InputError(validation_message(error, "taskset.env.")) from None


def _unquoted(value: Any, refused: list[Any]) -> Any:
    if isinstance(value, dict):
        return {name: _unquoted(member, refused) for name, member in value.items()}
    if isinstance(value, str) and value in refused and value.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _missing(error: ModuleNotFoundError) -> InputError:
    """They say that a package was not found, even when it is one of its imports that was not."""
    name = getattr(error.__cause__, "name", None) or error.name
    return InputError(
        f"The package's environment has no module {name!r}. If the package imports it, add it to "
        "its dependencies. If its own module has another name, set taskset.package.taskset."
    )


def _has_judge(value: object) -> bool:
    if isinstance(value, pydantic.BaseModel):
        return isinstance(value, vf.JudgeConfig) or _has_judge(dict(value))
    members = list(value.values()) if isinstance(value, dict) else value
    return isinstance(members, list) and any(map(_has_judge, members))


def _defines_judge(taskset: type) -> bool:
    found = vars(sys.modules[taskset.__module__]).values()
    return any(isinstance(v, type) and issubclass(v, vf.Judge) and v is not vf.Judge for v in found)
