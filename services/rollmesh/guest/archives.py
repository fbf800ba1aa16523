"""Folders as tar streams, which may come from a sandbox and be meant to do harm."""

import errno
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO, Self, cast

from . import files, folders

MAX_MEMBERS = 1_000_000
MAX_HEADER_BYTES = 16 << 10
"""Of one member's long name or attributes, which tarfile reads whole and parses slowly."""
EMPTY = bytes(tarfile.RECORDSIZE)

_LONG_HEADERS = (b"L", b"K", b"x", b"g", b"X")  # GNU's long names, and the kinds of pax header


def pack(folder: str, name: str, out: BinaryIO) -> None:
    """Follows no link below the folder. A hard link becomes a file of its own."""
    with _writing(out) as tar:
        pending = [name]
        os.lstat(os.path.join(folder, name))
        while pending:
            name = pending.pop()
            try:
                pending += _add(tar, os.path.join(folder, name), name)
            except FileNotFoundError:  # a running process has removed it
                continue


def unpack(source: BinaryIO, folder: str, remove: str = "") -> None:
    """Nothing is written outside the folder, whatever links it or the archive holds."""
    top = Path(folder)
    _clear_the_way(top, remove)
    made: tuple[str, ...] = ()  # the last member's folders, which need no second look
    with _reading(source) as tar:
        for member in _members(tar):
            if not (parts := _parts(member.name)):
                continue
            needed = parts if member.isdir() else parts[:-1]
            shared = len(os.path.commonprefix([made, needed]))  # noqa: RUF071 (of names)
            path, made = top.joinpath(*needed[:shared]), needed
            for part in needed[shared:]:
                path /= part
                if path.is_symlink():
                    path.unlink()
                _make_folder(path)
            if member.isdir():
                with suppress(PermissionError):  # another user's
                    path.chmod(member.mode & 0o777 | 0o700)
            else:
                _extract(tar, member, path / parts[-1])


def copy_harmless(source: BinaryIO, name: str, out: BinaryIO) -> list[str]:
    """Keeps what lies within `name` and leads nowhere else. Returns the names of the rest."""
    root, skipped = _parts(name), []
    kinds: dict[tuple[str, ...], bytes] = {}
    with _reading(source) as tar, _writing(out) as kept:
        for member in _members(tar):
            parts = PurePosixPath(member.name).parts
            in_folder = kinds.get(parts[:-1]) == tarfile.DIRTYPE and parts[-1:] != ("..",)
            is_placed = parts not in kinds and (parts == root or in_folder)
            is_link = member.issym() and _stays_within(member.linkname, len(parts) - len(root) - 1)
            is_file = member.type == tarfile.REGTYPE and not member.issparse()
            if is_placed and (member.isdir() or (parts and (is_file or is_link))):
                kinds[parts] = member.type
                header = _header(member.name, member.type, member.mode, member.mtime)
                header.size, header.linkname = member.size * is_file, member.linkname * is_link
                _append(kept, header, tar.extractfile(member) if is_file else None)
            else:
                skipped.append(member.name)
    return skipped


def _clear_the_way(top: Path, remove: str) -> None:
    for folder in reversed([top, *top.parents]):
        if folder == top or not folder.is_dir():
            _make_folder(folder)
    # A link that leads elsewhere stays: no artifact holds one, so none could bring it back.
    pending, emptied = [(top / remove, -1)] if remove else [], []
    while pending:
        path, depth = pending.pop()
        if path.is_symlink():
            if _stays_within(os.readlink(path), depth):
                path.unlink()
        elif path.is_dir():
            _make_folder(path)
            emptied.append(path)
            pending += [(each, depth + 1) for each in path.iterdir()]
        else:
            path.unlink(missing_ok=True)
    for path in reversed(emptied):
        with suppress(OSError):  # it has such a link, or the folder above is not the user's
            if path != top:
                path.rmdir()


def _make_folder(path: Path) -> None:
    """Whatever an agent has put there to prevent it."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
        path.mkdir()
    elif (status := path.stat()).st_uid == os.getuid() and ~status.st_mode & 0o700:
        path.chmod(status.st_mode | 0o700)


def _stays_within(target: str, depth: int) -> bool:
    """A `..` after a name could climb out of wherever another link leads."""
    path = PurePosixPath(target)
    climbs = path.parts.count("..")
    is_relative = target[:1] not in ("", "/")
    return is_relative and climbs <= depth and ".." not in path.parts[climbs:]


def _add(tar: tarfile.TarFile, path: str, name: str) -> list[str]:
    """Returns the names below it."""
    status = os.lstat(path)
    kinds = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE}
    kinds[stat.S_IFLNK] = tarfile.SYMTYPE
    kind = kinds.get(stat.S_IFMT(status.st_mode), tarfile.FIFOTYPE)
    header = _header(name, kind, status.st_mode, status.st_mtime)
    if header.isreg():
        with open(files.open_regular(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            header.size = os.fstat(file.fileno()).st_size
            _append(tar, header, file)
        return []
    header.linkname = os.readlink(path) if header.issym() else ""
    below = sorted(os.listdir(path), reverse=True) if header.isdir() else []
    _append(tar, header, None)
    return [each if name == "." else f"{name}/{each}" for each in below]


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if member.islnk():
        raise OSError(errno.EINVAL, f"{member.name} is a hard link; use tar --hard-dereference")
    if member.issparse():  # a few bytes of it could fill the disk
        raise OSError(errno.EINVAL, f"{member.name} is a sparse file; use tar without --sparse")
    folders.remove(path)
    if member.issym():
        path.symlink_to(member.linkname)
    elif content := tar.extractfile(member):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file, files.CHUNK_BYTES)
            os.fchmod(file.fileno(), member.mode & 0o777)
        os.utime(path, (member.mtime, member.mtime))


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise OSError(errno.EINVAL, f"{name} leads out of the folder")
    return path.parts


def _header(name: str, kind: bytes, mode: int, mtime: float) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.type, header.mode, header.mtime = kind, mode & 0o777, min(max(int(mtime), 0), 2**32)
    return header


def _append(tar: tarfile.TarFile, header: tarfile.TarInfo, content: IO[bytes] | None) -> None:
    tar.addfile(header, content)
    _forget(tar)


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for count, member in enumerate(iter(tar.next, None)):
        if count == MAX_MEMBERS:
            raise OSError(errno.EFBIG, f"An archive may hold {MAX_MEMBERS:,} names")
        if member.size < 0 or "\0" in member.name + member.linkname:
            raise tarfile.ReadError(f"no file can be as {member.name!r:.80} is said to be")
        _forget(tar)
        yield member


def _forget(tar: tarfile.TarFile) -> None:
    """It would keep every header in memory."""
    tar.members.clear()  # type: ignore[attr-defined]


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(error) from None  # tarfile would take it for the end

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in _LONG_HEADERS and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header may take {MAX_HEADER_BYTES >> 10} KiB")
        return super()._proc_member(tar)  # type: ignore[misc, no-any-return]


class _Unfinished:
    """tarfile stops reading at an archive's end mark, so the source must not end before that.

    Left alone, it would return a part of the members, or skip absent data for ever.
    """

    def __init__(self, source: BinaryIO) -> None:
        self._source = source

    def read(self, size: int) -> bytes:
        if data := self._source.read(size):
            return data
        raise tarfile.ReadError("it is cut short")


@contextmanager
def _reading(source: BinaryIO) -> Iterator[tarfile.TarFile]:
    stream = cast(BinaryIO, _Unfinished(source))
    try:
        with tarfile.open(
            mode="r|", fileobj=stream, bufsize=64 << 10, tarinfo=_StrictHeader
        ) as tar:
            yield tar
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise OSError(errno.EINVAL, f"Not a whole tar archive ({error})") from None


def _writing(out: BinaryIO) -> tarfile.TarFile:
    return tarfile.open(mode="w|", fileobj=out, bufsize=64 << 10)
