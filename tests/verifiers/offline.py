"""Runs a command with no route out, and nothing of our environment but where things are."""

import os
import sys

from benchmarks.network import go_offline

KEPT = ("PATH", "HOME", "XDG_CACHE_HOME", "ROLLMESH_TOKEN_FILE", "UV_CACHE_DIR", "UV_OFFLINE")

if __name__ == "__main__":
    assert go_offline()
    os.execve(sys.argv[1], sys.argv[1:], {n: os.environ[n] for n in KEPT if n in os.environ})
