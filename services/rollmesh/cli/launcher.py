"""Services as child processes, which are restarted if they die and end when their parent does."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rollmesh.cli.spec import SERVICES, STORE_VARIABLE, Spec
from rollmesh.core.errors import InputError, RollmeshError, Unavailable
from rollmesh.core.keys import SANDBOX_KEY_VARIABLES

if TYPE_CHECKING:
    from rollmesh_client import Client

STOP_SECONDS = 15.0
RECONNECT_SECONDS = 60
RESTART_SECONDS = 0.5
_STORE_SECRETS = (STORE_VARIABLE, "PGPASSWORD", "PGPASSFILE")
_MAX_FOLDER_CHARS = 60  # a socket's path may have about a hundred


class Child:
    """Its standard input is a pipe from us, which closes however we end."""

    def __init__(self, spec: Spec, sockets: str, hidden: Iterable[str]) -> None:
        self.spec = spec
        self._sockets = sockets
        self._environment = {k: v for k, v in os.environ.items() if k not in hidden}
        if spec.service == "coordinator":  # not as an argument, since a URL may hold a password
            self._environment[STORE_VARIABLE] = spec.store
        self.start()

    def start(self) -> None:
        spec = json.dumps(dataclasses.asdict(self.spec) | {"store": ""})
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rollmesh.cli.service", spec, self._sockets],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,  # so that Ctrl-C reaches only us, and we choose the order
        )

    def wait_until_ready(self) -> str:
        assert self.process.stdout
        with self.process.stdout as reports:
            report: dict[str, str] = json.loads(reports.readline() or "{}")
        if "error" in report:
            raise InputError(report["error"])
        if "address" not in report:
            raise Unavailable(f"The {self.spec.service} service ended while it was starting.")
        # A restart takes the same port, even if it was chosen at random, and carries on.
        self.spec = dataclasses.replace(self.spec, listen=report["address"], resume=True)
        return report["address"]

    def ask_to_stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.kill()
        self.process.wait()


class Stack:
    def __init__(self, make: Callable[[str], Child]) -> None:
        self._make = make
        self._children: dict[str, Child] = {}
        self._addresses: dict[str, str] = {}
        self._stopping = threading.Event()
        self._restarting = threading.Lock()

    def start(self, names: Iterable[str]) -> None:
        """Those that are running already are left alone."""
        for name in names:
            if name not in self._children:
                self._children[name] = self._make(name)

    def wait_until_ready(self) -> dict[str, str]:
        """Each started service's address."""
        for name, child in self._children.items():
            if name not in self._addresses:
                self._addresses[name] = child.wait_until_ready()
                threading.Thread(target=self._keep_alive, args=[child], daemon=True).start()
        return self._addresses

    def connect(self) -> "Client":
        """To its coordinator, once all that were started are ready."""
        from rollmesh_client import Client  # loads while the services start

        return Client(self.wait_until_ready()["coordinator"], reconnect_seconds=RECONNECT_SECONDS)

    def drain(self) -> None:
        """Once a coordinator has drained, the services that it used have nothing left to do."""
        self._stop_restarting()
        draining = next(filter(None, self._in_order()))
        for child in draining:
            child.process.terminate()
        for child in draining:
            child.process.wait()

    def stop(self) -> None:
        self._stop_restarting()
        for group in self._in_order():
            for child in group:
                child.ask_to_stop()
            for child in group:
                loading = child.spec.service == "policy" and "policy" not in self._addresses
                child.wait(0 if loading else STOP_SECONDS)

    def _in_order(self) -> tuple[list[Child], list[Child]]:
        """The coordinator first, so that it does not take the others' leaving for a fault."""
        first = [child for name, child in self._children.items() if name == "coordinator"]
        return first, [child for child in self._children.values() if child not in first]

    def _stop_restarting(self) -> None:
        with self._restarting:
            self._stopping.set()

    def _keep_alive(self, child: Child) -> None:
        while not self._stopping.wait(RESTART_SECONDS):
            with self._restarting:
                if self._stopping.is_set() or child.process.poll() is None:
                    continue
                print(f"rollmesh: restarting the {child.spec.service} service", file=sys.stderr)
                child.ask_to_stop()
                child.start()
            try:
                child.wait_until_ready()
            except RollmeshError as error:
                print(f"rollmesh: {error}", file=sys.stderr)
                self._stopping.wait(10 * RESTART_SECONDS)


@contextmanager
def launch(listens: dict[str, str | None], options: Spec, keys: Iterable[str]) -> Iterator[Stack]:
    """Gives a stack that can start each service, on a private socket where its address is None.

    `keys` are the variables that only the coordinator may see.
    """
    parent = tempfile.gettempdir()
    sockets = tempfile.mkdtemp(
        "", "rollmesh-", parent if len(parent) < _MAX_FOLDER_CHARS else "/tmp"
    )
    addresses = {name: listen or f"unix:{sockets}/{name}" for name, listen in listens.items()}
    peers = dict(options.peers)
    for name in addresses.keys() - {"coordinator"}:
        peers[name] = [addresses[name], *peers.get(name, ())]

    def make(name: str) -> Child:
        spec = dataclasses.replace(options, service=name, listen=addresses[name], peers=peers)
        if options.metrics:
            host, _, port = options.metrics.rpartition(":")
            spec = dataclasses.replace(spec, metrics=f"{host}:{int(port) + SERVICES.index(name)}")
        if listens[name] is None:
            spec = dataclasses.replace(spec, tls_cert=None, tls_key=None)
        hidden = {*keys, *_STORE_SECRETS, *SANDBOX_KEY_VARIABLES}
        needed = {"coordinator": hidden, "runtime": set(SANDBOX_KEY_VARIABLES)}
        return Child(spec, sockets, hidden - needed.get(name, set()))

    stack = Stack(make)
    try:
        yield stack
    finally:
        stack.stop()
        shutil.rmtree(sockets, ignore_errors=True)
