"""What a `source` stands for, and getting the chosen tasks onto this machine."""

import functools
import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import hub, registry
from rollmesh.ecosystems.harbor.files import Folder
from rollmesh.ecosystems.harbor.git import Revision

DOWNLOADS_AT_ONCE = 16
_USUAL_FOLDER = "tasks"
_GIT = re.compile(r"[a-z]+://|[\w.-]+@[\w.-]+:(?![0-9a-f]{64}$)|[\w-]+(\.[\w-]+)+/[^/@]+/")
_NAME = re.compile(r"(?P<name>\w[\w.-]*(?P<short>/\w[\w.-]*)?)(@(?P<ref>[\w.:+-]+))?")


@dataclass(frozen=True)
class InGit:
    revision: Revision
    path: PurePosixPath


@dataclass(frozen=True)
class Entry:
    name: str
    place: Path | InGit | hub.Package


def find(source: str, path: str, registry_file: str) -> list[Entry]:
    local, named = Path(source).expanduser(), _NAME.fullmatch(source)
    is_local = bool(source) and local.is_dir() and not registry_file
    if registry_file and not (named and not named["short"]):
        raise InputError("With taskset.registry, the source is a dataset's NAME or NAME@VERSION.")
    if is_local:
        entries = _in_folder((local / path).resolve())
    elif _GIT.match(source):
        entries = _in_repository(source, path)
    elif not named:
        raise InputError(f"{source!r} is no folder, git URL, NAME@VERSION or ORG/NAME@REF.")
    elif path:
        raise InputError("taskset.path goes with a folder or a git repository.")
    elif named["short"]:
        entries = [
            Entry(it.name, it) for it in hub.packages(named["name"], named["ref"] or "latest")
        ]
    else:
        entries = _in_registry(named["name"], named["ref"] or "", registry_file)
    if not entries:
        raise InputError(
            f"{source} has no Harbor task: no task.toml in it, in a folder of it, or under "
            f"{_USUAL_FOLDER}/. If they lie elsewhere in it, set taskset.path."
        )
    return entries


def fetch(entries: Sequence[Entry]) -> list[Path]:
    """Their folders."""
    wanted: defaultdict[Revision, list[PurePosixPath]] = defaultdict(list)
    for place in (entry.place for entry in entries if isinstance(entry.place, InGit)):
        wanted[place.revision].append(place.path)
    repositories = {revision: revision.check_out(paths) for revision, paths in wanted.items()}

    def folder_of(entry: Entry) -> Path:
        if isinstance(place := entry.place, InGit):
            return Folder(repositories[place.revision]) / str(place.path)
        return place if isinstance(place, Path) else place.download()

    with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as threads:
        return list(threads.map(folder_of, entries))


def _in_folder(folder: Path) -> list[Entry]:
    for pattern in ("task.toml", "*/task.toml", f"{_USUAL_FOLDER}/*/task.toml"):
        if found := sorted(folder.glob(pattern)):
            return [Entry(each.parent.name, each.parent) for each in found]
    if not (folder / "dataset.toml").is_file():
        return []
    try:
        pinned = tomllib.loads(Folder(folder).text("dataset.toml")).get("tasks", [])
        packages = [hub.Package(it["name"], it["digest"].removeprefix("sha256:")) for it in pinned]
    except (tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"dataset.toml must give each task's name and digest: {error}") from None
    return [Entry(each.name, each) for each in packages]


def _in_repository(source: str, path: str) -> list[Entry]:
    """URL, URL@REF, or a web page's URL/tree/REF/FOLDER."""
    url, ref = source, "HEAD"
    if page := re.fullmatch(r"(.+?)(?:/-)?/tree/([^/]+)(?:/(.*))?", source):
        url, ref, path = page[1], page[2], str(PurePosixPath(page[3] or "", path))
    elif pinned := re.fullmatch(r"((?:[a-z]+://[^/]*/|[^/]+[:/]).*?)@([^:@]+)", source):
        url, ref = pinned.groups()
    url = url if ":" in url else f"https://{url}"
    revision, top = Revision(url, ref).pinned(), PurePosixPath(path)
    tasks = revision.task_paths()
    own_name = PurePosixPath(url.rpartition(":")[2]).name.removesuffix(".git")
    found = [each for each in tasks if each == top]
    for parent in (top, top / _USUAL_FOLDER):
        found = found or [each for each in tasks if each.parent == parent]
    return [Entry(each.name or own_name, InGit(revision, each)) for each in sorted(found)]


def _in_registry(name: str, version: str, file: str) -> list[Entry]:
    pin, entries = functools.cache(Revision.pinned), []
    for row in registry.rows(name, version, file):
        path = PurePosixPath(row.path)
        if row.git_url and not (path.is_absolute() or ".." in path.parts or "\n" in row.path):
            revision = pin(Revision(row.git_url, row.git_commit_id or "HEAD"))
            entries.append(Entry(row.name, InGit(revision, path)))
        elif file and not (row.git_url or registry.is_url(file)):
            entries.append(Entry(row.name, (Path(file).parent / path).resolve()))
        else:
            raise InputError(f"The registry puts {row.name!r} at {row.path}, outside a repository.")
    return entries
