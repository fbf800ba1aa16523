"""`python -m tests.hosted.stood_in PROVIDER ...` is `rollmesh ...` with that SDK stood in for."""

import importlib
import sys

from rollmesh.cli.main import main

if __name__ == "__main__":
    provider = sys.argv.pop(1)
    if sys.argv[1:3] == ["serve", "runtime"]:
        importlib.import_module(f"tests.hosted.{provider}_stand_in").install()
    main()
