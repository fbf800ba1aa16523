"""Tasksets that are not installed: how they are named, and how a run remembers what it got.

A user names one as `git+URL`, `pip:REQUIREMENT` or `verifiers:SOURCE`. Once it is pinned, its id
is `TASKSET@DIGEST`, and its settings have a table `package` from which any service can install it.
"""

import hashlib
import json
import re

import pydantic

from rollmesh import v1 as pb
from rollmesh.core import plugins
from rollmesh.core.errors import InputError
from rollmesh.core.logins import without_secrets
from rollmesh.core.settings import json_object

VERIFIERS = "verifiers"
TABLE = "package"

_PINNED = re.compile(r"([\w.-]+)@[0-9a-f]{12}")
_GIT_URL = re.compile(r"(https?|ssh|file)://[^#]+\.git(@[^#]+)?(#.*)?")
_SCP_STYLE = re.compile(r"(git@[\w.-]+):(.+)")
# No option and no second line, either of which the installer would obey.
_REQUIREMENT = re.compile(r"(/|[A-Za-z0-9](?!.*\s-))[^\x00-\x1f]{0,2000}")


class Package(pydantic.BaseModel):
    """The settings `taskset.package.*`."""

    source: str = ""
    """A git URL, a requirement, or the absolute path of a project or a wheel."""
    index: str = ""
    """The package must come from it. What it depends on does if it is there."""
    taskset: str = ""
    """Which, if the package has several."""
    lock: list[str] = pydantic.Field(default_factory=list, max_length=2000)
    """Each package's exact version or commit, with the named one first."""

    def environment(self, taskset: str) -> pb.Environment:
        return pb.Environment(
            source=self.source,
            index=self.index,
            lock=self.lock,
            loop_on_main_thread=taskset == VERIFIERS,
        )

    def pinned_id(self, taskset: str) -> str:
        digest = hashlib.sha256(json.dumps([self.index, self.lock]).encode()).hexdigest()
        return f"{taskset}@{digest[:12]}"


def is_packaged(id: str) -> bool:
    return bool(_PINNED.fullmatch(id) or _source_in(id)) or id.partition(":")[0] == VERIFIERS


def unpinned(id: str) -> str:
    """A pinned taskset's own name. Any other id stays as it is."""
    return found[1] if (found := _PINNED.fullmatch(id)) else id


def is_for_verifiers(id: str) -> bool:
    return unpinned(id).partition(":")[0] == VERIFIERS


def split_settings(plugin: pb.Plugin) -> tuple[str, dict[str, object]]:
    """The taskset's own settings as JSON, and apart from them its `package`, if it has one."""
    if not is_packaged(plugin.id):
        return plugin.settings_json, {}
    settings = json_object(plugin.settings_json, "taskset.settings_json")
    table = {TABLE: settings.pop(TABLE, {})}
    return json.dumps(settings), table


def package_of(plugin: pb.Plugin) -> Package:
    """As the id and the settings give it together. A lock holds only for its own source."""
    table = split_settings(plugin)[1][TABLE]
    if not isinstance(table, dict):
        raise InputError("taskset.package is a table, with such settings as taskset.package.index.")
    package = plugins.parse_settings("taskset.package", Package, json.dumps(table))
    head, _, rest = plugin.id.partition(":")
    named = (_source_in(rest) or rest) if head == VERIFIERS else _source_in(plugin.id)
    if named and without_secrets(named) != package.source:
        package.lock = []
    package.source = named or package.source
    if head == VERIFIERS and not package.source:
        raise InputError(f"Name the package, as in {VERIFIERS}:./my-env or {VERIFIERS}:pip:my-env.")
    if head == VERIFIERS and re.fullmatch(r"[\w.-]+", rest) and not package.index:
        raise InputError(
            f"Say where {rest!r} comes from: set taskset.package.index, or write {VERIFIERS}: and "
            f"then a folder, a git URL, or for the default index pip:{rest}."
        )
    check_package(package)
    return package


def keep_lock(given: pb.Plugin, stored: pb.Plugin) -> None:
    package, before = package_of(given), package_of(stored)
    if not package.lock and without_secrets(package.source) == before.source:
        package.source, package.lock = before.source, before.lock
        settings = json.loads(split_settings(given)[0]) | {TABLE: package.model_dump()}
        given.settings_json = json.dumps(settings)


def rename(plugin: pb.Plugin, id: str) -> None:
    """For a taskset that has moved. A package's name is looked up afresh."""
    own, table = split_settings(plugin)
    if table and is_packaged(id):
        package = package_of(plugin).model_copy(update={"lock": []})
        own = json.dumps(json.loads(own) | {TABLE: package.model_dump()})
    plugin.id, plugin.settings_json = id, own


def _source_in(id: str) -> str:
    if id.startswith("git+"):
        return id
    if _GIT_URL.fullmatch(id):
        return f"git+{id}"
    if found := _SCP_STYLE.fullmatch(id):
        return f"git+ssh://{found[1]}/{found[2].lstrip('/')}"
    return id.removeprefix("pip:").strip() if id.startswith("pip:") else ""


def check_package(package: Package) -> None:
    """No message repeats what was given, which may hold a password."""
    if not all(map(_REQUIREMENT.fullmatch, [package.source, *package.lock])):
        raise InputError(
            "A package is named by one git URL, one requirement, or a folder or wheel that exists, "
            "as in git+https://HOST/REPOSITORY@REVISION or pip:NAME==1.2."
        )
    if package.index and not re.fullmatch(r"(https?|file)://\S+", package.index):
        raise InputError("taskset.package.index must be a URL, such as https://HOST/simple.")
    for text in (package.source, package.index):
        if "?" in text or re.search(r"://[^/@\s]*:(?!\d+/)[^/@\s]*/\S*@", text):
            raise InputError(
                "A package's URL is stored with the run, so it can have no query. Put a token "
                "before the host, as in https://NAME:${TOKEN}@HOST, with any `/` in it as %2F."
            )
