"""The run that each release stored still opens, and still says the same."""

import base64
import json
import shutil

import pytest

from rollmesh_client import Client
from tests.compatibility.stored import RELEASES, RESULTS, result
from tests.support.cluster import in_background, rollmesh


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
def release(request, tmp_path):
    """A copy, since even a reader leaves files beside a database."""
    return shutil.copytree(request.param, tmp_path / "run")


def rows(text):
    return list(map(json.loads, text.splitlines()))


def committed(release, name):
    return (release / name).read_text(encoding="utf-8")


def known_part(now, then):
    """Later releases may add keys."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


@pytest.mark.parametrize("name", [name for name in RESULTS if name.endswith(".jsonl")])
def test_export_gives_what_it_gave(release, name):
    then = rows(committed(release, name))
    assert known_part(rows(result(name, release)), then) == then != []


def test_show_prints_what_it_printed(release):
    assert result("show.txt", release).split() == committed(release, "show.txt").split()


def test_show_saves_its_artifacts(release, tmp_path):
    assert rollmesh("show", release, "tool", "--artifacts", tmp_path / "out").returncode == 0
    assert [path.read_text() for path in tmp_path.glob("out/*/saved")] == ["4", "4"]


def test_a_coordinator_serves_it_without_its_taskset_or_its_model(release):
    flags = ["--store", release, "--listen=127.0.0.1:0"]
    with in_background("serve", "coordinator", *flags) as process:
        with Client(process.stdout.readline().split()[-1]) as client:
            (state,) = client.runs()
            run = client.run(state.id)
            numbers = [event.seq for event in run.events(until_idle=True)]
            samples = [each for group in run.groups(until_idle=True) for each in group.samples]
            images = [client.read_blob(image.blob) for each in samples for image in each.images]
        process.terminate()

    assert (state.counts.scored, state.counts.failed, state.rescorings) == (6, 2, 1)
    assert numbers == list(range(1, state.last_seq + 1))
    first = rows(committed(release, "first-sft.jsonl"))  # the stream gives the first scores
    assert {s.episode_id: s.reward for s in samples} == {r["episode"]: r["reward"] for r in first}
    then = rows(committed(release, "samples.jsonl"))
    assert [(s.token_ids.tolist(), s.mask.tolist()) for s in samples] == [
        (row["token_ids"], row["mask"]) for row in then
    ]
    assert images == [base64.b64decode(i["data"]) for row in then for i in row["images"]] != []
