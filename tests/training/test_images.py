"""Images on a token engine: the ids that the model read, and each image stored once."""

import base64
import random
import sqlite3
from contextlib import closing

import grpc
import pytest
from tokenizers import Tokenizer

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import BadReply, Expansion
from rollmesh.coordinator.graph import Graph
from rollmesh.coordinator.images import expand
from rollmesh.coordinator.rendering.base import Rendering, Tokens
from rollmesh.testing import CHATML, Answer, FakeModel, write_tokenizer
from rollmesh.testing.apis.tokens import routed_experts
from rollmesh.testing.apis.vllm import image_length
from rollmesh.testing.tokenizer import IMAGE
from rollmesh.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from rollmesh_client import InputError
from tests.support.guests import joining
from tests.support.runs import (
    HARNESSES,
    assert_failed,
    assert_scored,
    obedient,
    play,
    samples_of,
    task,
)

SEEING = (
    "{%- macro body(content) %}{% if content is string %}{{ content }}{% else %}"
    "{% for part in content %}{{ part.text if part.type == 'text' else '" + IMAGE + "' }}"
    "{% endfor %}{% endif %}{% endmacro %}"
) + CHATML.replace("message.content", "body(message.content)")
RED, BLUE = b"red square", b"blue circle"


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("seeing"), SEEING)


@pytest.fixture
def model(tokenizers):
    with FakeModel(lambda call: "1", tokenizers["stable"], experts=(1, 1)) as fake:
        yield fake


@pytest.fixture
def vision_run(new_run, seeing):
    def vision_run(model=(), **settings):
        return new_run(model={"tokenizer": str(seeing), **dict(model)}, **settings)

    return vision_run


def part(data):
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def showing(*content):
    parts = [part(each) if isinstance(each, bytes) else each for each in content]
    return task("Parrot", prompt=[{"role": "user", "content": parts}])


def test_images_are_not_sent_to_vllms_completions(vision_run, seeing):
    with FakeModel(obedient, seeing, server="vllm-completions") as fake:
        played = play(vision_run({"endpoints": [fake.url]}), showing(RED))
    assert_failed(played, pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, "--enable-scale-out")


def test_a_sample_has_the_ids_that_the_model_read_and_the_place_of_each_image(
    cluster, vision_run, model, seeing
):
    harness = {"id": f"{HARNESSES}:Talkative", "continuations": 2}
    run = vision_run({"routed_experts": True}, harness=harness)
    assert_scored(play(run, showing(RED, BLUE, f"Is {IMAGE} text?", RED)), 1)
    mark = Tokenizer.from_file(str(seeing / "tokenizer.json")).token_to_id(IMAGE)
    assert [call.images for call in model.calls] == [[RED, BLUE, RED]] * 3
    samples = samples_of(run)
    assert sorted(sample.token_ids.tolist() for sample in samples) == sorted(
        call.prompt_ids + call.sampled_ids for call in model.calls[1:]
    )
    for sample in samples:
        assert [cluster.client.read_blob(i.blob) for i in sample.images] == [RED, BLUE, RED]
        assert [i.end - i.start for i in sample.images] == list(map(image_length, [RED, BLUE, RED]))
        covered = [at for image in sample.images for at in range(image.start, image.end)]
        assert covered == (sample.token_ids == mark).nonzero()[0].tolist()
        assert sample.is_content[covered].all() and not sample.is_content[covered[0] - 1]
        rows = [routed_experts(*at, 1, 1) for at in enumerate(sample.token_ids.tolist()[:-1])]
        assert sample.routed_experts.tolist() == rows


def test_an_image_that_an_agent_opens_reaches_a_model_that_can_see_it(vision_run, model):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(RED).decode()}
    model.script, run = obedient, vision_run(harness="external")
    with joining(run) as guest:
        work = "$ view\n$ view\nhello"
        guest.talk("anthropic").work(work, run=lambda _: [{"type": "image", "source": source}])
    assert_scored(guest.played, 1)
    (sample,) = samples_of(run)
    assert sample.token_ids.tolist() == model.calls[-1].prompt_ids + model.calls[-1].sampled_ids
    assert len(sample.images) == 2


@pytest.mark.parametrize("engine", ["vllm", "chat"])
def test_an_image_is_stored_once_however_often_it_is_seen(cluster, new_run, vision_run, engine):
    data = random.Random(engine).randbytes(1_200_000)
    run = vision_run() if engine == "vllm" else new_run(engine=engine)
    played = play(run, showing(data, "How many?"), size=4)
    assert [node.message.images[0].data for node in played.nodes if not node.parent] == [data] * 4
    with closing(sqlite3.connect(cluster.store / "rollmesh.db")) as db:
        holders = "SELECT count(*) FROM {} WHERE instr({}, ?)"
        assert db.execute(holders.format("blobs", "data"), [data[:64]]).fetchone() == (1,)
        assert db.execute(holders.format("events", "event"), [data[:64]]).fetchone() == (0,)


def test_a_task_that_is_copied_from_an_event_still_has_its_image(cluster, vision_run, model):
    run = vision_run()
    run.submit([showing(BLUE, "How many?")], ids=["first"])
    with grpc.insecure_channel(cluster.address("coordinator")) as channel:
        request = pb.WatchRequest(run_id=run.id, kinds=["group_submitted"], until_idle=True)
        (event,) = (e for r in CoordinatorServiceStub(channel).Watch(request) for e in r.events)
    copied = event.group_submitted.task
    assert not copied.prompt[0].images[0].data
    run.submit([copied, copied], ids=["first", "second"])
    assert len(samples_of(run)) == 2
    assert [call.images for call in model.calls] == [[BLUE]] * 2


def test_the_context_limit_counts_an_image_as_the_model_does(vision_run, model):
    model.script = lambda call: "1" + " " * 200
    play(vision_run(), showing(RED))
    length = len(model.calls[0].prompt_ids)
    run = vision_run(limits={"context": length + 2})
    assert_scored(play(run, showing(RED)), 1, "context_limit")
    (sample,) = samples_of(run)
    assert sample.token_ids.tolist() == (model.calls[1].prompt_ids + model.calls[1].sampled_ids[:2])
    assert sample.logprobs[sample.mask].tolist() == model.calls[1].logprobs[:2]
    assert sample.sampled_spans[-1].end == length + 2
    played = play(vision_run(limits={"context": length}), showing(RED))
    assert_failed(played, pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, f"has {length} tokens")


def test_a_policy_that_writes_the_image_token_is_stopped_and_scored(vision_run, model):
    model.script = lambda call: Answer(f"<think>{IMAGE}</think>1")
    played = play(vision_run(harness=f"{HARNESSES}:Talkative"), showing(RED))
    assert_scored(played, 1, "image_token")
    assert (len(model.calls), len(played.trace.unanswered)) == (1, 1)


def test_an_aborted_reply_with_the_image_token_is_scored_as_it_is(vision_run, model, seeing):
    ids = Tokenizer.from_file(str(seeing / "tokenizer.json")).encode(f"<think>{IMAGE}</think>1").ids
    model.script = lambda call: Answer(ids=ids, finish_reason="abort")
    assert_scored(play(vision_run(), showing(RED)), 1, "reply_limit")


def test_a_template_without_images_is_refused_before_any_model_call(new_run):
    with pytest.raises(InputError, match=r"has images.*no place for an image"):
        new_run().submit([showing(RED)])


def planned(*nodes):
    """A prompt of nodes given as their ids, in which 9 is an image."""
    messages = [pb.Message(role="user", images=[pb.Image()] * ids.count(9)) for ids in nodes]
    pieces = [Tokens(ids, [False] * len(ids)) for ids in nodes]
    graph = Graph()
    return graph.plan(graph.resolve(0, messages, ()), Rendering(0, pieces, Tokens([7])))


def read(ids, *places):
    return Expansion(ids, [pb.Placeholder(start=start, end=end) for start, end in places])


def test_an_expansion_may_wrap_an_image_and_swallow_the_newline_before_it():
    prompt = planned([1, 2], [1, 5, 9, 9, 2])
    expand(prompt, [7], read([1, 2, 1, 6, 9, 9, 5, 5, 9, 5, 2, 7], (3, 7), (7, 10)))
    assert prompt.path[1].node.token_ids == [1, 6, 9, 9, 5, 5, 9, 5, 2]
    assert prompt.path[1].node.is_content == [False, *[True] * 7, False]
    assert (prompt.length, list(prompt.path[1].sent_ids)) == (12, [1, 5, 9, 9, 2])


@pytest.mark.parametrize(
    ("expansion", "complaint"),
    [
        (None, "did not say"),
        (read([1, 9, 9, 2, 3, 7]), "did not say"),
        (read([0, 1, 9, 9, 2, 3, 7], (2, 4)), "another prompt"),
        (read([4, 9, 9, 2, 3, 7], (1, 3)), "another prompt"),
        (read([1, 9, 9, 2, 4, 7], (1, 3)), "another prompt"),
        (read([1, 9, 9, 2, 3], (1, 3)), "another prompt"),
        (read([1, 9, 9, 2, 3, 7], (1, 9)), "pass the prompt"),
        (read([1, 9, 2, 3, 3, 7], (3, 5)), "another message"),
        (read([1, 9, 9, 9, 2, 3, 7], (1, 4)), "another way than before"),
    ],
)
def test_any_other_change_to_the_prompt_is_refused(expansion, complaint):
    prompt = planned([1, 9, 2], [3])
    expand(prompt, [7], read([1, 9, 9, 2, 3, 7], (1, 3)))
    with pytest.raises(BadReply, match=complaint):
        expand(prompt, [7], expansion)
