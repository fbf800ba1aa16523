"""One sandbox as the service holds it, with its sidecars and all that it keeps for them."""

from contextlib import AsyncExitStack
from typing import Self

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.specs import MAX_SIDECARS, check_lasting_env, check_sidecar_spec, effective_spec
from rollmesh.runtime.backend import Backend, Sandbox
from rollmesh.runtime.network import Network
from rollmesh.runtime.spawned import Spawned

SEPARATOR = "/"
"""Between a sandbox's id and a sidecar's name, in the id of the sidecar."""


class Lease:
    def __init__(
        self,
        backend: Backend,
        sandbox: Sandbox,
        request: pb.CreateSandboxRequest,
        beside: Self | None = None,
    ) -> None:
        self.backend, self.sandbox, self.owner = backend, sandbox, request.owner
        self.network: Network = beside.network if beside else Network(backend, sandbox, request)
        self.secrets: dict[str, str] = beside.secrets if beside else {}
        self.spawned = Spawned()
        self.sidecars: dict[str, Lease] = {}
        self.expires = 0.0
        self._env, self._fixed = dict(request.spec.env), request.fixed
        self._main = beside or self

    async def add_sidecars(self, request: pb.CreateSandboxRequest) -> None:
        for each in request.sidecars:
            asked = pb.CreateSandboxRequest(
                image=each.image,
                build_digest=each.build.digest,
                spec=each.spec,
                owner=f"{request.owner}{SEPARATOR}{each.name}",
            )
            sandbox = await self.backend.create_beside(self.sandbox, asked)
            self.sidecars[each.name] = Lease(self.backend, sandbox, asked, self)

    def handle(self, id: str) -> pb.Sandbox:
        return pb.Sandbox(
            id=id,
            workdir=self.sandbox.workdir,
            bundle_folder=self.sandbox.bundle_folder,
            private_folder=self.sandbox.private_folder,
            is_isolated=self.backend.isolates_files,
            has_users=self.backend.has_users,
            hostnames=self.network.own_names,
            image=self.backend.image_of(self.sandbox),
            sidecars={n: each.handle(f"{id}{SEPARATOR}{n}") for n, each in self.sidecars.items()},
        )

    def add_env(self, command: pb.Command) -> None:
        command.env.update({**self.network.env, **self._env, **command.env})

    async def update(self, request: pb.UpdateSandboxRequest) -> None:
        check_lasting_env(request.env)
        self.secrets.update(request.secrets)
        self._env |= {**request.env, **self._fixed.env}
        if request.network:
            asked = pb.SandboxSpec(network=request.network)
            await self.network.set_policy(effective_spec(asked, self._main._fixed).network)
        if request.user and not self._fixed.user:
            await self.sandbox.set_user(request.user)

    async def destroy(self) -> None:
        async with AsyncExitStack() as steps:  # from the last to the first, whichever fail
            steps.push_async_callback(self.sandbox.destroy)
            for sidecar in self.sidecars.values():
                steps.push_async_callback(sidecar.destroy)
            steps.push_async_callback(self.spawned.close)
            steps.push_async_callback(self.network.close)


def check_sidecars(request: pb.CreateSandboxRequest) -> None:
    names = {each.name for each in request.sidecars}
    if len(names) < len(request.sidecars) or len(names) > MAX_SIDECARS:
        raise InputError(f"A sandbox may have {MAX_SIDECARS} sidecars, each with its own name.")
    for each in request.sidecars:
        check_sidecar_spec(each.spec)
