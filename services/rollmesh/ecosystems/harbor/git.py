"""Tasks in a git repository. Only one commit is fetched, and of that only the tasks that run."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import cache

_FETCHED = "refs/heads/fetched"
_ENV = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}


@dataclass(frozen=True)
class Revision:
    url: str
    ref: str
    """A commit's whole hash, a branch or a tag."""

    def pinned(self) -> "Revision":
        if re.fullmatch("[0-9a-f]{40}", self.ref):
            return self
        listed = _git(None, "ls-remote", "--", self.url, self.ref, f"{self.ref}^{{}}")
        hashes = {name: hash for hash, name in map(str.split, listed.splitlines())}
        tag = f"refs/tags/{self.ref}"
        for name in (self.ref, f"{tag}^{{}}", tag, f"refs/heads/{self.ref}"):
            if name in hashes:
                return Revision(self.url, hashes[name])
        raise InputError(
            f"{self.url} has no branch or tag {self.ref!r}. For a commit, give its whole hash."
        )

    def task_paths(self) -> list[PurePosixPath]:
        """Every folder that has a task.toml."""
        with self._fetched() as repository:
            names = _git(repository, "ls-tree", "-rz", "--name-only", _FETCHED).split("\0")
        return [path.parent for path in map(PurePosixPath, names) if path.name == "task.toml"]

    def check_out(self, paths: Sequence[PurePosixPath]) -> Path:
        """Gives the repository's folder. What other runs have checked out stays."""
        with self._fetched() as repository:
            record = repository / ".git/info/sparse-checkout"
            known = record.read_text(encoding="utf-8").splitlines() if record.exists() else []
            wanted = ("/" + re.sub(r"[\\*?\[]", r"\\\g<0>", "/".join(path.parts)) for path in paths)
            patterns = dict.fromkeys([*known, *(each.rstrip("/") + "/**" for each in wanted)])
            record.parent.mkdir(exist_ok=True)
            record.write_text("\n".join(patterns) + "\n", encoding="utf-8")
            sparse = ("-c", "core.sparseCheckout=true", "-c", "core.autocrlf=false")
            _git(repository, *sparse, "read-tree", "-mu", _FETCHED)
            _pull_large_files(repository, paths)
        return repository

    @contextmanager
    def _fetched(self) -> Iterator[Path]:
        commit = self.pinned().ref
        with cache.locked(
            "git", hashlib.sha256(self.url.encode()).hexdigest()[:16], commit
        ) as path:
            if not (done := path / ".git/fetched").exists():
                _git(None, "init", "--quiet", "--", str(path))
                _git(path, "config", "--", "remote.origin.url", self.url)
                # Hugging Face does not send single files later on.
                only_names = [] if "huggingface.co" in self.url else ["--filter=blob:none"]
                _git(path, "fetch", "--depth=1", *only_names, "origin", f"{commit}:{_FETCHED}")
                _git(path, "update-ref", "--no-deref", "HEAD", commit)
                done.touch()
            yield path


def _pull_large_files(repository: Path, paths: Sequence[PurePosixPath]) -> None:
    """Without git-lfs they would stay pointers, and the agent would get the blame."""
    listed = _git(repository, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")
    tops = set(paths)
    large = (name for name in listed if name and not tops.isdisjoint(PurePosixPath(name).parents))
    if pointers := [name for name in large if _is_pointer(repository / name)]:
        try:
            _git(repository, "lfs", "install", "--local", "--skip-repo")
            for folder in {str(PurePosixPath(name).parent / "*") for name in pointers}:
                _git(repository, "lfs", "pull", f"--include={folder}")
        except InputError as error:
            raise InputError(
                f"{pointers[0]} is kept in Git LFS. Install git-lfs. {error}"
            ) from None


def _is_pointer(path: Path) -> bool:
    return path.lstat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs")


def _git(repository: Path | None, *arguments: str) -> str:
    try:
        ran = subprocess.run(
            ["git", *arguments],
            cwd=repository,
            env=os.environ | _ENV,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except FileNotFoundError:
        raise InputError("These tasks are in a git repository. Install git.") from None
    if ran.returncode:
        raise InputError(f"git failed: {ran.stderr.strip()[-800:]}")
    return ran.stdout
