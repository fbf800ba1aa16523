"""One Pod, from its creation to its deletion, and the sandboxes in it."""

import asyncio
import errno
import itertools
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NamedTuple, Self

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import Full, NotFound, NotReady, RollmeshError, Unavailable
from rollmesh.guest import handover, kit
from rollmesh.runtime.backend import DEFAULT_WORKDIR
from rollmesh.runtime.isolated import HOSTNAME, SYSTEM_PATH, IsolatedSandbox
from rollmesh.runtime.kubernetes import manifests, status
from rollmesh.runtime.kubernetes.api import Api, Json
from rollmesh.runtime.kubernetes.manifests import START_SECONDS, Blueprint, Box
from rollmesh.runtime.kubernetes.stream import Stream
from rollmesh.runtime.kubernetes.watch import Watch
from rollmesh.runtime.link import Channel, Link

_PATIENCE_SECONDS = 60
_NOT_THE_IMAGES = ("HOSTNAME=", "KUBERNETES_PORT", "KUBERNETES_SERVICE_")


class Pod:
    def __init__(self, api: Api, watch: Watch, streams: Background, blueprint: Blueprint) -> None:
        self.name, self.address = f"rollmesh-{secrets.token_hex(8)}", ""
        self.exists = False
        self.containers: list[Container] = []
        """The sandbox, and then its sidecars."""
        self._api, self._watch, self._streams, self._blueprint = api, watch, streams, blueprint
        self._is_scheduled = self._is_running = False
        self._waiting_for = "The API server has told nothing of it."
        self._failure: RollmeshError | None = None
        self._endings: dict[str, RollmeshError] = {}  # by container
        self._links: dict[str, Link] = {}
        self._changed = asyncio.Event()
        self._sidecar_numbers = itertools.count(1)

    @property
    def has_ended(self) -> bool:
        return any(container.has_ended for container in self.containers)

    async def start(self, manifest: Json, schedule_seconds: float) -> None:
        """Raises Full if the cluster has no room for it. Whatever happens, it needs `destroy`."""
        await self._create(manifest)
        if not await self._until(lambda: self._is_scheduled or self._failure, schedule_seconds):
            raise Full(f"No node took a Pod in {schedule_seconds:g} s. {self._waiting_for}")
        if not await self._until(lambda: self._is_running or self._failure, START_SECONDS):
            raise NotReady(
                f"The Pod did not start in {START_SECONDS} s. {self._waiting_for}. For more, run: "
                f"kubectl events -n {self._api.namespace} --for pod/{self.name}"
            )
        if self._failure:
            raise self._failure
        try:
            for name, box in self._blueprint.boxes.items():
                self.containers.append(await self._connect(name, box))
        except NotReady as error:  # an eviction at this moment is no fault of the task's
            raise self._endings.get("main", error) from None
        await self.containers[0].name_loopback(self._blueprint.sandbox.spec)

    def next_sidecar(self) -> "Container":
        return self.containers[next(self._sidecar_numbers)]

    async def hand_to(self, owner: str) -> None:
        await self._api.annotate(self.name, {manifests.OWNER: owner})

    async def destroy(self) -> None:
        self._watch.followers.pop(self.name, None)
        self.lose(Unavailable(f"The Pod {self.name} was deleted."))
        if self.exists:
            with suppress(RollmeshError):  # it ends without its stream, and the sweep deletes it
                await self._api.delete(self.name)

    def note(self, pod: Json) -> None:
        self.exists, self.address = True, pod.get("status", {}).get("podIP", "")
        if not self._is_running:
            self._is_scheduled, self._is_running = status.is_scheduled(pod), status.is_running(pod)
            self._waiting_for = status.waiting_for(pod)
            self._failure = self._failure or status.failure_to_start(pod)
        for name in self._blueprint.boxes.keys() - self._endings.keys():
            if error := status.ending(pod, name):
                self._end(name, error)
        self._changed.set()

    def note_gone(self) -> None:
        self.lose(Unavailable(f"The Pod {self.name} was stopped from outside. It was deleted."))

    def lose(self, error: Unavailable) -> None:
        """All of it at once, or an agent might be scored for what it did without a sidecar."""
        self._failure = self._failure or error
        for name in self._blueprint.boxes:
            self._endings.setdefault(name, error)
        for link in self._links.values():
            link.hang_up()
        self._changed.set()

    async def why_ended(self, name: str) -> RollmeshError:
        if not await self._until(lambda: name in self._endings, _PATIENCE_SECONDS):
            self.lose(Unavailable(f"The connection to the Pod {self.name} was cut."))
        return self._endings[name]

    def _end(self, name: str, error: RollmeshError) -> None:
        if isinstance(error, Unavailable):
            return self.lose(error)
        self._endings.setdefault(name, error)
        return self._links[name].hang_up() if name in self._links else None

    async def _create(self, manifest: Json) -> None:
        self._watch.followers[self.name] = self
        creating = asyncio.create_task(self._api.create("pods", manifest))
        try:
            await asyncio.shield(creating)
        except NotFound as error:  # of the namespace, where the caller would think of a build
            raise NotReady(str(error)) from None
        finally:
            # A call that was sent cannot be taken back, so it ends before we undo it.
            (outcome,) = await asyncio.gather(creating, return_exceptions=True)
            self.exists |= outcome is None or isinstance(outcome, Unavailable)

    async def _connect(self, name: str, box: Box) -> "Container":
        offer = [*kit.HANDOVER, "offer", name]
        socket = await self._api.exec(self.name, manifests.link_of(name), offer)
        link = self._links[name] = Link()
        said = link.channels[handover.DESCRIPTION] = Channel(link, handover.DESCRIPTION)
        stream = Stream(socket, link)
        self._streams.spawn(stream.carry())
        with suppress(TimeoutError):
            await asyncio.wait_for(said.until(lambda: False), _PATIENCE_SECONDS)
        if not said.outcome:
            complaints = stream.complaints.decode(errors="replace")
            raise Unavailable(f"The Pod {self.name} started, but does not answer. {complaints}")
        image = Image.parse(bytes(said.data))
        container = Container(self, name, link, box.spec, image)
        await container.prepare(box.spec.user or image.user, {})
        return container

    async def _until(self, condition: Callable[[], object], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())


class Image(NamedTuple):
    user: str
    workdir: str
    env: dict[str, str]

    @classmethod
    def parse(cls, description: bytes) -> Self:
        user, _, rest = description.decode(errors="replace").partition("\0")
        workdir, *variables = rest.split("\0")
        own = (each.partition("=") for each in variables if not each.startswith(_NOT_THE_IMAGES))
        return cls(user, "" if workdir == "/" else workdir, {name: text for name, _, text in own})


class Container(IsolatedSandbox):
    def __init__(self, pod: Pod, name: str, link: Link, spec: pb.SandboxSpec, image: Image) -> None:
        workdir = spec.workdir or image.workdir or spec.fallback_workdir or DEFAULT_WORKDIR
        shortages = {errno.ENOMEM} if spec.memory_mb else set()
        super().__init__(link, workdir, {"PATH": SYSTEM_PATH} | image.env, shortages)
        self.pod, self._name = pod, name
        self.defaults = pb.ImageDefaults(user=image.user, program_is_unknown=True)

    async def name_loopback(self, spec: pb.SandboxSpec) -> None:
        """The Pod's containers share the file. `hostAliases` would refuse a name such as my_db."""

        async def hosts() -> AsyncIterator[bytes]:
            names = ("localhost", HOSTNAME, *spec.hostnames)
            yield "".join(["::1 localhost\n", *(f"127.0.0.1 {name}\n" for name in names)]).encode()

        await self.write("/etc/hosts", hosts(), "0", executable=False)

    async def destroy(self) -> None:
        """A sidecar goes with the sandbox."""
        if self is self.pod.containers[0]:
            await self.pod.destroy()

    async def _explain_end(self) -> RollmeshError:
        if self._link.fault:
            self.pod.lose(Unavailable(f"A first process of the Pod broke. {self._link.fault}"))
        return await self.pod.why_ended(self._name)
