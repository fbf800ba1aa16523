"""The `llamacpp` engine against the real llama-server, checked by `rollmesh audit`."""

import json
import os
import shutil
import socket
import subprocess
import urllib.request
from contextlib import suppress

import pytest
from typer.testing import CliRunner

from rollmesh.cli.main import app
from rollmesh_client import RollmeshError
from tests.support.cluster import eventually
from tests.support.hub import SMOL, download
from tests.support.runs import HARNESSES, assert_scored, play, samples_of, task
from tests.support.stores import change_one_token, copy_run

GGUF = os.environ.get("ROLLMESH_TEST_GGUF")
SLOTS, SLOT_CONTEXT = 2, 256
PROMPTS = ["Name a colour.", "Repeat this: 你好世界 🙂 你好世界"]

pytestmark = pytest.mark.skipif(
    not (GGUF and shutil.which("llama-server")),
    reason=f"needs llama-server, and in ROLLMESH_TEST_GGUF a float32 GGUF file of {SMOL}",
)


@pytest.fixture(scope="module")
def settings():
    pytest.importorskip("torch", reason="needs rollmesh[local]")
    download(SMOL, weights=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv = f"--host 127.0.0.1 --port {port} -c {SLOTS * SLOT_CONTEXT} -np {SLOTS} -t 1 --no-webui"
    exact = "-fit off -ctk f32 -ctv f32 -fa off"
    with subprocess.Popen(["llama-server", "-m", GGUF, *argv.split(), *exact.split()]) as server:

        def is_ready():
            assert server.poll() is None
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                return True

        try:
            eventually(is_ready)
            yield {"name": "", "endpoints": [f"http://127.0.0.1:{port}/v1"], "tokenizer": SMOL}
        finally:
            server.kill()


def audit(folder):
    result = CliRunner().invoke(app, ["audit", str(folder), "--json"], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


def test_a_multi_turn_run_passes_audit_until_one_token_is_changed(
    new_run, settings, cluster, tmp_path
):
    from tokenizers import Tokenizer

    run = new_run(
        engine="llamacpp",
        model=settings,
        harness={"id": f"{HARNESSES}:Talkative", "continuations": 1},
        sampling={"temperature": 0.7, "max_tokens": 20},
    )
    run.submit([task(prompt=prompt) for prompt in PROMPTS], group_size=3, ids=["plain", "bytes"])
    samples = samples_of(run)
    assert [len(sample.sampled_spans) for sample in samples] == [2] * 6
    decode = Tokenizer.from_file(str(download(SMOL) / "tokenizer.json")).decode
    sampled = [id for sample in samples for id in sample.token_ids[sample.mask].tolist()]
    assert any("\ufffd" in decode([id]) for id in sampled), "no token was part of a character"

    code, report = audit(copy_run(cluster.store, run.id, tmp_path))
    print(f"{report['tokens']} tokens, largest difference: {report['max_difference']:.1e}")
    assert (code, report["tokens"], report["tolerance"]) == (0, len(sampled), 0.01)

    changed = change_one_token(tmp_path, position=-2)
    code, report = audit(tmp_path)
    places = [(each["episode"], each["node"]) for each in report["mismatches"]]
    assert (code, places) == (1, [(changed.episode_id, changed.node.id)])


def test_an_episode_is_held_to_the_context_of_one_slot(new_run, settings):
    run = new_run(engine="llamacpp", model=settings, sampling={"temperature": 0})
    assert_scored(play(run, task(prompt="Go on counting: " + "1, " * 72)), 0, "context_limit")
    (sample,) = samples_of(run)
    assert len(sample.token_ids) == SLOT_CONTEXT


def test_another_models_tokenizer_is_refused(new_run, settings, tokenizers):
    with pytest.raises(RollmeshError, match="Its tokenizer is not the run's"):
        new_run(engine="llamacpp", model=settings | {"tokenizer": str(tokenizers["stable"])})


def test_the_chat_engine_reads_it_too(new_run, settings):
    server = {"name": "", "endpoints": settings["endpoints"]}
    run = new_run(engine="chat", model=server, sampling={"temperature": 0, "max_tokens": 12})
    played = play(run, task(prompt="What is the capital of France?"))
    assert "Paris" in played.nodes[-1].message.content
