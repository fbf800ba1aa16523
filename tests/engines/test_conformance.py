"""What every HTTP token engine must do, each against a fake of its server."""

import pytest

from rollmesh import v1 as pb
from rollmesh.testing import Answer
from rollmesh.testing.apis.tokens import routed_experts
from tests.support.runs import BASH, assert_failed, assert_scored, play, samples_of, task

SERVERS = ["vllm", "prime-rl", "vllm-completions", "sglang", "llamacpp"]
WITH_EXPERTS = WITH_ABORTS = SERVERS[:-1]
TWO_COMMANDS = task(prompt="$ echo one\n$ echo two\ndone")


def assert_exact(sample, calls):
    assert sample.token_ids.tolist() == calls[-1].prompt_ids + calls[-1].sampled_ids
    assert sample.token_ids[sample.mask].tolist() == [id for c in calls for id in c.sampled_ids]
    assert sample.logprobs[sample.mask].tolist() == [p for c in calls for p in c.logprobs]


@pytest.mark.parametrize("server", SERVERS)
def test_a_sample_is_what_the_server_read_and_sampled(serve, server):
    fake = serve(server)
    assert_scored(play(run := fake.new_run(**BASH), TWO_COMMANDS), 1)
    assert len(fake.calls) == 3
    assert_exact(*samples_of(run), fake.calls)
    assert len({call.headers["X-Session-ID"] for call in fake.calls}) == 1


@pytest.mark.parametrize("server", SERVERS)
def test_a_reply_stops_at_its_limit(serve, server):
    fake = serve(server, lambda call: "hello " * 200)
    assert_scored(play(run := fake.new_run(sampling={"max_tokens": 150})), 0, "reply_limit")
    assert samples_of(run)[0].mask.sum() == 150


@pytest.mark.parametrize("server", SERVERS)
def test_limits_are_clamped_to_the_context(serve, server):
    fake = serve(server, lambda call: "hello " * 200, context=100)
    run = fake.new_run(sampling={"max_tokens": 5000})
    assert_scored(play(run), 0, "context_limit")
    assert 95 <= len(samples_of(run)[0].token_ids) <= 100
    hopeless = play(run, task(prompt="hello " * 200))
    assert_failed(hopeless, pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, "does not fit")
    assert len(fake.calls) == 1


@pytest.mark.parametrize("server", WITH_ABORTS)
def test_an_aborted_reply_goes_on_with_what_is_left(serve, server):
    pieces = iter([Answer(ids=[70, 71], finish_reason="abort"), Answer(ids=[72] * 9)])
    fake = serve(server, lambda call: next(pieces))
    play(run := fake.new_run(sampling={"max_tokens": 5}))
    (sample,) = samples_of(run)
    assert sample.token_ids[sample.mask].tolist() == [70, 71, 72, 72, 72]
    assert_exact(sample, fake.calls)


@pytest.mark.parametrize("server", WITH_EXPERTS)
def test_routed_experts_are_the_same_in_every_encoding(serve, server):
    fake = serve(server, experts=(3, 2))
    run = fake.new_run({"routed_experts": True, "experts_per_token": 2}, **BASH)
    played = play(run, TWO_COMMANDS)
    (sample,) = samples_of(run)
    fed = sample.token_ids.tolist()[:-1]
    assert sample.routed_experts.tolist() == [routed_experts(*at, 3, 2) for at in enumerate(fed)]
    assert sum(rows.experts.shape[0] for rows in played.of("routed_experts")) == len(fed)


@pytest.mark.parametrize(
    ("server", "spoil"),
    [
        ("vllm", lambda reply: reply["logprobs"]["content"].pop()),
        ("vllm-completions", lambda reply: reply["logprobs"]["token_logprobs"].pop()),
        ("vllm-completions", lambda reply: reply["logprobs"]["tokens"].reverse()),
        ("vllm-completions", lambda reply: reply["prompt_token_ids"].reverse()),
        ("sglang", lambda reply: reply["meta_info"].pop("output_token_logprobs")),
        ("sglang", lambda reply: reply["meta_info"]["output_token_logprobs"].reverse()),
        ("sglang", lambda reply: reply["meta_info"].update(prompt_tokens=3)),
        ("llamacpp", lambda reply: reply["completion_probabilities"].reverse()),
        ("llamacpp", lambda reply: reply.update(truncated=True, tokens_cached=4)),
    ],
)
def test_a_reply_that_cannot_be_trained_on_has_no_reward(serve, server, spoil):
    fake = serve(server, lambda call: Answer(ids=[70, 71, 2], edit=spoil))
    run = fake.new_run(retries={"episode": 0})
    assert_failed(play(run), pb.FAILURE_KIND_MODEL, pb.PHASE_AGENT)
    assert samples_of(run) == []


@pytest.mark.parametrize(
    ("server", "declared", "kind"),
    [
        ("vllm", {}, pb.LOGPROB_KIND_UNKNOWN),
        ("vllm-completions", {"logprob_kind": "raw"}, pb.LOGPROB_KIND_RAW),
        ("sglang", {}, pb.LOGPROB_KIND_TEMPERED),
        ("sglang", {"logprob_kind": "raw"}, pb.LOGPROB_KIND_RAW),
        ("llamacpp", {}, pb.LOGPROB_KIND_RAW),
    ],
)
def test_logprobs_have_their_servers_kind(serve, server, declared, kind):
    run = serve(server).new_run(declared, sampling={"temperature": 0.5})
    assert play(run).of("call")[0].logprob_kind == kind
