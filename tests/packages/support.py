import hashlib
import subprocess
import sys
import tempfile
import threading
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


def publish(project, index):
    """Builds its wheel into a folder that is laid out as a package index."""
    uv = pytest.importorskip("uv").find_uv_bin()
    with tempfile.TemporaryDirectory() as built:
        argv = [uv, "build", "-q", "--wheel", f"--python={sys.executable}", "-o", built, project]
        subprocess.run(argv, check=True)
        (wheel,) = Path(built).glob("*.whl")
        folder = index / wheel.name.partition("-")[0].replace("_", "-")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / wheel.name).write_bytes(wheel.read_bytes())
    links = (
        f'<a href="{w.name}#sha256={hashlib.sha256(w.read_bytes()).hexdigest()}">{w.name}</a>'
        for w in folder.glob("*.whl")
    )
    (folder / "index.html").write_text("\n".join(links))


PROJECT = """
[project]
name = "{name}"
version = "{version}"
dependencies = {needs!r}

[project.entry-points."rollmesh.tasksets"]
{tasksets}

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
TASKS = """
import sys

import rollmesh as rm


class Say(rm.Task):
    @rm.tool
    def where(self) -> str:
        return sys.prefix

    @rm.reward
    def worth(self, trace: rm.Trace) -> float:
        trace.info["prefix"] = sys.prefix
        return {reward}


@rm.taskset
def sayings(count: int = 1):
    return [Say(prompt=f"say {{n}}") for n in range(count)]
"""


def write_project(folder, name, version="1", reward="1", needs=(), tasksets=("sayings",)):
    module = name.replace("-", "_")
    (folder / module).mkdir(parents=True, exist_ok=True)
    points = "\n".join(f'{each} = "{module}:sayings"' for each in tasksets)
    project = PROJECT.format(name=name, version=version, needs=list(needs), tasksets=points)
    (folder / "pyproject.toml").write_text(project)
    (folder / module / "__init__.py").write_text(TASKS.format(reward=reward))
    return folder


def commit(folder):
    """Also writes what git needs to be served as plain files."""
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in ("init -q -b main", "add -A", "commit -q -m Change", "update-server-info"):
        subprocess.run([*git, *command.split()], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@contextmanager
def serving(folder, login):
    """Gives the address of a file server that wants that `USER:PASSWORD`."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {b64encode(login.encode()).decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
