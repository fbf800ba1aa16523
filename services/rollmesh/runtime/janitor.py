"""A small process that outlives a killed runtime, just long enough to remove its sandboxes.

It reads their comings and goings from a pipe, which closes however the runtime ends.
"""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rollmesh.runtime import folders, marks


class Janitor:
    """The runtime's end of the pipe. The process starts when it is first needed."""

    def __init__(self) -> None:
        self._watched: dict[Path, range] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, folder: Path, block: range) -> None:
        if self._process is None or self._process.poll() is not None:
            self._start()
        self._watched[folder] = block
        self._tell(folder, block)

    def forget(self, folder: Path) -> None:
        del self._watched[folder]
        self._tell(folder, range(0))

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of a signal to the runtime's group
        )
        for folder, block in self._watched.items():
            self._tell(folder, block)

    def _tell(self, folder: Path, block: range) -> None:
        assert self._process and self._process.stdin
        line = json.dumps([str(folder), block.start, block.stop]) + "\n"
        with suppress(BrokenPipeError):  # the next `watch` replaces it
            self._process.stdin.write(line.encode())


def main() -> None:
    watched: dict[str, range] = {}
    for line in sys.stdin:
        folder, start, stop = json.loads(line)
        watched[folder] = range(start, stop)
        if not watched[folder]:
            del watched[folder]
    for block in watched.values():
        marks.kill(block)
    for folder in watched:
        with suppress(OSError):
            folders.remove(Path(folder))


if __name__ == "__main__":
    main()
