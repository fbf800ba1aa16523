"""Git against a local repository, and the hub and the registry against a server of our own."""

import io
import json
import shutil
import subprocess
import tarfile
import zlib
from hashlib import sha256
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import cache, harbor, hub
from rollmesh.harness.programs.terminus import Terminus
from rollmesh.runtime import bundles
from tests.harbor.support import serving, task, write, write_all
from tests.support.sandboxes import needs_agents

DIGESTS = {name: sha256(name.encode()).hexdigest() for name in ("one", "two", "three")}
DOWNLOAD = """
import asyncio
from harbor.registry.client.harbor.harbor import HarborRegistryClient
from harbor.registry.client.package import PackageDatasetClient
async def main():
    for ref in ("", "@3", "@sha256:abc"):
        await PackageDatasetClient().download_dataset("org/set" + ref)
    await HarborRegistryClient().get_dataset_metadata("bench")
asyncio.run(main())
"""


def git(folder, *arguments):
    argv = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@localhost", *arguments]
    return subprocess.check_output(argv, text=True).strip()


def prompts(source, **settings):
    return {each.id: each.prompt for each in harbor(source, **settings)}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    git(folder, "init", "-q", "-b", "main")
    git(folder, "config", "uploadpack.allowFilter", "true")
    for version in ("old", "new"):
        tasks = dict.fromkeys(["tasks/a", "tasks/b[1]", "more/c"], task(instruction=version))
        write_all(folder, tasks)
        git(folder, "add", ".")
        git(folder, "commit", "-qm", version)
        git(folder, "tag", "-am", version, version)
    git(folder, "branch", "team/old", "old")
    return folder


def dataset(repository, version, commit):
    row = {"name": "a", "git_url": repository.as_uri(), "git_commit_id": commit, "path": "tasks/a"}
    return {"name": "bench", "version": version, "description": "", "tasks": [row]}


@pytest.fixture(autouse=True)
def server(repository, tmp_path, monkeypatch):
    """For every test, so that none can reach the real hub. Gives the requests that it got."""
    requests = []
    datasets = [dataset(repository, "1.9", git(repository, "rev-parse", "old^{}"))]
    datasets += [dataset(repository, "1.10", None)]

    def answer(path, given):
        name = given.get("package.name") or given.get("name") or given.get("p_name")
        match path.split("/")[3:]:
            case ["dataset_version_tag" | "dataset_version"] if name in ("eq.set", "eq.private"):
                version = {"id": name, "content_hash": "abc"}
                return [version | {"dataset_version": version, "package": {}}]
            case ["dataset_version_task"]:
                rows = [
                    {"content_hash": digest, "package": {"name": name, "org": {"name": "org"}}}
                    for name, digest in DIGESTS.items()
                ] + [None] * ("private" in given["dataset_version_id"])
                page = rows[int(given["offset"]) :][: int(given["limit"])]
                return [{"task_version_id": "id", "task_version": row} for row in page]
            case ["rpc", "resolve_task_version"]:
                version = {"id": "id", "archive_path": name, "content_hash": DIGESTS.get(name)}
                return version if name in DIGESTS else None
            case ["dataset"] if name == "eq.bench":
                return datasets
            case ["rpc", "get_dataset"]:
                return next(each for each in datasets if each["version"] == given["p_version"])
            case ["object", "packages", _] if (tmp_path / "package").exists():
                return (tmp_path / "package").read_bytes()
            case ["object", "packages", name]:
                with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as tar:
                    tar.add(write(tmp_path / name, task(instruction=name)), ".")
                return out.getvalue()
        return datasets if path == "/registry.json" else []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = (
                urlsplit(self.path),
                self.rfile.read(int(self.headers["Content-Length"] or 0)),
            )
            given = dict(parse_qsl(url.query)) | json.loads(body or "{}")
            requests.append((self.command, url.path, given, self.headers["apikey"]))
            found = answer(url.path, given)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(found if isinstance(found, bytes) else json.dumps(found).encode())

        do_POST = do_GET

    with serving(Handler) as port:
        monkeypatch.setenv("HARBOR_SUPABASE_URL", url := f"http://127.0.0.1:{port}")
        monkeypatch.setenv("HARBOR_SUPABASE_PUBLISHABLE_KEY", "dummy")
        monkeypatch.setattr(cache, "root", lambda: tmp_path / "cache")
        yield url, requests


@pytest.mark.parametrize(
    ("suffix", "settings", "expected"),
    [
        ("", {}, {"a": "new", "b[1]": "new"}),
        ("@old", {"tasks": ["a"]}, {"a": "old"}),
        ("@team/old", {"path": "more"}, {"c": "old"}),
        ("/tree/main/more/c", {}, {"c": "new"}),
    ],
)
def test_a_git_repository(repository, suffix, settings, expected):
    assert prompts(repository.as_uri() + suffix, **settings) == expected


def test_only_chosen_tasks_are_checked_out_and_a_commit_is_then_read_offline(repository, tmp_path):
    git(tmp_path, "clone", "-q", repository, "copy")
    source = f"{(tmp_path / 'copy').as_uri()}@{git(repository, 'rev-parse', 'old^{}')}"
    (first,) = harbor(source, tasks=["a"])
    assert [each.name for each in Path(first.plan.folder).parent.iterdir()] == ["a"]
    assert prompts(source, path="more") == {"c": "old"}
    (tmp_path / "copy").rename(tmp_path / "gone")
    assert harbor(source, tasks=["a"]) == [first]


def test_a_pointer_to_a_large_file_is_never_passed_off_as_the_file(tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    folder = write(tmp_path / "large", task(tests__data_bin=pointer))
    write(folder, {".gitattributes": "*.bin filter=lfs"})
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "a"]):
        git(folder, *command)
    with pytest.raises(InputError, match=r"data\.bin"):
        harbor(folder.as_uri())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_a_large_file_is_fetched(tmp_path):
    folder = write(tmp_path / "large", {".gitattributes": "*.bin filter=lfs"})
    write(folder / "a", task(tests__data_bin="large"))
    for command in ("init -q", "lfs install --local", "add .", "commit -qm a"):
        git(folder, *command.split())
    assert git(folder, "show", "HEAD:a/tests/data.bin").startswith("version")
    (read,) = harbor(folder.as_uri())
    assert Path(read.plan.folder, "tests/data.bin").read_text() == "large"


def test_a_registry_gives_the_version_that_is_named_or_its_newest(server, repository, tmp_path):
    (tmp_path / "registry.json").write_text(json.dumps([dataset(repository, "head", "old")]))
    assert prompts("bench", registry=str(tmp_path / "registry.json")) == {"a": "old"}
    for registry in ("", f"{server[0]}/registry.json"):
        assert prompts("bench", registry=registry) == {"a": "new"}
        assert prompts("bench@1.9", registry=registry) == {"a": "old"}


def test_a_hub_package_is_listed_in_pages_and_each_task_downloaded_once(server, monkeypatch):
    monkeypatch.setattr(hub, "PAGE_ROWS", 2)
    assert prompts("org/set", tasks=["two"]) == {"org/two": "two"}
    assert prompts("org/set@3") == {f"org/{name}": name for name in DIGESTS}
    assert prompts("org/one") == {"org/one": "one"}
    downloads = [path for _, path, _, _ in server[1] if "storage" in path]
    assert len(downloads) == len(set(downloads)) == 3


def test_a_package_whose_compression_is_damaged(tmp_path):
    member, packer = tarfile.TarInfo("large"), zlib.compressobj(wbits=31)
    member.size = 1 << 20
    start = packer.compress(member.tobuf() + bytes(1 << 19)) + packer.flush(zlib.Z_FULL_FLUSH)
    (tmp_path / "package").write_bytes(start + b"\xff" * 9)
    with pytest.raises(InputError, match=r"Cannot fetch .* invalid block type"):
        prompts("org/one")


def test_a_dataset_toml_pins_packages(tmp_path):
    toml = f'[[tasks]]\nname = "org/two"\ndigest = "sha256:{DIGESTS["two"]}"'
    assert prompts(str(write(tmp_path / "set", {"dataset.toml": toml}))) == {"org/two": "two"}


@needs_agents
async def test_harbors_own_client_sends_every_request_that_ours_does(server, tmp_path):
    url, requests = server
    for source in ("org/set", "org/set@3", "org/set@sha256:abc", "bench"):
        harbor(source)
    ours, requests[:] = list(requests), []
    env = {"HOME": str(tmp_path), "HARBOR_SUPABASE_URL": url}
    env["HARBOR_SUPABASE_PUBLISHABLE_KEY"] = "dummy"
    python = await bundles.installed(Terminus.bundle) / "bin/python"
    subprocess.run([python, "-c", DOWNLOAD], env=env, cwd=tmp_path, check=True)
    assert len(ours) > 10
    assert [each for each in ours if each not in requests] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("./absent", "is no folder, git URL"),
        ("org/absent", "the hub has no org/absent@latest"),
        ("org/private", "1 tasks of org/private are not public"),
        ("absent", "registry has no such dataset"),
        ("bench@2", "has no version '2', only 1.10, 1.9"),
        ("{repository}@absent", "no branch or tag 'absent'"),
        ("{repository}/tree/main/absent", "has no Harbor task"),
        ("{repository}-absent", "git failed"),
    ],
)
def test_a_source_that_is_not_there(repository, source, message):
    with pytest.raises(InputError, match=message):
        harbor(source.format(repository=repository.as_uri()))


def test_a_registry_cannot_name_a_folder_outside_its_repository(repository, tmp_path):
    (listed := dataset(repository, "1", None))["tasks"][0]["path"] = "../a"
    (tmp_path / "registry.json").write_text(json.dumps([listed]))
    with pytest.raises(InputError, match="outside a repository"):
        harbor("bench", registry=str(tmp_path / "registry.json"))
