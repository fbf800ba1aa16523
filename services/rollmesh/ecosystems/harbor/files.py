"""A task's files, none of which may lead outside its folder, and archives of them."""

import io
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import pathspec

from rollmesh.core.errors import InputError

IGNORE_FILE = ".harborignore"
MAX_TEXT_BYTES = 16 << 20
MAX_FILES = 1_000_000

_Rules = tuple[tuple[Path, pathspec.GitIgnoreSpec], ...]


class Folder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()

    def __truediv__(self, name: str | Path) -> Path:
        """A task may be a stranger's, and a link in it must not hand over the host's files."""
        try:
            is_inside = (self.path / name).resolve().is_relative_to(self.path)
        except (RuntimeError, ValueError):  # links in a circle, or a NUL
            is_inside = False
        if not is_inside:
            raise InputError(f"{self.name_of(name)} leads out of the task's folder.")
        return self.path / name

    def name_of(self, path: str | Path) -> str:
        return str(self.path / path).removeprefix(f"{self.path}/")

    def text(self, name: str | Path) -> str:
        if not (path := self / name).is_file():
            raise InputError(f"{self.name_of(name)} is missing.")
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{self.name_of(name)} is larger than {MAX_TEXT_BYTES >> 20} MiB.")
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{self.name_of(name)} is not UTF-8. Save it as UTF-8.") from None

    def select(self, names: Iterable[str], *, ignoring: bool = False) -> dict[str, Path]:
        """What these folders hold, each laid over the one before, with links followed."""
        found: dict[str, Path] = {}
        for top in (self / name for name in names):
            for path in self._walk(top, () if ignoring else None, frozenset()):
                found[path.relative_to(top).as_posix()] = path
                if len(found) > MAX_FILES:
                    raise InputError(f"{self.name_of(top)} has more than {MAX_FILES:,} files.")
        return found

    def _walk(self, folder: Path, rules: _Rules | None, above: frozenset[Path]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:
            raise InputError(f"{self.name_of(folder)} is a link to a folder that holds it.")
        if rules is not None and (folder / IGNORE_FILE).exists():
            lines = self.text(folder / IGNORE_FILE).splitlines()
            rules = (*rules, (folder, pathspec.GitIgnoreSpec.from_lines(lines)))
        for path in sorted(folder.iterdir()):
            if rules is not None and _is_ignored(path, rules):
                continue
            if not ((self / path).is_dir() or path.is_file()):
                raise InputError(f"{self.name_of(path)} is neither a file nor a folder.")
            yield path
            if path.is_dir():
                yield from self._walk(path, rules, above | {real})


def _is_ignored(path: Path, rules: _Rules) -> bool:
    """The nearest file with a word on it decides."""
    slash = "/" * path.is_dir()
    verdicts = (
        spec.check_file(f"{path.relative_to(at)}{slash}").include for at, spec in rules[::-1]
    )
    return path.name == IGNORE_FILE or next((each for each in verdicts if each is not None), False)


def pack(files: Mapping[str, Path], out: BinaryIO) -> None:
    """Every user can read them, whatever the host's umask was."""
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, path in files.items():
            status, header = path.stat(), tarfile.TarInfo(name)
            header.mtime = int(status.st_mtime)
            # Scripts often come without the bit.
            runs = path.is_dir() or status.st_mode & 0o100 or name in ("test.sh", "solve.sh")
            header.mode = 0o755 if runs else 0o644
            if path.is_dir():
                header.type = tarfile.DIRTYPE
                tar.addfile(header)
            else:
                header.size = status.st_size
                with path.open("rb") as file:
                    tar.addfile(header, file)


def empty_folders(modes: Mapping[str, int]) -> bytes:
    """An archive for `/` that makes each anew, with no help from programs that an agent can swap.

    A file takes the place of whatever has the name, links and all, and then a folder takes its.
    """
    with io.BytesIO() as out:
        with tarfile.open(fileobj=out, mode="w") as tar:
            for path, mode in modes.items():
                header = tarfile.TarInfo(str(PurePosixPath(path).relative_to("/")))
                tar.addfile(header)
                header.type, header.mode = tarfile.DIRTYPE, mode
                tar.addfile(header)
        return out.getvalue()
