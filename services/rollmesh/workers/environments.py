"""The Python environment of a taskset's package: made once on each host, and then shared."""

import base64
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, require
from rollmesh.core.logins import split_login, without_secrets
from rollmesh.core.packages import Package, check_package
from rollmesh.rpc import auth
from rollmesh.workers import stand_in

INSTALL_SECONDS = 1500
_LOG_CHARS = 1500


def cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home.absolute() / "rollmesh/packages"


def site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def installed(environment: pb.Environment) -> Path:
    """Its folder, which another process may be filling. It blocks until that is whole."""
    package = Package(source=environment.source, index=environment.index)
    package.lock = list(environment.lock)
    check_package(package)
    if not environment.lock:
        raise InputError("A job's environment needs its `lock`, as `pin` gives it.")
    recipe = [*environment.lock, without_secrets(environment.index), sys.version]
    recipe += [sys.base_prefix, str(stand_in.CODE), *stand_in.files().values()]
    name = re.split(r"[^\w.-]", environment.lock[0])[0]
    folder = cache() / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}"
    # Its scripts hold its path, so it cannot be made elsewhere and then moved.
    if (whole := folder / "whole").exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not whole.exists():
            shutil.rmtree(folder, ignore_errors=True)
            try:
                _fill(folder, environment, lock.fileno())
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            whole.touch()
    return folder


def _fill(folder: Path, environment: pb.Environment, lock: int) -> None:
    for path in re.findall(r"@ file://(\S+)", "\n".join(environment.lock)):
        if not Path(unquote(path)).exists():
            raise InputError(
                f"The run's package was built from local files into {unquote(path)}, which this "
                "host lacks. Share that folder, or name the package by a git URL or an index."
            )
    with Installer(environment, lock) as uv:
        uv.run("venv", "--no-project", str(folder), f"--python={sys.executable}")
        wanted = [*environment.lock, stand_in.requirement(uv.folder)]
        uv.run("pip", "install", "--no-deps", f"--python={folder}", *uv.index, "-r-", stdin=wanted)
    (site_packages(folder) / "rollmesh").symlink_to(stand_in.CODE)


class Installer:
    """Runs uv. Logins reach it in variables: it would copy a URL's into what it writes."""

    def __init__(self, environment: pb.Environment, *locks: int) -> None:
        self._locks = locks  # which it must keep if it outlives us
        self.source, source_login = split_login(environment.source)
        index, index_login = split_login(environment.index)
        self.index = [f"--index=named={index}"] if index else []
        self.only_index = [f"--default-index=named={index}"] if index else []
        self._secrets = [login[1] or login[0] for login in (source_login, index_login) if login]
        # Packages run code of their own as they are built.
        hidden = (auth.TOKEN_VARIABLE, auth.TOKEN_FILE_VARIABLE)
        self._env = {name: value for name, value in os.environ.items() if name not in hidden}
        self._env |= {"GIT_TERMINAL_PROMPT": "0", "UV_NO_GITHUB_FAST_PATH": "1", "NO_COLOR": "1"}
        if index_login:
            user, password = index_login
            self._env |= {"UV_INDEX_NAMED_USERNAME": user, "UV_INDEX_NAMED_PASSWORD": password}
        if source_login:
            self._log_in_to_git(":".join(source_login))

    def __enter__(self) -> "Installer":
        self._scratch = tempfile.TemporaryDirectory(prefix="rollmesh-install-")
        self.folder = Path(self._scratch.name)
        return self

    def __exit__(self, *exception: object) -> None:
        self._scratch.cleanup()

    def run(self, *arguments: str, stdin: Sequence[str] = ()) -> str:
        program = require("uv", "packages").find_uv_bin()
        try:
            ran = subprocess.run(
                [program, "--no-progress", "--no-python-downloads", *arguments],
                input="\n".join(stdin),
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=self.folder,  # where it finds no project's settings
                env=self._env,
                pass_fds=self._locks,
                timeout=INSTALL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"Cannot install {self.source} within {INSTALL_SECONDS} s.") from None
        if ran.returncode:
            said = without_secrets(ran.stderr)
            for secret in filter(None, self._secrets):
                said = said.replace(secret, "***")
            raise InputError(f"Cannot install {self.source}: {said.strip()[-_LOG_CHARS:]}")
        return ran.stdout

    def _log_in_to_git(self, login: str) -> None:
        if not (server := re.search(r"git\+(https?://[^/]+)", self.source)):
            raise InputError("Only an index, or a git URL over http(s), can have a password.")
        count = int(self._env.get("GIT_CONFIG_COUNT") or 0)
        header = f"Authorization: Basic {base64.b64encode(login.encode()).decode()}"
        self._env |= {
            "GIT_CONFIG_COUNT": str(count + 1),
            f"GIT_CONFIG_KEY_{count}": f"http.{server[1]}/.extraHeader",
            f"GIT_CONFIG_VALUE_{count}": header,
        }
