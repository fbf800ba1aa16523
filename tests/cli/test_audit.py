"""`rollmesh audit`, on runs that real models sampled through the real services."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from rollmesh import v1 as pb
from rollmesh.cli.main import app
from rollmesh.core.errors import InputError
from rollmesh.rpc.serve import Listener
from rollmesh.testing import write_tokenizer
from rollmesh_client import AsyncClient
from tests.policy.support import tiny, torch
from tests.support.cluster import rollmesh
from tests.support.hub import SMOL, download
from tests.support.runs import HARNESSES, TASKS, play
from tests.support.stores import change_events, change_node, change_one_token, copy_run

SETTINGS = {
    "plain": {},
    "greedy": {"temperature": 0},
    "tempered": {"temperature": 0.7},
    "truncated": {"temperature": 0.7, "min_p": 0.02, "top_k": 12, "top_p": 0.8},
    "top-1": {"top_k": 1},
    "penalised": {"repetition_penalty": 3},
}
REPLY = 6


def invoke(folder, *flags):
    return CliRunner().invoke(app, ["audit", *map(str, [folder, *flags])], catch_exceptions=False)


def audit(folder, *flags):
    result = invoke(folder, "--json", *flags)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["passed"] else 1)
    return report


def places(report):
    return [(each["episode"], each["trace"], each["node"]) for each in report["mismatches"]]


async def sample_runs(cluster, folder, model, settings, *, versions=1, continuations=1):
    """For each of the settings, a store with one episode of two turns for each version."""
    from rollmesh.policy.server import serve

    listener = Listener(f"unix:{cluster.folder}/{folder.name}")
    async with (
        serve(listener, str(model), dtype="float32") as policy,
        AsyncClient(cluster.address("coordinator")) as client,
    ):
        for name, sampling in settings.items():
            run = await client.create_run(
                taskset=TASKS,
                harness={"id": f"{HARNESSES}:Talkative", "continuations": continuations},
                model={"engine": "grpc", "endpoints": [policy]},
                sampling={"max_tokens": REPLY} | sampling,
            )
            for version in range(versions):
                await run.update(policy_version=version + 3)
                await run.submit([{"prompt": "Name a colour."}])
                assert all([group.samples async for group in run.groups(until_idle=True)])
            copy_run(cluster.store, run.id, folder / name)
    return folder


def save_tiny(folder, **settings):
    settings = {"vocab_size": 400, "max_position_embeddings": 128} | settings
    tiny(**settings).save_pretrained(write_tokenizer(folder))
    return folder


@pytest.fixture(scope="module")
async def tiny_runs(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    model = save_tiny(folder / "model")
    return await sample_runs(cluster, folder, model, SETTINGS, versions=2, continuations=2)


@pytest.fixture
def stored(tiny_runs, tmp_path):
    return lambda name: shutil.copytree(tiny_runs / name, tmp_path / name)


@pytest.fixture(scope="module")
async def smol_runs(cluster, tmp_path_factory):
    download(SMOL, weights=True)
    settings = {"tempered": {"temperature": 0.7}, "truncated": {"temperature": 0.7, "top_p": 0.9}}
    return await sample_runs(cluster, tmp_path_factory.mktemp("smol"), SMOL, settings)


def declare(folder, kind):
    def change(events):
        for event in events:
            event.call.logprob_kind = kind

    change_events(folder, "call", change)


def drop_kept_sets(events):
    for event in events:
        event.node.ClearField("kept")


def nudge_logprob(node):
    node.logprobs[-1] -= 0.02


DAMAGES = {
    "a prompt's token": lambda folder: change_one_token(folder, sampled=False, position=-4),
    "a sampled token": lambda folder: change_one_token(folder, position=-3),
    "the last token": change_one_token,
    "a logprob": lambda folder: change_node(folder, nudge_logprob),
}


@pytest.mark.parametrize("kind", ["tempered", "truncated"])
def test_a_real_models_run_passes(smol_runs, kind):
    report = audit(smol_runs / kind)
    assert report["passed"] and report["max_difference"] < 0.001
    assert (report["model"], report["nodes"], report["declared_kinds"]) == (SMOL, 2, [kind])


@pytest.mark.parametrize("damage", DAMAGES)
def test_one_change_in_a_real_models_run_fails_at_its_node(smol_runs, tmp_path, damage):
    folder = shutil.copytree(smol_runs / "tempered", tmp_path / "run")
    episode = DAMAGES[damage](folder).episode_id
    assert places(audit(folder, "-m", f"local:{SMOL}")) == [(episode, 1, 4)]


@pytest.mark.parametrize("name", ["plain", "greedy", "tempered", "truncated", "top-1"])
def test_every_kind_passes_and_a_shared_node_counts_once(tiny_runs, name):
    report = audit(tiny_runs / name)
    assert (report["passed"], report["hint"], report["mismatches"]) == (True, None, [])
    assert (report["episodes"], report["nodes"], report["tokens"]) == (1, 3, 3 * REPLY)
    assert report["mean_difference"] <= report["max_difference"] < 1e-4


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["plain", "truncated"])
def test_a_change_is_found_in_its_own_version_and_branch(stored, name, damage):
    event = DAMAGES[damage](folder := stored(name))
    reply = event.node.id + (not event.node.sampled)
    assert places(audit(folder, "--policy-version=4")) == [(event.episode_id, 1, reply)]
    oldest = audit(folder)
    assert (oldest["passed"], oldest["policy_version"]) == (True, 3)
    assert oldest["skipped_tokens"]["other_version"] == 3 * REPLY


def test_a_mismatch_names_its_tokens_and_prints_them_as_text(stored, tiny_runs):
    from tokenizers import Tokenizer

    escape = Tokenizer.from_file(str(tiny_runs / "model/tokenizer.json")).encode("\x1b").ids[0]

    def change(node):
        node.logprobs[2] -= 0.02
        node.token_ids[-1], node.logprobs[-1] = escape, -50

    node = change_node(folder := stored("plain"), change).node
    report = audit(folder, "--policy-version=4")
    (mismatch,) = report["mismatches"]
    first, worst = mismatch["first"], mismatch["worst"]
    assert (mismatch["mismatched_tokens"], mismatch["tokens"]) == (2, REPLY)
    assert (first["id"], first["stored"]) == (node.token_ids[2 - REPLY], node.logprobs[2])
    assert first["recomputed"] == pytest.approx(first["stored"] + 0.02, abs=1e-4)
    assert (worst["position"] - first["position"], worst["text"]) == (3, "\x1b")
    assert "a changed token" in report["hint"]
    text = invoke(folder, "--policy-version=4").stdout
    assert f"node {node.id}: 2 of 6" in text and f"id {escape} '\\x1b': stored -50.0000" in text
    assert "\x1b" not in text
    assert audit(folder, "--policy-version=4", "--tolerance=50")["passed"]


def test_a_logprob_that_is_no_number_fails(stored):
    change_node(folder := stored("plain"), lambda node: node.logprobs.__setitem__(0, float("nan")))
    assert len(audit(folder, "--policy-version=4")["mismatches"]) == 1


def test_without_kept_sets_the_truncation_is_recomputed(stored):
    change_events(folder := stored("truncated"), "node", drop_kept_sets)
    report = audit(folder)
    assert (report["passed"], report["fitting_kinds"]) == (True, ["truncated"])


@pytest.mark.parametrize("name", ["plain", "top-1"])
def test_other_weights_fail_even_where_every_logprob_is_zero(tiny_runs, tmp_path, name):
    report = audit(tiny_runs / name, "-m", save_tiny(tmp_path, num_hidden_layers=1))
    assert len(report["mismatches"]) == 3 and "other weights" in report["hint"]


def test_another_dtype_is_recognised(tiny_runs):
    report = audit(tiny_runs / "plain", "--dtype=bfloat16", "--tolerance=0.001")
    assert (report["passed"], report["dtype"]) == (False, "bfloat16")
    assert "another dtype" in report["hint"]


@pytest.mark.parametrize(
    ("name", "declared", "passes", "advice"),
    [
        ("truncated", pb.LOGPROB_KIND_UNKNOWN, True, "Set model.logprob_kind=truncated"),
        ("tempered", pb.LOGPROB_KIND_UNKNOWN, True, "fit tempered and truncated"),
        ("truncated", pb.LOGPROB_KIND_TEMPERED, False, "Set model.logprob_kind=truncated"),
        ("tempered", pb.LOGPROB_KIND_RAW, False, "marked raw, and fit tempered"),
        ("penalised", pb.LOGPROB_KIND_UNKNOWN, False, "penalties"),
    ],
)
def test_the_kind_that_fits_is_named(stored, name, declared, passes, advice):
    declare(folder := stored(name), declared)
    report = audit(folder)
    assert report["passed"] == passes and advice in report["hint"]


def test_n_counts_whole_episodes(stored):
    def one_version(events):
        for event in events:
            event.call.versions[0].policy_version = 3

    change_events(folder := stored("plain"), "call", one_version)
    assert [audit(folder, *flags)["nodes"] for flags in ([], ["-n1"])] == [6, 3]


def test_a_run_in_which_nothing_was_checked_fails(stored, tmp_path):
    def add_image(events):
        for event in events:
            if not event.node.parent:
                event.node.message.images.add(url="http://images.invalid/a.png")
                event.node.placeholders.add(start=1, end=2)

    folder, short = stored("plain"), save_tiny(tmp_path / "short", max_position_embeddings=8)
    reports = {"other_version": audit(folder, "--policy-version=9")}
    reports["past_context"] = audit(folder, "-m", short)
    change_events(folder, "node", add_image)
    reports["image_url"] = audit(folder)
    for reason, report in reports.items():
        assert (report["passed"], report["tokens"]) == (False, 0)
        assert report["skipped_tokens"][reason] >= 3 * REPLY
    assert "18 tokens in samples with an image that is only a URL" in invoke(folder).stdout


def test_a_sample_that_the_model_cannot_read_fails(stored):
    def add_image(node):
        node.message.images.add(media_type="image/png", data=b"png")
        node.placeholders.add(start=1, end=2)

    event = change_node(folder := stored("plain"), add_image, sampled=False)
    again = copy_run(folder, audit(folder)["run"], folder / "again")  # which stores the image
    report = audit(again, "--policy-version=4")
    (unreadable,) = report["unreadable"]
    assert unreadable["episode"] == event.episode_id and "takes no images" in unreadable["error"]
    assert (report["passed"], report["nodes"], report["mismatches"]) == (False, 2, [])


def test_bad_input(tiny_runs, tmp_path, cluster, new_run):
    plain, tokenless, empty = tiny_runs / "plain", new_run(engine="chat"), new_run()
    play(tokenless)
    for flags, message in [
        ([plain, "--tolerance=nan"], "--tolerance is"),
        ([plain, "--tolerance=-1"], "--tolerance is"),
        ([plain, "-m", "./nowhere"], "no such folder"),
        ([plain, "-m", __file__], "It is a file"),
        ([plain, "-m", save_tiny(tmp_path, vocab_size=64)], "has only 64"),
        ([cluster.store, "--run", tokenless.id], "gives no tokens"),
        ([cluster.store, "--run", empty.id], "no samples"),
    ]:
        with pytest.raises(InputError, match=message):
            invoke(*flags)
    assert rollmesh("audit", tmp_path).returncode == 2


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("gemma2", {"final_logit_softcapping": 2.0, "head_dim": 16}),
        ("granite", {"logits_scaling": 4.0}),
        ("gpt2", {}),
        ("mamba", {}),
    ],
)
def test_logits_come_in_chunks_and_as_the_model_itself_gives_them(
    monkeypatch, architecture, settings
):
    from rollmesh.policy import recompute
    from rollmesh.policy.model import Model

    module, ids = tiny(architecture, **settings), list(range(3, 43))
    with torch.no_grad():
        expected = module(torch.tensor([ids])).logits[0].log_softmax(dim=1)
    rows = []
    module.get_output_embeddings().register_forward_hook(lambda *a: rows.append(a[2].shape[1]))
    monkeypatch.setattr(recompute, "CHUNK_LOGITS", 8 * 64)
    spans = [pb.SampledSpan(start=5, end=15), pb.SampledSpan(start=30, end=40)]
    recomputer = recompute.Recomputer(Model("tiny", module), margin=0.01)
    got = recomputer.logprobs(pb.Sample(token_ids=ids), spans, [])
    assert rows == [1, 8, 8, 4]
    assert {i: each[pb.LOGPROB_KIND_RAW] for i, each in got.items()} == pytest.approx(
        {i: expected[i - 1, ids[i]].item() for i in [*range(5, 15), *range(30, 40)]}, abs=1e-5
    )
