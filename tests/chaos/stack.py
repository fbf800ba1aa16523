"""The five services, each behind a proxy, with a temporary folder that only they use."""

import os
import subprocess
import threading
from contextlib import ExitStack, suppress

import psutil

from tests.chaos.proxy import Proxy
from tests.support.cluster import PEERS, ROLLMESH, Cluster

SERVICES = ("coordinator", *PEERS)
LEASE_SECONDS = 3


class Stack(Cluster):
    def __init__(self, loop, store):
        super().__init__(store=store)
        self.scratch = self.folder / "tmp"
        self.scratch.mkdir()
        self.env["TMPDIR"] = str(self.scratch)
        self.said = []
        """The lines that the services and their workers printed."""
        self.proxies = {
            name: Proxy(loop, f"{self.folder}/{name}-itself", f"{self.folder}/{name}")
            for name in SERVICES
        }

    def __exit__(self, *exception):
        with ExitStack() as steps:
            for proxy in self.proxies.values():
                steps.callback(proxy.close)
            for name in SERVICES:
                steps.callback(self.kill, name)
            super().__exit__(*exception)

    def start(self, *names):
        for name in names:
            argv = [*ROLLMESH, "serve", name, f"--listen={self.address(name)}-itself"]
            if name == "coordinator":
                argv += [f"--store={self.store}", f"--lease-seconds={LEASE_SECONDS}"]
                argv += [f"--{peer}={self.address(peer)}" for peer in PEERS]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            self.processes[name] = subprocess.Popen(argv, text=True, env=self.env, **pipes)
            threading.Thread(target=self._listen_to, args=[name], daemon=True).start()
        for name in names:
            with self.processes[name].stdout as output:
                assert "listening" in output.readline(), self.said[-20:]

    def drain(self, name, seconds):
        """False if it still had work after that long, and was told again, to stop at once."""
        process, signals = self.processes[name], 0
        while process.poll() is None:
            process.terminate()
            signals += 1
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        # The second may come when it has as good as exited.
        assert process.returncode == 0 or signals > 1, self.said[-20:]
        return signals == 1

    def _listen_to(self, name):
        with self.processes[name].stderr as lines:
            self.said.extend(f"{name}: {line.rstrip()}" for line in lines)


def left_in(folder):
    """Its files, and the processes that name it, as each service and each sandbox does."""
    # Unlike `rglob`, it bears with a folder that goes while it looks.
    left = [f"{at}/{name}" for at, folders, files in os.walk(folder) for name in folders + files]
    for process in psutil.process_iter(["environ", "cmdline"]):
        argv, variables = process.info["cmdline"] or [], process.info["environ"] or {}
        if any(str(folder) in word for word in (*argv, *variables.values())):
            left.append(" ".join(argv))
    return left
