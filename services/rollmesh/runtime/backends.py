"""The backends that a replica has opened, and which one a sandbox gets."""

import functools
import os

from rollmesh import v1 as pb
from rollmesh.core import plugins
from rollmesh.core.background import Shared
from rollmesh.core.errors import InputError, NotReady
from rollmesh.core.settings import json_object
from rollmesh.runtime.backend import Backend, Sandbox
from rollmesh.runtime.network import check_enforceable

RECHECK_SECONDS = 10
DEFAULT_VARIABLE = "ROLLMESH_DEFAULT_RUNTIME"
# `subprocess` isolates nothing, so it is used only when it is named.
_CHOICES = ("bwrap", "docker")
_LAST_RESORT = "Or `--runtime subprocess` runs the model's commands here, with no isolation."


def name_the_default(plugin: pb.Plugin) -> None:
    plugin.id = plugin.id or os.environ.get(DEFAULT_VARIABLE, "").strip()


class Backends:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], Backend] = {}
        self._checks = Shared[None](RECHECK_SECONDS)

    async def open(self, plugin: pb.Plugin) -> Backend:
        """With no id, the first that works here."""
        if not plugin.id:
            return await self._first_that_works(plugin)
        backend, key = _parse(plugin.id, plugin.settings_json)

        async def check() -> None:
            await backend.check()
            self._open[key] = backend

        if key not in self._open:
            await self._checks.run(key, check)
        return self._open[key]

    async def for_images(self, plugin: pb.Plugin) -> Backend:
        return await self.open(plugin if plugin.id else pb.Plugin(id="docker"))

    async def create(self, request: pb.CreateSandboxRequest) -> tuple[Backend, Sandbox]:
        if request.runtime.id or request.image or request.build_digest or request.sidecars:
            return await _create(await self.for_images(request.runtime), request)
        problems: list[Exception] = []
        for id in _CHOICES:
            try:
                backend = await self.open(pb.Plugin(id=id))
            except NotReady as error:
                problems.append(error)
                continue
            try:
                return await _create(backend, request)
            except InputError as error:  # a fault is no reason to run the task somewhere else
                problems.append(error)
        raise _none_works(problems)

    async def aclose(self) -> None:
        for backend in self._open.values():
            await backend.close()

    async def _first_that_works(self, plugin: pb.Plugin) -> Backend:
        for name in json_object(plugin.settings_json, "runtime.settings_json"):
            raise InputError(f"runtime.{name} is set, so name the runtime too: --runtime ID.")
        problems: list[Exception] = []
        for id in _CHOICES:
            try:
                return await self.open(pb.Plugin(id=id))
            except NotReady as error:
                problems.append(error)
        raise _none_works(problems)


async def _create(backend: Backend, request: pb.CreateSandboxRequest) -> tuple[Backend, Sandbox]:
    for setting in ("network", "setup_network"):
        check_enforceable(backend, getattr(request.spec, setting), f"sandbox.{setting}")
    if request.HasField("bundle") and not backend.shows_bundles:
        raise InputError(
            f"This runtime cannot show {request.bundle.name} to a sandbox. Choose one that can, "
            "such as bwrap or docker, or run a program of the image's with the `command` harness."
        )
    if request.spec.hostnames and not backend.has_sidecars:
        raise InputError(
            "This runtime cannot give sidecars or sandbox.hostnames. Choose one that can, "
            "such as docker."
        )
    return backend, await backend.create(request)


def _none_works(problems: list[Exception]) -> NotReady:
    return NotReady(
        f"No runtime can make the sandbox. {' '.join(map(str, problems))} {_LAST_RESORT}"
    )


@functools.lru_cache(maxsize=256)
def _parse(id: str, settings_json: str) -> tuple[Backend, tuple[str, str]]:
    """The key is the same however the settings were spelled."""
    cls = plugins.load_installed("runtime", id)
    if not (isinstance(cls, type) and issubclass(cls, Backend)):
        raise InputError(f"The installed runtime {id!r} is {cls!r}, not a subclass of Backend.")
    backend = plugins.parse_settings("runtime", cls, settings_json)
    return backend, (id, backend.model_dump_json())
