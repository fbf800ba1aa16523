"""What is wrong with a server is said when the run is created."""

import json
import shutil
import socket

import pytest

from rollmesh.testing import Answer
from rollmesh_client import RollmeshError
from tests.support.runs import assert_scored, play


@pytest.fixture
def nowhere():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}/v1"


def notices(run):
    return [event.notice for event in run.events(kinds=["notice"], until_idle=True)]


@pytest.mark.parametrize("server", ["vllm", "vllm-completions", "sglang", "llamacpp"])
def test_another_tokenizer_is_refused(serve, server, tokenizers, tmp_path):
    other = shutil.copytree(tokenizers["stable"], tmp_path / "other")
    described = json.loads((other / "tokenizer.json").read_text())
    ids = described["model"]["vocab"]
    ids["7"], ids["8"] = ids["8"], ids["7"]
    (other / "tokenizer.json").write_text(json.dumps(described))
    with pytest.raises(
        RollmeshError, match=r"ids for '.*567\.89.* read as '.*568\.79.*--tokenizer"
    ):
        serve(server, tokenizer=other).new_run()


@pytest.mark.parametrize(
    ("answer", "settings", "message"),
    [
        (Answer("ok", edit=lambda choice: choice.pop("logprobs")), {}, "0 logprobs"),
        (Answer("No key.", status=401), {}, "Put the key in OPENAI_API_KEY"),
        (Answer("Loading.", status=503), {}, "Loading.*skip_check"),
        (Answer("ok"), {"routed_experts": True}, "--enable-return-routed-experts"),
    ],
)
def test_a_reply_is_tried_before_any_episode(serve, cluster, answer, settings, message):
    fake, before = serve("vllm"), len(list(cluster.client.runs()))
    fake.check_answer = answer
    with pytest.raises(RollmeshError, match=f"{fake.url} is not usable.*{message}"):
        fake.new_run(settings)
    assert len(list(cluster.client.runs())) == before
    fake.new_run(settings | {"skip_check": True})


def test_a_server_of_another_kind_is_refused(serve, new_run):
    with pytest.raises(RollmeshError, match=r"not usable: HTTP 404 from \S+/generate.*--engine"):
        new_run(engine="sglang", model={"endpoints": [serve("llamacpp").url]})


def test_a_name_that_vllm_does_not_serve_is_refused(serve):
    with pytest.raises(RollmeshError, match=r"does not serve 'other'\. The server has: fake"):
        serve("vllm-completions").new_run({"name": "other"})


def test_a_name_that_the_server_may_be_ignoring_is_noted(serve):
    run = serve("llamacpp").new_run({"name": "other"})
    assert notices(run) == ["The model is named 'other'. The server has: fake."]


def test_one_wrong_endpoint_refuses_the_run(serve):
    good, bad = serve("vllm"), serve("vllm")
    bad.check_answer = Answer("ok", edit=lambda choice: choice.pop("logprobs"))
    with pytest.raises(RollmeshError, match=f"{bad.url} is not usable"):
        good.new_run({"endpoints": [good.url, bad.url]})


def test_a_silent_endpoint_is_noted_while_another_answers(serve, nowhere):
    fake = serve("vllm")
    assert_scored(play(run := fake.new_run({"endpoints": [nowhere, fake.url]})), 1)
    assert nowhere in notices(run)[0] and "starts on the others" in notices(run)[0]
    with pytest.raises(RollmeshError, match=f"{nowhere} is not usable"):
        fake.new_run({"endpoints": [nowhere]})


def test_contexts_that_differ_are_noted(serve):
    short, long = serve("vllm", context=100), serve("vllm", context=200)
    (notice,) = notices(short.new_run({"endpoints": [short.url, long.url]}))
    assert "from 100 to 200 tokens" in notice


def test_a_run_is_found_again_while_its_server_is_paused(serve):
    run = (fake := serve("vllm")).new_run()
    fake.check_answer = Answer("Paused.", status=503)
    assert fake.new_run(run_id=run.id).id == run.id
