"""Harbor's hub of packages, and its older registry. Each is a Supabase project, read as a guest."""

import gzip
import json
import os
import re
import urllib.error
import urllib.request
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import cache
from rollmesh.guest import archives, folders

PAGE_ROWS = 1000
TIMEOUT_SECONDS = 120
MAX_JSON_BYTES = 256 << 20
_OWNED = "package:package_id!inner(*,org:org_id!inner(name))"
_MEMBERS = "task_version:task_version_id(content_hash,package:package_id(name,org:org_id(name)))"
_PRIVATE = "For a private one, use `harbor download`, and name the folder."


@dataclass(frozen=True)
class Project:
    """Its key is no secret: Harbor publishes it for every client."""

    url: str
    key: str

    def rows(self, table: str, query: Mapping[str, object]) -> Any:
        with self.open(f"rest/v1/{table}?{urlencode(query)}") as response:
            return read_json(response, table)

    def call(self, function: str, **arguments: str) -> Any:
        with self.open(f"rest/v1/rpc/{function}", json.dumps(arguments).encode()) as response:
            return read_json(response, function)

    def open(self, path: str, body: bytes | None = None) -> Any:
        url = os.environ.get("HARBOR_SUPABASE_URL", self.url).rstrip("/")
        key = os.environ.get("HARBOR_SUPABASE_PUBLISHABLE_KEY", self.key)
        headers = {"apikey": key, "Authorization": f"Bearer {key}"}
        headers["Content-Type"] = "application/json"
        return opened(urllib.request.Request(f"{url}/{path}", body, headers))


HUB = Project(
    "https://ofhuhcpkvzjlejydnvyd.supabase.co", "sb_publishable_Z-vuQbpvpG-PStjbh4yE0Q_e-d3MTIH"
)
REGISTRY = Project(
    "https://hlqxxzsirfrgeqasvaps.supabase.co", "sb_publishable_RGMKhIM1NKzZ8bL3qCVNuA_5TsD6rbF"
)


@dataclass(frozen=True)
class Package:
    """One version of one task."""

    name: str
    digest: str

    def download(self) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", self.digest):
            raise InputError(
                f"{self.name} has the digest {self.digest!r:.80}, which is no SHA-256."
            )
        with cache.locked("hub", self.digest) as path:
            if not path.exists():
                if not (version := _resolve_task(self.name, f"sha256:{self.digest}")):
                    raise InputError(f"The hub has no task {self.name} of that digest. {_PRIVATE}")
                folders.remove(draft := path.with_suffix(".draft"))
                stored = f"storage/v1/object/packages/{quote(version['archive_path'])}"
                with HUB.open(stored) as response, gzip.open(response) as archive:
                    archives.unpack(archive, str(draft))  # type: ignore[arg-type]
                    archive.read(1 << 20)  # up to its checksum
                draft.rename(path)
        return path


def packages(name: str, ref: str) -> list[Package]:
    """The tasks of a dataset, or else the one task of that name."""
    if version := _resolve_dataset(name, ref):
        members = [row["task_version"] for row in _members(version["id"])]
        if None in members:
            raise InputError(f"{members.count(None)} tasks of {name} are not public. {_PRIVATE}")
        names = (f"{it['package']['org']['name']}/{it['package']['name']}" for it in members)
        found = map(Package, names, (each["content_hash"] for each in members))
        return sorted(found, key=lambda each: each.name)
    if version := _resolve_task(name, ref):
        return [Package(name, version["content_hash"])]
    raise InputError(f"There is no folder {name}, and the hub has no {name}@{ref}. {_PRIVATE}")


@contextmanager
def opened(request: urllib.request.Request) -> Iterator[Any]:
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            yield response
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot fetch {request.full_url.partition('?')[0]}: {error}") from None


def read_json(stream: Any, what: str) -> Any:
    try:
        return json.loads(stream.read(MAX_JSON_BYTES) or "null")
    except ValueError as error:
        raise InputError(
            f"{what} is not JSON of at most {MAX_JSON_BYTES >> 20} MiB: {error}"
        ) from None


def _resolve_task(name: str, ref: str) -> Any:
    org, short = name.split("/", 1)
    return HUB.call("resolve_task_version", p_org=org, p_name=short, p_ref=ref)


def _resolve_dataset(name: str, ref: str) -> Any:
    org, short = name.split("/", 1)
    owner = {"package.name": short, "package.type": "dataset", "package.org.name": org}
    query = {column: f"eq.{value}" for column, value in owner.items()} | {"limit": "1"}
    if ref.isdecimal() or ref.startswith("sha256:"):
        query["revision" if ref.isdecimal() else "content_hash"] = "eq." + ref.removeprefix(
            "sha256:"
        )
        return next(iter(HUB.rows("dataset_version", query | {"select": f"*,{_OWNED}"})), None)
    query |= {"tag": f"eq.{ref}", "select": f"dataset_version:dataset_version_id(*),{_OWNED}"}
    return next((row["dataset_version"] for row in HUB.rows("dataset_version_tag", query)), None)


def _members(version_id: str) -> list[Any]:
    query = {"select": f"task_version_id,{_MEMBERS}", "dataset_version_id": f"eq.{version_id}"}
    query |= {"order": "task_version_id.asc", "limit": str(PAGE_ROWS)}
    rows: list[Any] = []
    while True:
        rows += (page := HUB.rows("dataset_version_task", query | {"offset": str(len(rows))}))
        if len(page) < PAGE_ROWS:
            return rows
