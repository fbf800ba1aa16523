"""What both providers do behind their SDKs, with bwrap for a machine.

It lives in the tests' process, so it outlives a killed runtime. As at a provider, that closes no
program's input and ends no machine.
"""

import asyncio
import itertools
import os
import pickle
import shutil
import signal
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rollmesh.guest import folders
from rollmesh.runtime.bwrap import view
from rollmesh.runtime.isolated import SYSTEM_PATH

VARIABLE = "ROLLMESH_TEST_CLOUD"
KEY = "dummy-provider-key"
# What `docker image inspect` would say.
IMAGES = {
    "python:3.12": {},
    "python:3.12-slim": {},
    "app:1": {
        "workdir": "/srv/app",
        "env": {"GREETING": "a=b\nc", "LD_PRELOAD": "", "LC_ALL": "C"},
    },
    "no-tar:1": {"without": "tar"},
    "gvisor:1": {"gvisor": True},
}
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")


class Refusal(Exception):
    """Its arguments are a kind, which each stand-in turns into its SDK's error, and a message."""


class Machine:
    def __init__(self, root, image, request, idle_minutes):
        self.root, self.image, self.request = root, IMAGES[image], request
        self.ending = None
        self.is_cut_off = asyncio.Event()
        self.programs = []
        self.idle_seconds = idle_minutes * 60
        self._busy_at = time.monotonic()
        root.mkdir(0o755)
        view.furnish(root, self.image.get("workdir", "/"), 1000, 1000)
        (root / "tmp").chmod(0o1777)

    async def start(self, argv):
        words = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent"]
        words += ["--new-session", "--cap-drop", "ALL", *view.arguments(self.root, (), {})]
        words += [word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")]
        if name := self.image.get("without"):
            words += ["--ro-bind", os.devnull, os.path.realpath(shutil.which(name))]
        if self.image.get("gvisor"):
            words += ["--cap-add", "ALL", "--ro-bind", shutil.which("runsc"), "/runsc"]
            argv = ["/runsc", "--network=none", "--ignore-cgroups", "do", *argv]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        program = await asyncio.create_subprocess_exec(
            shutil.which("bwrap"),
            *(*words, "--chdir", self.image.get("workdir", "/"), "--", *argv),
            env={"PATH": SYSTEM_PATH, "HOME": "/root", **self.image.get("env", {})},
            limit=1 << 20,
            **pipes,
        )
        self.programs.append(program)
        self._busy_at = time.monotonic()
        if self.ending:
            self.kill_programs()
        return len(self.programs) - 1

    def kill_programs(self):
        for program in self.programs:
            if program.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(program.pid, signal.SIGKILL)

    def end(self, reason):
        self.ending = self.ending or reason
        self.kill_programs()

    def end_if_idle(self):
        if any(program.returncode is None for program in self.programs):
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > self.idle_seconds:
            self.end("idle")


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self.machines = []
        self.calls = []
        self.quota = None
        self.refusals = {}
        """By the name of a call: the kinds that its next callers get."""
        self.gate = None
        """While it is an event that is not set, a machine is made but the answer waits."""
        self.ignores_empty_lists = False
        self._names = itertools.count()

    @property
    def env(self):
        """For a runtime service. With that home, no SDK finds a real key."""
        keys = {"MODAL_TOKEN_ID": "dummy-id", "MODAL_TOKEN_SECRET": KEY, "PRIME_API_KEY": KEY}
        return {VARIABLE: str(self.folder / "socket"), "HOME": str(self.folder), **keys}

    @property
    def running(self):
        return [machine for machine in self.machines if not machine.ending]

    async def call(self, name, *arguments):
        self.calls.append(name)
        if kinds := self.refusals.get(name):
            if (kind := kinds.pop(0)) == "stall":
                await self.machines[arguments[0]].is_cut_off.wait()
            raise Refusal(kind, f"It is refused for the key {KEY}.")
        return await getattr(self, f"_{name}")(*arguments)

    async def _log_in(self, key):
        if key != KEY:
            raise Refusal("key", "No such key.")

    async def _create(self, image, request, idle_minutes):
        if image not in IMAGES:
            raise Refusal("image", f"No image {image}.")
        if self.quota is not None and len(self.running) >= self.quota:
            raise Refusal("quota", "Too many sandboxes.")
        root = self.folder / f"machine-{next(self._names)}"
        self.machines.append(Machine(root, image, request, idle_minutes))
        number = len(self.machines) - 1
        if self.gate:
            await self.gate.wait()
        return number

    async def _status(self, number):
        return self.machines[number].ending

    async def _allowlist(self, number):
        asked = self.machines[number].request.network_allowlist
        return (asked or None) if self.ignores_empty_lists else asked

    async def _remove(self, number):
        self.machines[number].end("removed")
        await asyncio.to_thread(folders.remove, self.machines[number].root)

    async def _upload(self, number, path, data):
        (self._running(number).root / path.lstrip("/")).write_bytes(data)

    async def _start(self, number, argv):
        return await self._running(number).start(argv)

    async def _write(self, number, index, data):
        stdin = self._running(number).programs[index].stdin
        if stdin.is_closing():
            raise Refusal("gone", "The program has ended.")
        stdin.write(data)
        with suppress(ConnectionError):
            await self._unless_cut_off(number, stdin.drain())

    async def _end_input(self, number, index):
        self.machines[number].programs[index].stdin.close()

    async def _read(self, number, index, stream):
        program = self.machines[number].programs[index]
        return await self._unless_cut_off(number, getattr(program, stream).read(1 << 20))

    async def _wait(self, number, index):
        code = await self._unless_cut_off(number, self.machines[number].programs[index].wait())
        return code if code >= 0 else 128 - code

    def _running(self, number):
        if self.machines[number].ending:
            raise Refusal("gone", "The sandbox has ended.")
        return self.machines[number]

    async def _unless_cut_off(self, number, work):
        work, cut = map(asyncio.ensure_future, (work, self.machines[number].is_cut_off.wait()))
        try:
            await asyncio.wait([work, cut], return_when=asyncio.FIRST_COMPLETED)
            if cut.done():
                raise Refusal("stream", "The connection was reset.")
            return work.result()
        finally:
            work.cancel()
            cut.cancel()

    async def answer(self, reader, writer):
        with suppress(ConnectionError, EOFError):
            name, arguments = pickle.loads(await reader.read())
            try:
                answer = await self.call(name, *arguments)
            except Refusal as refusal:
                answer = refusal
            writer.write(pickle.dumps(answer))
        writer.close()

    async def end_the_idle_forever(self):
        while True:
            await asyncio.sleep(0.2)
            for machine in self.running:
                machine.end_if_idle()


@asynccontextmanager
async def serving():
    cloud = Cloud(Path(tempfile.mkdtemp(prefix="cloud-")))  # short enough for a socket
    server = await asyncio.start_unix_server(cloud.answer, cloud.env[VARIABLE], backlog=1024)
    reaper = asyncio.create_task(cloud.end_the_idle_forever())
    try:
        yield cloud
    finally:
        reaper.cancel()
        server.close()
        for machine in cloud.machines:
            machine.end("removed")
            machine.is_cut_off.set()
            for program in machine.programs:
                program.stdin.close()
                await program.wait()
        folders.remove(cloud.folder)


async def call(name, *arguments):
    """From the runtime's process."""
    reader, writer = await asyncio.open_unix_connection(os.environ[VARIABLE], limit=1 << 20)
    try:
        writer.write(pickle.dumps((name, arguments)))
        writer.write_eof()
        answer = pickle.loads(await reader.read())
    finally:
        writer.close()
    if isinstance(answer, Refusal):
        raise answer
    return answer
