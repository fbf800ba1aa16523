"""Where one token server differs from the others."""

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.llamacpp import place
from rollmesh.testing import Answer
from rollmesh_client import RollmeshError
from tests.support.runs import assert_failed, assert_scored, play, samples_of, task


def test_sglang_is_sent_every_value_under_its_own_name(serve):
    fake = serve("sglang")
    (call,) = play(fake.new_run(sampling={"max_tokens": 9})).of("call")
    (sent,) = fake.calls
    assert sent.body["sampling_params"] == {
        "max_new_tokens": 9,
        "temperature": 1,
        "top_p": 1,
        "top_k": -1,
        "min_p": 0,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "repetition_penalty": 1,
        "sampling_seed": call.seed,
        "stop_token_ids": [2],
    }
    assert sent.headers["X-SMG-Routing-Key"] == sent.headers["X-Session-ID"]


@pytest.mark.parametrize(
    ("top_k", "kind", "kept"),
    [(5, pb.LOGPROB_KIND_TRUNCATED, [[70], [2]]), (0, pb.LOGPROB_KIND_TEMPERED, [])],
)
def test_sglang_has_truncated_logprobs_only_with_kept_sets(serve, top_k, kind, kept):
    fake = serve("sglang", lambda call: Answer(ids=[70, 2]))
    sampling = {"temperature": 0.5, "top_p": 0.9, "top_k": top_k}
    play(run := fake.new_run({"logprob_kind": "truncated"}, sampling=sampling))
    (sample,) = samples_of(run)
    assert sample.sampled_spans[0].logprob_kind == kind
    assert [ids.tolist() for ids in sample.kept] == kept
    assert sample.logprobs[sample.mask].tolist() == ([0, 0] if kept else fake.calls[0].logprobs)


def test_sglang_never_samples_from_the_base_model_in_an_adapters_place(serve):
    fake = serve("sglang")
    with pytest.raises(
        RollmeshError, match="does not serve 'mine', and would answer with its base"
    ):
        fake.new_run({"name": "mine"})
    run = fake.new_run({"name": "mine", "skip_check": True}, retries={"call": 0, "episode": 0})
    fake.listing_status = 502
    assert_failed(play(run), pb.FAILURE_KIND_MODEL, pb.PHASE_AGENT, "502")
    fake.listing_status = 200
    assert_failed(play(run), pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, "does not serve")
    fake.adapters.append("mine")
    assert_scored(play(run), 1)
    assert [call.body["lora_path"] for call in fake.calls] == ["mine"]


def test_a_vllm_adapter_has_the_context_of_its_base_model(serve):
    fake = serve("vllm", context=100)
    fake.adapters.append("mine")
    (call,) = play(fake.new_run({"name": "mine"})).of("call")
    assert call.sampling.max_tokens == 100 - call.usage.prompt_tokens


@pytest.mark.parametrize(
    ("server", "settings", "message"),
    [
        ("sglang", {}, "Set model.experts_per_token"),
        ("sglang", {"experts_per_token": 4}, "Check model.experts_per_token"),
        ("llamacpp", {}, "gives no routed experts"),
    ],
)
def test_routed_experts_that_cannot_be_had_are_refused(serve, server, settings, message):
    with pytest.raises(RollmeshError, match=message):
        serve(server, experts=(3, 2)).new_run({"routed_experts": True} | settings)


@pytest.mark.parametrize("server", ["sglang", "llamacpp"])
def test_images_are_refused_by_an_engine_that_has_none(serve, server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(RollmeshError, match="This engine cannot turn images into tokens"):
        serve(server).new_run().submit([task(prompt=[{"role": "user", "content": [image]}])])


def test_llamacpp_has_a_logprob_for_each_byte_of_a_character(serve):
    fake = serve("llamacpp")
    assert_scored(play(run := fake.new_run(), task(prompt="né 你好 🙂")), 1)
    (sample,), (call,) = samples_of(run), fake.calls
    assert sample.logprobs[sample.mask].tolist() == call.logprobs


def test_llamacpp_goes_on_after_text_that_only_spells_a_stop_token(serve, tokenizers):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizers["stable"] / "tokenizer.json"))
    spelled = [id for letter in "<|im_end|>" for id in tokenizer.encode(letter).ids]
    pieces = iter([spelled, [70, 2]])
    play(run := serve("llamacpp", lambda call: Answer(ids=next(pieces))).new_run())
    (sample,) = samples_of(run)
    assert sample.token_ids[sample.mask].tolist() == [*spelled, 70, 2]


def test_llamacpp_starts_from_no_cache_once_the_weights_have_changed(serve):
    fake = serve("llamacpp")
    play(run := fake.new_run())
    run.update(policy_version=1)
    play(run)
    assert [call.body["cache_prompt"] for call in fake.calls] == [True, False]


@pytest.mark.parametrize(
    ("ids", "listed", "certain"),
    [([5, 6, 7], [5, 7], [0, 2]), ([5, 6, 6, 7], [5, 6, 7], [0, 3]), ([6, 6], [6, 6], [0, 1])],
)
def test_llamacpp_uses_only_the_entries_whose_place_is_certain(ids, listed, certain):
    entries = [{"id": id, "logprob": -id, "top_logprobs": [{}]} for id in listed]
    assert place(ids, entries) == {at: -ids[at] for at in certain}
