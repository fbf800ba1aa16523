"""Runs a command as `nobody`, in this very process. Only root can.

Python and the project may lie in root's home. So in a mount namespace of its own, each closed
folder above them is covered by an open one that holds only the way there.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

CLONE_NEWNS = 0x20000


def mount(*arguments, **options):
    subprocess.run(["mount", "--no-canonicalize", *map(str, arguments)], check=True, **options)


assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
mount("--make-rprivate", "/")
needed = [Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2]]
descriptors = {path: os.open(path, os.O_RDONLY) for path in needed}
for path, fd in descriptors.items():
    for parent in reversed(path.parents):
        if parent.exists() and not parent.stat().st_mode & 0o001:
            mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", parent)
    if not path.exists():
        path.mkdir(parents=True)
        mount("--bind", f"/proc/self/fd/{fd}", path, pass_fds=[fd])
os.chdir("/")
os.setgroups([])
os.setgid(65534)
os.setuid(65534)
os.execv(sys.argv[1], sys.argv[1:])
