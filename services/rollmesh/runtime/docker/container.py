"""One container, whose guest we reach through Docker's attach stream."""

import asyncio
import errno
import json
import os
import re
import secrets
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount

from rollmesh import v1 as pb
from rollmesh.core.errors import NotFound, NotReady, RollmeshError, SandboxDied, Unavailable
from rollmesh.guest import kit
from rollmesh.runtime.backend import DEFAULT_PROCESSES, DEFAULT_WORKDIR
from rollmesh.runtime.docker import sweep
from rollmesh.runtime.docker.deaths import Death, Deaths
from rollmesh.runtime.docker.engine import Engine
from rollmesh.runtime.docker.images import Image
from rollmesh.runtime.isolated import HOSTNAME, SYSTEM_PATH, IsolatedSandbox
from rollmesh.runtime.link import Link

_STREAM_HEADER = struct.Struct(">B3xI")
_STDOUT = 1
_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Blueprint:
    image: Image
    spec: pb.SandboxSpec
    volumes: dict[str, str]
    """By where the container sees them."""
    bundle_folder: str
    oci_runtime: str | None
    beside: str = ""
    """The id of the container whose network, and so whose /etc/hosts, it shares."""

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for containers that could stand in for each other."""
        spec = self.spec
        resources = (spec.cpus, spec.memory_mb, self.processes, spec.gpus)
        names = (spec.user, self.workdir, tuple(spec.hostnames))
        return (self.image["Id"], *names, *resources, *self.volumes.values())

    @property
    def config(self) -> dict[str, Any]:
        return self.image.get("Config") or {}

    @property
    def workdir(self) -> str:
        named = self.spec.workdir or self.config.get("WorkingDir")
        return named or self.spec.fallback_workdir or DEFAULT_WORKDIR

    @property
    def defaults(self) -> pb.ImageDefaults:
        config = self.config
        return pb.ImageDefaults(
            entrypoint=config.get("Entrypoint"),
            command=config.get("Cmd"),
            user=config.get("User") or "0",
            healthcheck_json=json.dumps(config.get("Healthcheck") or {}),
        )

    @property
    def processes(self) -> int:
        return self.spec.processes if self.spec.HasField("processes") else DEFAULT_PROCESSES

    def host_options(self) -> dict[str, Any]:
        spec, memory = self.spec, self.spec.memory_mb << 20 or None
        gpus = [DeviceRequest(count=spec.gpus, capabilities=[["gpu"]])] if spec.gpus else None
        names = (HOSTNAME, *spec.hostnames)
        return {
            "auto_remove": True,
            "init": False,
            "network_mode": f"container:{self.beside}" if self.beside else "none",
            "extra_hosts": None if self.beside else dict.fromkeys(names, "127.0.0.1"),
            "mounts": [Mount(at, name, read_only=True) for at, name in self.volumes.items()],
            "log_config": LogConfig(type="none"),  # or Docker would keep every byte that we move
            "cap_drop": ["MKNOD", "NET_RAW"],
            "nano_cpus": round(spec.cpus * 1e9) or None,
            "mem_limit": memory,
            "memswap_limit": memory,
            "pids_limit": self.processes or None,
            "device_requests": gpus,
            "runtime": self.oci_runtime,
        }


class Container(IsolatedSandbox):
    def __init__(self, engine: Engine, blueprint: Blueprint) -> None:
        config, workdir = blueprint.config, blueprint.workdir
        env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        self._attachment = _Attachment()
        limits = {errno.EAGAIN: blueprint.processes, errno.ENOMEM: blueprint.spec.memory_mb}
        shortages = {number for number, limit in limits.items() if limit}
        super().__init__(self._attachment, workdir, {"PATH": SYSTEM_PATH} | env, shortages)
        self.bundle_folder = blueprint.bundle_folder
        self._engine, self.blueprint = engine, blueprint
        self._user = blueprint.spec.user or config.get("User") or "0"
        self.id = ""
        self._death_notice = Death()
        self._is_attached = self._is_destroyed = False

    async def boot(self, owner: str, deaths: Deaths) -> None:
        call, api = self._engine.call, self._engine.api
        created = await call(
            api.create_container,
            self.blueprint.image["Id"],
            kit.COMMAND[1:],
            entrypoint=kit.COMMAND[:1],
            name=_name(owner),
            labels=sweep.labels(owner),
            user="0",
            hostname=None if self.blueprint.beside else HOSTNAME,
            environment={"LD_PRELOAD": "", "LC_ALL": "C"},  # the image's would not suit the guest
            use_config_proxy=False,
            healthcheck={"test": ["NONE"]},
            stdin_open=True,  # and closed for good when we let go, which ends the guest
            host_config=api.create_host_config(**self.blueprint.host_options()),
        )
        self.id = created["Id"]
        stream, loop = await call(self._attach), asyncio.get_running_loop()
        await loop.connect_accepted_socket(lambda: self._attachment, stream)
        self._is_attached = True
        deaths.expect(self.id, self._death_notice)
        self._death_notice.happened.add_done_callback(lambda _: self._link.hang_up())
        await call(api.start, self.id)
        await self.prepare(self._user, {})

    async def hand_to(self, owner: str) -> None:
        await self._engine.call(self._engine.api.rename, self.id, _name(owner))

    async def destroy(self) -> None:
        call, api = self._engine.call, self._engine.api
        self._is_destroyed = True
        try:
            if self.id:
                await call(api.remove_container, self.id, v=True, force=True)
        except NotFound:
            pass
        except NotReady:  # Docker is removing it already
            with suppress(NotFound):
                await call(api.wait, self.id, timeout=_PATIENCE_SECONDS, condition="removed")
        finally:
            if self._is_attached:
                self._link.hang_up()

    def _attach(self) -> socket.socket:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        with self._engine.api.attach_socket(self.id, streams) as attached:
            stream = socket.socket(fileno=os.dup(attached.fileno()))
            attached._response.close()  # or the SDK's copy would keep the connection open
        return stream

    async def _explain_end(self) -> RollmeshError:
        """Nothing inside can signal process 1, but the sandbox can use up the memory they share."""
        if not (self._is_destroyed or self._link.fault):
            await asyncio.wait([self._death_notice.happened], timeout=_PATIENCE_SECONDS)
        if self.blueprint.spec.memory_mb and self._death_notice.was_for_lack_of_memory:
            return SandboxDied("The sandbox is dead: it ran out of memory.")
        said = self._attachment.complaints.decode(errors="replace").strip()
        return Unavailable(said or "The container was stopped from outside.")


class _Attachment(Link):
    """Docker wraps the guest's two outputs in frames of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.complaints = b""
        self._framed = bytearray()

    def data_received(self, data: bytes) -> None:
        self._framed += data
        while len(self._framed) >= _STREAM_HEADER.size:
            stream, size = _STREAM_HEADER.unpack_from(self._framed)
            if len(self._framed) < (end := _STREAM_HEADER.size + size):
                return
            payload = bytes(self._framed[_STREAM_HEADER.size : end])
            del self._framed[:end]
            if stream == _STDOUT:
                super().data_received(payload)
            else:
                self.complaints = (self.complaints + payload)[-1000:]


def _name(owner: str) -> str:
    return f"rollmesh-{re.sub('[^A-Za-z0-9_.-]', '-', owner)[:160]}-{secrets.token_hex(4)}"
