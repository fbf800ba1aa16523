import functools
import textwrap
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from rollmesh.ecosystems.harbor import harbor
from tests.support.sandboxes import PYTHON

IMAGE = f'[environment]\ndocker_image = "{PYTHON}"\n'


def script(*lines):
    return "\n".join(["#!/bin/bash", *lines, ""])


def passes_if(*conditions):
    """A test.sh that gives 1 if all hold, and says which did not."""
    checks = [
        f"{{ {each}; }} || {{ echo 'unmet: {n}'; ok=0; }}" for n, each in enumerate(conditions)
    ]
    return script("ok=1", *checks, "echo $ok > /logs/verifier/reward.txt")


def task(toml=IMAGE, instruction="Make /done.", test=None, solution="touch /done", **more):
    """Its files by name. In a keyword, `__` stands for `/` and `_` for `.`."""
    files = {
        "task.toml": toml,
        "instruction.md": instruction,
        "tests/test.sh": test or passes_if("test -f /done"),
        "solution/solve.sh": solution and script(solution),
    }
    return files | {k.replace("__", "/").replace("_", "."): text for k, text in more.items()}


def write(folder, files):
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(
                text if isinstance(text, bytes) else textwrap.dedent(text).encode()
            )
    return folder


def write_all(folder, tasks):
    for name, files in tasks.items():
        write(folder / name, files)
    return folder


def load(folder, files, **settings):
    (read,) = harbor(str(write(folder / "task", files)), **settings)
    return read


@contextmanager
def serving(handler, host="127.0.0.1", port=0):
    with ThreadingHTTPServer((host, port), handler) as server:
        threading.Thread(target=functools.partial(server.serve_forever, 0.01), daemon=True).start()
        yield server.server_port
        server.shutdown()
