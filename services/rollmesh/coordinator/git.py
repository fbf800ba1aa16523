"""Running git in a sandbox whose settings can't be trusted, and reading git's formats."""

import codecs
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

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
_CACHES = [b"__pycache__/", b".pytest_cache/", b".mypy_cache/", b".ruff_cache/"]
# With any other escape, git takes the quotes as part of the name.
_QUOTED = re.compile(rb'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+"')
_ATTRIBUTE_LINE = re.compile(rb"\s*(%b|[^#\s]\S*)(.*)" % _QUOTED.pattern)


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


def entries(listing: bytes) -> list[bytes]:
    """Those of a command run with -z."""
    return listing.split(b"\0")[:-1]


def blob_names(changes: bytes) -> bytes:
    """Those before and after each change. Modes that begin with 10 and 12 are files and links."""
    names = []
    for change in entries(changes)[::2]:
        old_mode, new_mode, old, new, _ = change.removeprefix(b":").split()
        sides = ((old_mode, old), (new_mode, new))
        names += [b"%s^{blob}\n" % name for mode, name in sides if mode[:2] in (b"10", b"12")]
    return b"".join(names)


def not_utf8(patch: bytes) -> set[bytes]:
    """The paths of the files whose diffs are not."""
    diffs = re.split(rb"(?m)^diff --git ", patch)
    headers = (diff.partition(b"\n")[0] for diff in diffs if not is_utf8(diff))
    return {_unquote(header[: len(header) // 2]).removeprefix(b"a/") for header in headers}


def is_utf8(data: bytes) -> bool:
    """It may stop in the middle of a character."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return False
    return True


def ignore_rules(info: bytes, files: Mapping[bytes, bytes]) -> bytes:
    """One file that ignores what .git/info/exclude and these .gitignore files do."""
    rules = []
    for folder, line in _lines([(b"", info), *_outermost_first(files, b".gitignore")]):
        pattern = line.removeprefix(b"!")
        if pattern.strip(b" /") and not line.startswith(b"#"):
            rules.append(line.removesuffix(pattern) + _from_top(folder, pattern))
    return b"\n".join([*rules, *_CACHES, b""])


def attribute_rules(info: bytes, files: Mapping[bytes, bytes]) -> bytes:
    """A .git/info/attributes that gives what these do, whatever other files say later."""
    rules, names = [], set()
    for folder, line in _lines([*_outermost_first(files, b".gitattributes"), (b"", info)]):
        if not (match := _ATTRIBUTE_LINE.match(line)):
            continue
        pattern, attributes = _unquote(match[1]), match[2]
        names.update(re.findall(rb"\s(\w[-\w.]*)(?!\S)", attributes))
        if not folder:
            rules.append(line)
        elif not pattern.startswith((b"!", b"[attr]")):
            rules.append(_quote(_from_top(folder, pattern)) + attributes)
    reset = [
        *(b"[attr]" + name for name in sorted(names)),  # or a planted macro could redefine them
        b"[attr]binary -diff -merge -text",
        b"* !text !crlf !eol !filter !ident !diff !working-tree-encoding",
    ]
    return b"\n".join([*reset, *rules, b""])


def binary_rule(path: bytes) -> bytes:
    return _quote(b"/" + _literal(path)) + b" -diff\n"


def _unquote(name: bytes) -> bytes:
    if not _QUOTED.fullmatch(name):
        return name
    return name[1:-1].decode("unicode_escape").encode("latin-1")


def _quote(name: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\0-\37]', lambda match: b"\\%03o" % ord(match[0]), name)


def _literal(path: bytes) -> bytes:
    """A pattern that matches the path. No line of rules can hold a newline."""
    return re.sub(rb"[\\*?[]", rb"\\\g<0>", path).replace(b"\n", b"?")


def _from_top(folder: bytes, pattern: bytes) -> bytes:
    if not folder:
        return pattern
    is_anchored = b"/" in pattern.rstrip(b" ").removesuffix(b"/")
    tail = pattern.removeprefix(b"/") if is_anchored else b"**/" + pattern
    return b"/%s/%s" % (_literal(folder), tail)


def _outermost_first(files: Mapping[bytes, bytes], name: bytes) -> list[tuple[bytes, bytes]]:
    """Each one's folder and text. The last rule that matches wins, as the innermost file would."""
    paths = (path for path in files if posixpath.basename(path) == name)
    return sorted((posixpath.dirname(path), files[path]) for path in paths)


def _lines(files: Sequence[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    for folder, text in files:
        for line in text.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            yield folder, line.removesuffix(b"\r")
