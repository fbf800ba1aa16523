"""Running git in a sandbox whose settings can't be trusted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rollmesh.coordinator.git_formats import entries
from rollmesh.rpc.sandbox import ExecResult, Sandbox

MAX_LISTING_BYTES = 32 << 20
_MAX_RULES_BYTES = 4 << 20
_NO_SETTINGS = {
    "HOME": "/dev/null",
    "XDG_CONFIG_HOME": "/dev/null",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
# With these, git leaves a file out and still exits with 0.
_SKIPPED = re.compile(rb"Permission denied|File name too long|Ignoring path")


class NoPatch(Exception):
    """Its message becomes `patch_error`."""


@dataclass(frozen=True)
class Git:
    sandbox: Sandbox
    program: str
    # Naming it stops git from searching parent folders, and from minding who owns it.
    git_dir: str
    top: str
    seconds: float
    settings: Sequence[str] = ()

    async def run(
        self, *arguments: str, stdin: bytes = b"", index: str = "", limit: int = MAX_LISTING_BYTES
    ) -> ExecResult:
        env = _NO_SETTINGS | {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": "."}
        if index:
            env["GIT_INDEX_FILE"] = index
        options = [word for setting in self.settings for word in ("-c", setting)]
        return await self.sandbox.exec(
            [self.program, "-C", self.top, *options, *arguments],
            stdin=stdin,
            env=env,
            timeout=self.seconds,
            max_output_bytes=limit,
        )

    async def __call__(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """The whole output of a command that did all of its work."""
        result = await self.run(*arguments, stdin=stdin)
        if result.truncated:
            raise NoPatch(
                f"`git {arguments[0]}` printed over {MAX_LISTING_BYTES >> 20} MiB. "
                "Have the task's setup ignore folders of generated files."
            )
        if not result.ok or _SKIPPED.search(result.stderr_bytes):
            raise self.failure(arguments[0], result)
        return result.stdout_bytes

    async def resolve(self, revision: str) -> str:
        """It goes on stdin, where nothing is an option."""
        found = await self("cat-file", "--batch-check", stdin=f"{revision}^{{commit}}\n".encode())
        if match := re.fullmatch(rb"([0-9a-f]{40,64}) commit \d+\n", found):
            return match[1].decode()
        raise NoPatch(
            f"{self.top} has no commit {revision!r:.100}. "
            "Commit or fetch it in the task's setup, or correct its `base_commit`."
        )

    async def rule_files(self) -> dict[bytes, bytes]:
        """Even those that are ignored, as a virtual environment's .gitignore is by itself."""
        options = ["--cached", "--others", "--exclude-per-directory=.gitignore"]
        options += ["--exclude=!.gitignore", "--exclude=!.gitattributes"]
        listing = await self("ls-files", "-z", *options, "*.gitignore", "*.gitattributes")
        files, room = {}, _MAX_RULES_BYTES
        for path in entries(listing):
            files[path] = await self.read(f"{self.top}/{path.decode()}", room)
            room -= len(files[path])
        return files

    async def read(self, path: str, room: int = _MAX_RULES_BYTES) -> bytes:
        try:
            return await self.sandbox.read(path, max_bytes=room)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return b""

    def failure(self, command: str, result: ExecResult) -> NoPatch:
        said = result.stderr_bytes[-1000:].decode(errors="replace").strip()
        return NoPatch(
            f"`git {command}` could not do its work in {self.top}: {said or result.exit_code}\n"
            "The repository and its files must stay intact and readable, and $TMPDIR writable."
        )
