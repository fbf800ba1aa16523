"""Finding the exact versions that a package's name stands for now, and installing them."""

import hashlib
import importlib.metadata
import json
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core import packages, plugins
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.logins import without_secrets
from rollmesh.core.packages import VERIFIERS, Package
from rollmesh.workers import environments, stand_in
from rollmesh.workers.environments import Installer

# The bridge subclasses its rollouts, whose insides any release may change.
VERIFIERS_RELEASE = "verifiers==0.4.0"


def pin(plugin: pb.Plugin) -> pb.Plugin:
    """None of the package's code is loaded here. One that has a lock keeps it."""
    if not packages.is_packaged(plugin.id):
        raise InputError(f"{plugin.id!r:.80} names no package. Give a git URL, or pip:NAME.")
    package, is_foreign = packages.package_of(plugin), packages.is_for_verifiers(plugin.id)
    if not package.lock:
        beside = VERIFIERS_RELEASE if is_foreign else stand_in.our_requirement("mcp")
        package.lock = _resolve(package, beside)
    folder = environments.installed(package.environment(""))
    package.source, package.index = map(without_secrets, (package.source, package.index))
    name = re.split(r"[^\w.-]", package.lock[0])[0]
    settings = json.loads(packages.split_settings(plugin)[0])
    if is_foreign:
        package.taskset, taskset = package.taskset or name, VERIFIERS
        settings["module"] = package.taskset
    else:
        package.taskset = taskset = _choose(package.taskset, name, folder)
    settings[packages.TABLE] = package.model_dump()
    return pb.Plugin(id=package.pinned_id(taskset), settings_json=json.dumps(settings))


def _resolve(package: Package, beside: str) -> list[str]:
    with Installer(package.environment("")) as uv:

        def compile(wanted: list[str], *options: str) -> list[str]:
            plain = ["--no-header", "--no-annotate", f"--python={sys.executable}"]
            lines = uv.run("pip", "compile", "-", *plain, *options, stdin=wanted).splitlines()
            return [without_secrets(line) for line in lines if line.strip()]

        is_local = uv.source.startswith("/")
        source = _wheel_of(Path(uv.source), uv).as_uri() if is_local else uv.source
        # First by itself: were it missing from its index, a stranger's namesake might be found.
        named = compile([source], "--no-deps", "--no-strip-extras", *uv.only_index)
        if len(named) != 1 or re.match(r"rollmesh(?![\w.-])", named[0]):
            raise InputError(f"{uv.source} names no package that can be installed here.")
        wanted = [*named, beside, stand_in.requirement(uv.folder)]
        left_out = ("rollmesh", re.split(r"[^\w.-]", named[0])[0])
        return named + compile(wanted, *uv.index, *(f"--no-emit-package={n}" for n in left_out))


def _wheel_of(path: Path, uv: Installer) -> Path:
    """A copy that later edits cannot change, in a folder named for its content."""
    if not path.exists():
        raise InputError(f"There is no {path} where the taskset service runs.")
    if path.suffix != ".whl":
        uv.run(
            "build", "--wheel", f"--python={sys.executable}", "--out-dir=.", *uv.index, str(path)
        )
        (path,) = uv.folder.glob("*.whl")
    try:
        with zipfile.ZipFile(path) as wheel:  # its bytes would hold the time of the build
            files = [(n, hashlib.sha256(wheel.read(n)).digest()) for n in sorted(wheel.namelist())]
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not a wheel.") from None
    folder = environments.cache() / "wheels" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    if not (kept := folder / path.name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            Path(shutil.copy(path, draft)).replace(kept)
    return kept


def _choose(wanted: str, package: str, folder: Path) -> str:
    site = [str(environments.site_packages(folder))]
    (found,) = importlib.metadata.distributions(name=package, path=site)
    names = sorted(found.entry_points.select(group=plugins.GROUPS["taskset"]).names)
    if not names:
        raise InputError(
            f"The package {package} has no entry point in {plugins.GROUPS['taskset']!r}. "
            f"If it was written for verifiers, put {VERIFIERS}: before its name."
        )
    if wanted and wanted not in names:
        raise unknown(f"taskset in {package}:", wanted, names)
    if not wanted and len(names) > 1:
        choices = " or ".join(names)
        raise InputError(f"{package} has several tasksets. Set taskset.package.taskset: {choices}.")
    return wanted or names[0]
