"""A kit of the guest (see guest/kit.py), made from the runtime's own Python."""

import asyncio
import subprocess
import sys
from pathlib import Path

from rollmesh.core.background import Shared
from rollmesh.core.errors import NotReady
from rollmesh.guest import folders, kit
from rollmesh.runtime.scratch import scratch

DEFAULT_PYTHON_IMAGE = "python:3.12-slim"
"""Where a kit is made instead, for sandboxes that cannot run the runtime's own Python."""

_making = Shared[None]()


async def own_kit() -> Path:
    folder = scratch().folder / "kit"
    if not (folder / kit.LAST_FILE).exists():
        await _making.run(
            folder, lambda: asyncio.to_thread(_make, scratch().new_folder("kit"), folder)
        )
    return folder


def _make(draft: Path, folder: Path) -> None:
    command = [sys.executable, "-I", "-S", kit.__file__, str(draft)]
    made = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if made.returncode:
        folders.remove(draft)
        raise NotReady(f"Cannot pack {sys.executable} for sandboxes: {made.stderr[-500:]}")
    draft.chmod(0o755)
    folders.remove(folder)
    draft.rename(folder)
