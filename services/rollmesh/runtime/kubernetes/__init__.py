"""The `kubernetes` backend: a Pod for each sandbox."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any, ClassVar

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import Full, InputError, NotFound, NotReady, SandboxDied
from rollmesh.core.network import NetworkPolicy
from rollmesh.runtime import bundles
from rollmesh.runtime.backend import Backend, Sandbox
from rollmesh.runtime.kubernetes import manifests, sweep
from rollmesh.runtime.kubernetes.api import Api
from rollmesh.runtime.kubernetes.manifests import Blueprint, Box
from rollmesh.runtime.kubernetes.pod import Container, Pod
from rollmesh.runtime.kubernetes.probe import Probe
from rollmesh.runtime.kubernetes.settings import PREFIX, Operator, Settings, from_environment
from rollmesh.runtime.kubernetes.watch import Watch
from rollmesh.runtime.pool import WarmPool

logger = logging.getLogger(__name__)

# Within the coordinator's deadline. It is told to ask again, which is no failure.
CREATE_SECONDS = 1600
_WARN_SECONDS = 60
_NO_BUILDS = (
    "The kubernetes runtime cannot build a task's `dockerfile`. Build it, push it to a registry, "
    "and give its name as `image`, or choose docker."
)


class Kubernetes(Settings, Backend):
    """A Pod for each sandbox, from the task's image."""

    isolates_network: ClassVar[bool] = True
    isolates_files: ClassVar[bool] = True
    has_users: ClassVar[bool] = True
    has_sidecars: ClassVar[bool] = True
    shows_bundles: ClassVar[bool] = True

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_the_operators_defaults(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return from_environment(Settings).model_dump() | settings

    async def check(self) -> None:
        self._operator = from_environment(Operator)
        self._api = await Api.connect(self._operator)
        self._watch = Watch(self._api)
        async with AsyncExitStack() as on_failure:
            on_failure.push_async_callback(self._api.close)
            try:
                await sweep.furnish(self._api)
                await self._watch.catch_up()
            except NotFound as error:
                raise NotReady(f"{error}. Make it, or set {PREFIX}NAMESPACE.") from None
            on_failure.pop_all()
        self._background, self._streams = Background(), Background()
        self._background.spawn(self._watch.follow_forever())
        self._background.spawn(sweep.sweep_forever(self._api))
        self._pool = WarmPool(self.warm, self._boot)
        self._probe = Probe(self._boot, self._operator.python_image, self._background)
        self._warned_at = -math.inf

    async def check_can_restrict(self) -> None:
        if not (self._operator.waive_network_policy or await self._probe.is_enforced()):
            raise InputError(
                "This cluster does not enforce NetworkPolicy: a sandbox's Pod reached another. So "
                "sandbox.network, which is `none` by default, would not hold. Install a network "
                "plugin that enforces it, such as Cilium or Calico, or do without: "
                f"sandbox.network=open, or {PREFIX}WAIVE_NETWORK_POLICY=true for the runtime."
            )

    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        blueprint, spec = self._blueprint(request), request.spec
        policies = (spec.network, spec.setup_network or spec.network)
        try:
            async with asyncio.timeout(CREATE_SECONDS):
                if not all(NetworkPolicy.parse(entries).is_open for entries in policies):
                    await self.check_can_restrict()
                if blueprint.bundle:
                    await bundles.installed(blueprint.bundle)
                warm = self._pool.take(blueprint, request.owner)
                return (warm or await self._boot(blueprint, request.owner)).containers[0]
        except TimeoutError:
            raise Full(f"The sandbox is not ready after {CREATE_SECONDS} s. Ask again.") from None

    async def create_beside(self, sandbox: Sandbox, request: pb.CreateSandboxRequest) -> Sandbox:
        """They were started with the sandbox, and are asked for in order."""
        assert isinstance(sandbox, Container)
        return sandbox.pod.next_sidecar()

    def image_of(self, sandbox: Sandbox) -> pb.ImageDefaults:
        assert isinstance(sandbox, Container)
        return sandbox.defaults

    async def build(self, digest: str, dockerfile: str, context: AsyncIterator[bytes]) -> None:
        raise InputError(_NO_BUILDS)

    async def close(self) -> None:
        await self._pool.close()
        await self._background.close()
        await self._streams.close()
        await self._api.close()

    def _blueprint(self, request: pb.CreateSandboxRequest) -> Blueprint:
        if request.build_digest or any(each.build.digest for each in request.sidecars):
            raise InputError(_NO_BUILDS)
        sidecars = tuple(Box(each.image or self.image, each.spec) for each in request.sidecars)
        sandbox = Box(request.image or self.image, request.spec)
        if processes := max(box.spec.processes for box in (sandbox, *sidecars)):
            raise InputError(
                f"The kubernetes runtime cannot give sandbox.processes = {processes}: a node has "
                "one limit for all Pods, `podPidsLimit`. Do without: sandbox.processes=0."
            )
        return Blueprint(sandbox, sidecars, request.bundle if request.HasField("bundle") else None)

    async def _boot(self, blueprint: Blueprint, owner: str) -> Pod:
        pod, operator = Pod(self._api, self._watch, self._streams, blueprint), self._operator
        manifest = manifests.pod(pod.name, owner, self._watch.id, blueprint, self, operator)
        try:
            await pod.start(manifest, operator.schedule_seconds)
            if blueprint.bundle:
                await self._show(blueprint.bundle, pod.containers[0])
        except BaseException as error:
            await asyncio.shield(pod.destroy())
            if isinstance(error, Full) and time.monotonic() - self._warned_at > _WARN_SECONDS:
                self._warned_at = time.monotonic()
                logger.warning("Episodes are waiting for room in the cluster. %s", error)
            if isinstance(error, OSError | SandboxDied):
                raise NotReady(f"The sandbox did not start. {error}") from None
            raise
        return pod

    async def _show(self, bundle: pb.Bundle, sandbox: Container) -> None:
        sandbox.bundle_folder = bundles.mount_point(bundle)
        if not self._operator.bundle_claim:
            await sandbox.write_archive(sandbox.bundle_folder, "", bundles.packed(bundle), "0")
        await bundles.check_runs_in(bundle, sandbox)
