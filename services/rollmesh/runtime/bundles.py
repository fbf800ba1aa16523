"""Bundles: programs that this host installs once, for every sandbox that asks."""

import asyncio
import hashlib
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core.background import Shared
from rollmesh.core.errors import InputError, NotReady
from rollmesh.core.keys import SANDBOX_KEY_VARIABLES
from rollmesh.guest import archives
from rollmesh.rpc import auth
from rollmesh.runtime import pipes
from rollmesh.runtime.backend import Sandbox, run_briefly
from rollmesh.runtime.child import exit_descriptor
from rollmesh.runtime.scratch import scratch

INSTALL_SECONDS = 1500
# So that a thousand waiting episodes do not each ask a registry that has just refused.
RETRY_SECONDS = 30
MAX_PACKAGES = 100
# Programs are chosen for this C library and not the host's, since they run in images too.
GLIBC = "2.28"
_LAYOUT = 1  # a change in what installer.py makes needs a new number
_LOG_BYTES = 1500
_READ_BYTES = 1 << 20
_NAME = r"[a-z0-9][a-z0-9._-]{0,99}"
_VERSIONS = r"([=<>!~][a-z0-9.*+,=<>!~_]{1,99})?"
# Only a registry's packages: no option, path, URL or channel.
_FORMS = {
    "conda": (f"{_NAME}{_VERSIONS}", "nodejs=24"),
    "npm": (rf"(@{_NAME}/)?{_NAME}(@[a-z0-9^~][a-z0-9.+-]{{0,99}})?", "@scope/name@1.2.3"),
    "pip": (rf"{_NAME}(\[{_NAME}(,{_NAME})*\])?{_VERSIONS}", "name[extra]==1.2.3"),
}
_INTERPRETERS = {"nodejs": "node", "python": "python"}

_installs = Shared[None](RETRY_SECONDS)


def check(bundle: pb.Bundle) -> None:
    if not re.fullmatch(_NAME, bundle.name):
        raise InputError(
            f"{bundle.name!r:.80} cannot name a bundle. Use up to 100 lower-case letters, digits, "
            "dots, dashes and underscores, starting with a letter or digit."
        )
    if not 0 < len(bundle.conda) + len(bundle.npm) + len(bundle.pip) <= MAX_PACKAGES:
        raise InputError(f"The bundle {bundle.name} must have 1 to {MAX_PACKAGES} packages.")
    for kind, (form, example) in _FORMS.items():
        for spec in getattr(bundle, kind):
            if not re.fullmatch(form, spec, re.IGNORECASE | re.ASCII):
                raise InputError(
                    f"The bundle {bundle.name} cannot take {spec!r:.80} from {kind}. "
                    f"Give a package's name and version, as in {example!r}."
                )
    for kind, needed in (("npm", "nodejs"), ("pip", "python")):
        if getattr(bundle, kind) and _INTERPRETERS[needed] not in interpreters(bundle):
            raise InputError(f"The bundle {bundle.name} uses {kind}, so add {needed} to its conda.")


def interpreters(bundle: pb.Bundle) -> list[str]:
    """By their names in its `bin`."""
    packages = {re.split("[=<>!~]", spec)[0] for spec in bundle.conda}
    return [name for package, name in _INTERPRETERS.items() if package in packages]


def mount_point(bundle: pb.Bundle) -> str:
    """Where an isolated sandbox sees it. The paths inside its files lead there."""
    return f"/rollmesh/{bundle.name}"


def identity(bundle: pb.Bundle) -> str:
    packages = [list(bundle.conda), list(bundle.npm), list(bundle.pip)]
    recipe = repr([_LAYOUT, sys.platform, platform.machine(), packages])
    return f"{bundle.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"


def cache() -> Path:
    top = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    return top / "rollmesh/bundles"


async def installed(bundle: pb.Bundle) -> Path:
    """Its folder on this host, which is whole if it is there at all."""
    folder = cache() / identity(bundle)
    if not folder.is_dir():
        await _installs.run(folder, lambda: _install(bundle, folder))
    return folder


async def packed(bundle: pb.Bundle) -> AsyncIterator[bytes]:
    """As a tar archive, for a sandbox that cannot mount it."""
    folder = await installed(bundle)
    archive = scratch().folder / f"{folder.name}.tar"
    if not archive.exists():
        await _installs.run(archive, lambda: asyncio.to_thread(_pack, folder, archive))
    with archive.open("rb") as file:
        while data := await asyncio.to_thread(file.read, _READ_BYTES):
            yield data


async def check_runs_in(bundle: pb.Bundle, sandbox: Sandbox) -> None:
    """Without the C library that they were built for, its programs would be "not found"."""
    for name in interpreters(bundle):
        argv = [f"{sandbox.bundle_folder}/bin/{name}", "--version"]
        code, said = await run_briefly(sandbox, argv)
        if code:
            raise InputError(
                f"{bundle.name} cannot run in this image. It needs one for "
                f"{platform.machine()} with glibc {GLIBC} or later, such as Debian or "
                f"Ubuntu but not Alpine. {said}"
            )


def _pack(folder: Path, archive: Path) -> None:
    draft = archive.with_suffix(".draft")
    with draft.open("wb") as file:
        archives.pack(str(folder), ".", file)
    draft.rename(archive)


async def _install(bundle: pb.Bundle, folder: Path) -> None:
    # Packages run scripts of their own as they are installed.
    secret = (auth.TOKEN_VARIABLE, auth.TOKEN_FILE_VARIABLE, *SANDBOX_KEY_VARIABLES)
    env = {name: value for name, value in os.environ.items() if name not in secret}
    program = [sys.executable, "-P", "-m", "rollmesh.runtime.installer"]
    with tempfile.TemporaryFile() as log:
        installer = subprocess.Popen(
            [*program, folder, mount_point(bundle), bundle.SerializeToString().hex()],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=env,
            umask=0o022,
            start_new_session=True,
        )
        exited = exit_descriptor(installer)
        try:
            await pipes.readable([exited], INSTALL_SECONDS)
            is_late = installer.poll() is None
        finally:
            os.close(exited)
            await asyncio.to_thread(installer.communicate)  # it stops when its input closes
        if not folder.is_dir():
            said = os.pread(log.fileno(), _LOG_BYTES, max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            late = f" within {INSTALL_SECONDS} s" * is_late
            raise NotReady(
                f"Cannot install {bundle.name} on the runtime's host{late}. The installer ended "
                f"with code {installer.returncode}: {said.decode(errors='replace').strip()}"
            )
