"""Routed experts: each sample has the rows of its own tokens, and no row is sent twice."""

import itertools
import json
import random

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from rollmesh import v1 as pb
from rollmesh.rpc.sizes import MAX_MESSAGE_BYTES
from rollmesh.testing import Answer, FakeModel
from rollmesh.testing.apis.tokens import routed_experts
from rollmesh.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from tests.promises.test_tokens import random_plan, written
from tests.support.runs import (
    BASH,
    HARNESSES,
    assert_failed,
    assert_scored,
    obedient,
    play,
    samples_of,
    task,
)

SHAPE = (3, 2)
ROUTED = {"routed_experts": True}


@pytest.fixture
def model(tokenizers, request):
    with FakeModel(
        obedient, tokenizers["stable"], experts=getattr(request, "param", SHAPE)
    ) as fake:
        yield fake


def assert_routed(sample, shape=SHAPE):
    ids = sample.token_ids.tolist()[:-1]
    assert sample.routed_experts.tolist() == [routed_experts(*at, *shape) for at in enumerate(ids)]


@pytest.mark.parametrize("template", ["stable", "forgetful"])
def test_every_branch_of_a_random_conversation_has_its_own_rows(new_run, model, template):
    run, rng = new_run(template, harness=f"{HARNESSES}:Planned", model=ROUTED), random.Random(1)
    for _ in range(12):
        plan, first = random_plan(rng), len(model.calls)
        model.script = lambda _, plan=plan, first=first: written(
            plan[len(model.calls) - first - 1]
        ).removesuffix("<|im_end|>")
        play(run, task(prompt=json.dumps(plan)))
    samples = samples_of(run)
    assert len(samples) > run.state().counts.scored == 12
    for sample in samples:
        assert_routed(sample)


def test_an_aborted_reply_asks_only_for_the_rows_that_it_lacks(new_run, model):
    pieces = iter([Answer(ids=[70], finish_reason="abort")] * 2 + [Answer(ids=[71, 2])])
    model.script, run = lambda call: next(pieces), new_run(model=ROUTED)
    play(run)
    (sample,) = samples_of(run)
    assert sample.token_ids[sample.mask].tolist() == [70, 70, 71, 2]
    assert_routed(sample)


def test_an_abandoned_attempt_leaves_no_rows_in_the_sample(new_run, model):
    model.script = lambda call: Answer(status=500) if len(model.calls) == 2 else obedient(call)
    run = new_run(model=ROUTED, retries={"call": 0}, **BASH)
    assert play(run, task(prompt="$ true\ndone")).of("attempt_abandoned")
    assert_routed(*samples_of(run))


@pytest.mark.parametrize("model", [(60, 8)], indirect=True)
def test_bytes_grow_with_the_tokens_and_not_with_the_turns(cluster, new_run, model):
    run = new_run(model=ROUTED, **BASH)
    played = play(run, task(prompt="$ seq 400\n" + "$ true\n" * 12 + "done"))
    assert_scored(played, 1)
    (sample,) = samples_of(run)
    assert_routed(sample, (60, 8))
    assert sample.routed_experts.nbytes > MAX_MESSAGE_BYTES
    assert (
        sum(len(rows.experts.data) for rows in played.of("routed_experts"))
        == sample.routed_experts.nbytes
    )
    starts = [call.body["sampling_params"]["routed_experts_prompt_start"] for call in model.calls]
    ends = [len(call.prompt_ids) + len(call.sampled_ids) - 1 for call in model.calls]
    assert starts == [0, *ends[:-1]]
    assert all(a < b for a, b in itertools.pairwise(starts))


@pytest.mark.parametrize("model", [(60, 8)], indirect=True)
def test_health_is_answered_in_the_middle_of_a_groups_rows(cluster, new_run):
    """How quickly, with gigabytes, is for benchmarks/routing.py to say."""
    run = new_run(model=ROUTED)
    play(run, task(prompt="hello " * 2000 + "\n1"), size=8)
    with grpc.insecure_channel(cluster.address("coordinator")) as channel:
        request = pb.WatchRequest(run_id=run.id, view=pb.VIEW_SAMPLES, until_idle=True)
        stream = CoordinatorServiceStub(channel).Watch(request)
        next(response for response in stream if response.samples)
        health = HealthStub(channel).Check(HealthCheckRequest())
        sizes = [response.ByteSize() for response in stream]
    assert health.status == HealthCheckResponse.SERVING
    assert max(sizes) <= MAX_MESSAGE_BYTES < sum(sizes) / 6


def test_a_reply_without_its_rows_is_not_trained_on(new_run, model):
    model.script = lambda call: Answer("hello", edit=lambda choice: choice.pop("routed_experts"))
    played = play(new_run(model=ROUTED))
    assert_failed(played, pb.FAILURE_KIND_MODEL, pb.PHASE_AGENT, "no routed experts")


def test_rows_that_nobody_asked_for_are_not_stored(new_run):
    run = new_run()
    assert not play(run).of("routed_experts")
    assert samples_of(run)[0].routed_experts is None
