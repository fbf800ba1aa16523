"""Capturing all that an agent changed in a git repository, as one patch.

The agent may have written anything in the repository and its .git. So whatever decides the patch
is noted before the agent starts, and the diff is made in a scratch git folder, which borrows
the repository's objects and checks those that it uses.
"""

import asyncio
import hashlib
import posixpath
import secrets
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from rollmesh import v1 as pb
from rollmesh.coordinator.git import Git, NoPatch
from rollmesh.coordinator.git_formats import (
    attribute_rules,
    binary_rule,
    blob_names,
    entries,
    ignore_rules,
    is_utf8,
    not_utf8,
)
from rollmesh.core.errors import InputError, SandboxDied, SandboxOverran, printable
from rollmesh.rpc.sandbox import Sandbox

T = TypeVar("T")

MAX_PATCH_BYTES = 2_000_000
_CLEANUP_SECONDS = 5.0
# These say how the files were checked out. Without them, untouched files would look changed.
_KEPT_SETTINGS = r"^core\.(autocrlf|eol|filemode|ignorecase|precomposeunicode|symlinks)$"
_DIFF = ("diff-index", "--cached", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class Base:
    """The repository as it stood after setup, or else the error that says why there is none."""

    error: str = ""
    git: str = ""
    rm: str = ""
    temporary: str = ""
    top: str = ""
    objects: str = ""
    index: str = ""
    commit: str = ""
    tree_digest: bytes = b""
    settings: tuple[str, ...] = ()
    ignores: bytes = b""
    attributes: bytes = b""


async def note_base(sandbox: Sandbox, wanted: pb.PatchCapture, seconds: float) -> Base:
    """Call it after setup. It raises only Failed, for a lost sandbox."""
    base = await _within(seconds, _note(sandbox, wanted, seconds))
    return Base(error=base) if isinstance(base, str) else base


async def capture(sandbox: Sandbox, base: Base, seconds: float) -> dict[str, Any]:
    """What to add to the trace's info. It raises only Failed, for a lost sandbox."""
    if base.error:
        return {"patch_error": base.error}
    # $TMPDIR may be in the repository, but nothing under a .git is ever in anyone's patch.
    scratch = f"{base.temporary}/rollmesh-patch-{secrets.token_hex(16)}"
    settings = ("core.safecrlf=false", *base.settings)
    git = Git(sandbox, base.git, f"{scratch}/.git", base.top, seconds, settings)
    cleanup_seconds = min(seconds / 5, _CLEANUP_SECONDS)
    info = await _within(seconds - cleanup_seconds, _capture(git, base))
    await _within(cleanup_seconds, sandbox.exec([base.rm, "-rf", scratch], max_output_bytes=1))
    return {"patch_error": info} if isinstance(info, str) else info


async def _within(seconds: float, work: Awaitable[T]) -> T | str:
    """Its result, or else what went wrong."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except NoPatch as error:
        return printable(str(error))
    except (TimeoutError, SandboxOverran):
        return "Patch capture ran out of time. Ignore large files, or raise limits.hook_seconds."
    except SandboxDied as error:
        return printable(f"{error} A patch needs a sandbox that outlives the agent.")
    except (OSError, InputError, UnicodeError) as error:
        return printable(f"Patch capture failed: {error}. Check the repository's path and $TMPDIR.")


async def _note(sandbox: Sandbox, wanted: pb.PatchCapture, seconds: float) -> Base:
    found = await sandbox.exec(
        'command -v git && command -v rm && echo "${TMPDIR:-/tmp}"', max_output_bytes=1 << 16
    )
    if not found.ok or len(lines := found.stdout.splitlines()) != 3:
        raise NoPatch("The sandbox has no `git`, or no `rm`. Install it in the task's image.")
    if lines[1] == "rm":  # busybox's shell may have it built in
        lines[1] = "/bin/rm"
    program, rm, temporary = (posixpath.join(sandbox.workdir, line) for line in lines)
    top = posixpath.join(sandbox.workdir, wanted.repository or ".").removesuffix("/.")
    git = Git(sandbox, program, f"{top}/.git", top, seconds)

    names = ("objects", "index", "info/exclude", "info/attributes")
    found = await git.run("rev-parse", *(word for name in names for word in ("--git-path", name)))
    if not found.ok or len(lines := found.stdout.splitlines()) != len(names):
        raise NoPatch(
            f"{top} is not the top folder of a git repository. Make one there in the task's "
            f"setup, or name its folder in `capture_patch`. {found.stderr[-500:]}".strip()
        )
    objects, index, exclude, attributes = (posixpath.join(top, line) for line in lines)
    if (await git.run("config", "--bool", "core.sparseCheckout")).stdout == "true\n":
        raise NoPatch(f"{top} is a sparse checkout. Check out every file in the task's setup.")

    commit = await git.resolve(wanted.base_commit or "HEAD")
    settings = (await git.run("config", "--get-regexp", _KEPT_SETTINGS)).stdout.splitlines()
    files = await git.rule_files()
    return Base(
        git=program,
        rm=rm,
        temporary=temporary,
        top=top,
        objects=objects,
        index=index,
        commit=commit,
        tree_digest=await _digest(await git("ls-tree", "-rz", commit)),
        settings=tuple(line.replace(" ", "=", 1) for line in settings),
        ignores=await asyncio.to_thread(ignore_rules, await git.read(exclude), files),
        attributes=await asyncio.to_thread(attribute_rules, await git.read(attributes), files),
    )


async def _capture(git: Git, base: Base) -> dict[str, Any]:
    await git.sandbox.write(f"{git.git_dir}/objects/info/alternates", f"{base.objects}\n")
    await git.sandbox.write(f"{git.git_dir}/info/exclude", base.ignores)
    await git.sandbox.write(f"{git.git_dir}/info/attributes", base.attributes)
    hashing = ["--object-format=sha256"] if len(base.commit) == 64 else []
    await git("init", "--quiet", "--template=", *hashing)

    tree = await git("ls-tree", "-rz", base.commit)
    if await _digest(tree) != base.tree_digest:
        raise _forged(base)
    await _stage(git, base, tree)
    changes = await git(*_DIFF, "-z", base.commit, "--")
    # A diff trusts its objects. Asked for HASH^{blob}, git checks the content against the hash.
    blobs = await asyncio.to_thread(blob_names, changes)
    if b"missing" in await git("cat-file", "--batch-check=", stdin=blobs):
        raise _forged(base)

    patch = await _diff(git, base, quote_names=not is_utf8(changes))
    return {
        "patch": patch[:MAX_PATCH_BYTES].decode(errors="ignore"),  # drops only a split character
        "patch_truncated": len(patch) > MAX_PATCH_BYTES,
        "patch_base": base.commit,
    }


async def _stage(git: Git, base: Base, tree: bytes) -> None:
    """Fills the scratch index. `git add` would run git in submodules, under their settings."""
    listing = ("ls-files", "-z", f"--exclude-from={git.git_dir}/info/exclude")

    async def update(*options: str, paths: bytes) -> None:
        if paths:
            await git("update-index", "-z", *options, stdin=paths)

    # The agent's own index can only add to the patch: the ignored files that it added by force.
    forced = await git.run(*listing, "--cached", "--ignored", index=base.index)
    stubs = await asyncio.to_thread(_stubs, base, entries(forced.stdout_bytes))
    await update("--index-info", paths=stubs + tree)
    await git("update-index", "-q", "--refresh")
    changed = ("diff-files", "-z", "--name-only", "--ignore-submodules=dirty")
    await update("--force-remove", "--stdin", paths=await git(*changed, "--diff-filter=D"))
    await update("--remove", "--stdin", paths=await git(*changed))

    # Git lists a nested repository as "folder/", and looks inside once it has an entry there.
    stubbed: list[bytes] = []
    while b"/\0" in (new := await git(*listing, "--others")):
        name = secrets.token_hex(16).encode()
        nested = [path + name for path in entries(new) if path.endswith(b"/")]
        await update("--index-info", paths=_stubs(base, nested))
        stubbed += nested
    await update("--add", "--remove", "--stdin", paths=b"\0".join([*stubbed, new]))


async def _diff(git: Git, base: Base, *, quote_names: bool) -> bytes:
    """Valid UTF-8, up to a little past the limit."""
    command = ("-c", f"core.quotePath={quote_names}", *_DIFF, "--binary", "--full-index")
    binary: set[bytes] = set()
    while True:  # a file's new form may be shorter, and bring others within the limit
        diff = await git.run(*command, base.commit, "--", limit=MAX_PATCH_BYTES + 1)
        if not diff.ok:
            raise git.failure("diff-index", diff)
        paths = await asyncio.to_thread(not_utf8, diff.stdout_bytes)
        if not paths:
            return diff.stdout_bytes
        if paths <= binary:
            raise NoPatch(f"The link {min(paths)!r} has a target that is not UTF-8. Ignore it.")
        binary |= paths
        rules = base.attributes + b"".join(map(binary_rule, binary))
        await git.sandbox.write(f"{git.git_dir}/info/attributes", rules)


def _stubs(base: Base, paths: Iterable[bytes]) -> bytes:
    """Index entries that match no file, so each is later replaced or removed."""
    return b"".join(b"100644 %s\t%s\0" % (b"1" * len(base.commit), path) for path in paths)


async def _digest(data: bytes) -> bytes:
    return (await asyncio.to_thread(hashlib.sha256, data)).digest()


def _forged(base: Base) -> NoPatch:
    return NoPatch(
        f"Objects in {base.objects} are missing or forged, so no patch can be trusted. "
        "See what the agent did to them; if this is a partial clone, make it a full one."
    )
