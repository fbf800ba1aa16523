"""The `bwrap` backend: Linux namespaces through bubblewrap, with no daemon and no root."""

import asyncio
import functools
import os
import resource
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, NotReady, RollmeshError, Unavailable
from rollmesh.guest import folders, kit
from rollmesh.runtime import bundles, pipes
from rollmesh.runtime.backend import (
    DEFAULT_PROCESSES,
    DEFAULT_WORKDIR,
    Backend,
    Sandbox,
    refuse_unsupported,
)
from rollmesh.runtime.bwrap import view
from rollmesh.runtime.child import exit_descriptor
from rollmesh.runtime.isolated import HOSTNAME, SYSTEM_PATH, IsolatedSandbox
from rollmesh.runtime.kits import own_kit
from rollmesh.runtime.link import Link
from rollmesh.runtime.scratch import scratch

_NAMESPACES = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
_NAMESPACES += ["--unshare-cgroup-try", "--hostname", HOSTNAME]
# /usr is read-only, so pip has no system to break, and falls back to ~/.local.
_ENV = {"LANG": "C.UTF-8", "PIP_BREAK_SYSTEM_PACKAGES": "1"}


class Bwrap(Backend):
    """Linux namespaces around this host's /usr, through bubblewrap. No daemon, and no root."""

    isolates_network: ClassVar[bool] = True
    isolates_files: ClassVar[bool] = True
    shows_bundles: ClassVar[bool] = True

    mounts: tuple[Path, ...] = ()
    """More of the host's folders to show, read-only. A `bin` in one of them joins PATH."""

    @pydantic.field_validator("mounts", mode="before")
    @classmethod
    def _split(cls, mounts: object) -> object:
        is_paths = isinstance(mounts, str) and mounts.startswith("/")
        return str(mounts).split(",") if is_paths else mounts

    async def check(self) -> None:
        if sys.platform != "linux" or not shutil.which("bwrap"):
            raise NotReady(
                "bwrap is not installed. On Linux, install the package `bubblewrap` "
                "with apt, dnf or conda."
            )
        for mount in self.mounts:
            if not (mount.is_absolute() and mount.exists()):
                raise InputError(f"runtime.mounts: {mount} is not an absolute path that exists.")
        try:
            await (await self.create(pb.CreateSandboxRequest())).destroy()
        except NotReady as error:
            raise NotReady(
                f"{error} bwrap needs user namespaces, which a container may forbid, and so does "
                "Ubuntu until: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
            ) from None

    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        refuse_unsupported(request, "bwrap", "cpus", "gpus", "user")
        workdir = request.spec.workdir or DEFAULT_WORKDIR
        view.check_writable(workdir, self.mounts)
        limits = _limits(request.spec)
        ours, bundle_folder = {kit.MOUNT: await own_kit()}, ""
        if request.HasField("bundle"):
            bundle_folder = bundles.mount_point(request.bundle)
            ours[bundle_folder] = await bundles.installed(request.bundle)
        sandbox = BwrapSandbox(ours, self.mounts, workdir)
        sandbox.bundle_folder = bundle_folder
        try:
            await sandbox.connect()
            await sandbox.prepare(view.USER, limits)
        except BaseException:
            await asyncio.shield(sandbox.destroy())
            raise
        return sandbox


class BwrapSandbox(IsolatedSandbox):
    def __init__(self, ours: Mapping[str, Path], mounts: tuple[Path, ...], workdir: str) -> None:
        path = ":".join([f"{view.HOME}/.local/bin", *(f"{m}/bin" for m in mounts), SYSTEM_PATH])
        super().__init__(Link(), workdir, {"PATH": path, **_ENV})
        self._root = scratch().new_folder("sandbox")
        with ExitStack() as on_failure:
            on_failure.callback(folders.remove, self._root)
            uid, gid, privileges = _identity()
            for made in view.furnish(self._root, workdir, uid, gid):
                if _is_real_root():
                    os.chown(made, uid, gid)
            self._complaints = on_failure.enter_context(
                tempfile.TemporaryFile(dir=scratch().folder)
            )
            self._socket, theirs = socket.socketpair()
            on_failure.enter_context(self._socket)
            arguments = [*_NAMESPACES, *privileges, *view.arguments(self._root, mounts, ours)]
            arguments += ["--new-session", "--as-pid-1"]
            with theirs:
                self._bwrap = subprocess.Popen(
                    [shutil.which("bwrap") or "bwrap", *arguments, "--", *kit.COMMAND],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._complaints,
                    env={},
                    start_new_session=True,
                )
            self._exited = exit_descriptor(self._bwrap)
            on_failure.pop_all()

    async def connect(self) -> None:
        loop = asyncio.get_running_loop()
        await loop.create_unix_connection(lambda: self._link, sock=self._socket.dup())

    async def destroy(self) -> None:
        """The guest leaves when its input ends, and the kernel then kills everything else."""
        with self._socket, self._complaints:
            self._socket.shutdown(socket.SHUT_RDWR)
            await pipes.readable([self._exited])
            os.close(self._exited)
            self._bwrap.poll()
        await asyncio.to_thread(folders.remove, self._root)

    async def _explain_end(self) -> RollmeshError:
        """Nothing inside can signal process 1, so this is the host's doing or ours."""
        said = b"" if self._complaints.closed else os.pread(self._complaints.fileno(), 1000, 0)
        return Unavailable(said.decode(errors="replace").strip() or "It was killed from outside.")


@functools.cache
def _is_real_root() -> bool:
    """And not just root of a user namespace, which has few other users to become."""
    return os.geteuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text()


def _identity() -> tuple[int, int, list[str]]:
    """Whom commands run as, and the flags that it takes."""
    if not _is_real_root():
        uid, gid = os.getuid() or 1000, os.getgid() or 1000
        return uid, gid, ["--unshare-user", "--uid", str(uid), "--gid", str(gid)]
    # In a user namespace of root's, root's files would be theirs. So each gets a uid of nobody's.
    uid = 0x7000_0000 + secrets.randbits(27)
    capabilities = ["--cap-drop", "ALL"]
    for name in ("CAP_SETUID", "CAP_SETGID", "CAP_KILL"):
        capabilities += ["--cap-add", name]
    return uid, uid, capabilities


def _limits(spec: pb.SandboxSpec) -> dict[int, int]:
    limits = {resource.RLIMIT_CORE: 0}
    if spec.memory_mb:
        limits[resource.RLIMIT_DATA] = spec.memory_mb << 20
    # Before Linux 5.14, all of a user's sandboxes would count against each one's limit.
    kernel = tuple(int(part) for part in os.uname().release.replace("-", ".").split(".")[:2])
    if kernel < (5, 14) and spec.processes:
        raise InputError("On bwrap, sandbox.processes needs Linux 5.14. Choose docker, or set 0.")
    processes = spec.processes if spec.HasField("processes") else DEFAULT_PROCESSES
    if kernel >= (5, 14) and processes:
        limits[resource.RLIMIT_NPROC] = processes
    return limits
