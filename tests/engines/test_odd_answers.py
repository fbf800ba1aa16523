"""Answers that no server should give, each put straight to an engine."""

import base64

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator import replies
from rollmesh.coordinator.engines import experts
from rollmesh.coordinator.engines.base import BadReply, Transient
from tests.fuzz.parties import served_by, token_request

SAMPLED = {"token_ids": [2], "finish_reason": "stop"}


async def accepted(engine, answers, **asked):
    request = token_request(**asked)
    replies.accept(reply := await served_by(engine, answers).generate("v1", request), request)
    return reply


def from_vllm(logprob=-1, **more):
    logprobs = {"content": [{"token_id": 2, "logprob": logprob}]}
    return {"generate": {"choices": [SAMPLED | {"logprobs": logprobs}], **more}}


@pytest.mark.parametrize("logprob", [-1e39, False])
async def test_a_logprob_must_be_a_number_that_32_bits_hold(logprob):
    assert (await accepted("vllm", from_vllm(-3.4028234663852886e38))).ids == [2]
    with pytest.raises(BadReply, match="missing, infinite or above 0"):
        await accepted("vllm", from_vllm(logprob))


async def test_an_images_tokens_must_be_ids():
    places = {"image": [{"offset": 1, "length": 1}]}
    answers = from_vllm(prompt_token_ids=[5, -1, 7], mm_placeholders=places)
    with pytest.raises(BadReply, match="not a whole number"):
        await accepted("vllm", answers, image=True)


def test_routed_experts_with_a_broken_header():
    with pytest.raises(BadReply, match="cannot be read"):
        experts.from_npy(base64.b64encode(b"\x93NUMPY\1\0\2\0{\n").decode())


def test_routed_experts_with_an_endless_shape():
    given = {"data": "AA==", "dtype": "uint8", "shape": [1] * 100_000, "start": 0}
    with pytest.raises(BadReply, match="do not have the shape"):
        experts.from_object(given, 0)


@pytest.mark.parametrize("engine", ["chat", "responses", "anthropic", "vllm"])
async def test_a_reply_that_nests_too_deeply(engine):
    routes = ("completions", "responses", "messages", "generate")
    with pytest.raises(Transient, match="nests deeper than 200"):
        await accepted(engine, {route: {"error": "<1000 deep>"} for route in routes})


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp"])
@pytest.mark.parametrize("length", [-1, 0.5, True, "9"])
async def test_a_length_that_is_no_count_is_unknown(engine, length):
    answers = {"models": {"data": [{"id": "m", "max_model_len": length}]}}
    answers["server_info"] = {"max_req_input_len": length}
    answers["props"] = {"default_generation_settings": {"n_ctx": length}}
    assert await served_by(engine, answers).models("v1") == {"m": 0}


async def test_sglang_may_give_null_for_its_largest_kept_set():
    meta = {"finish_reason": {"type": "stop"}, "output_token_logprobs": [[-1, 2, None]]}
    info = {"disaggregation_mode": "null", "sampling_mask_max_tokens": None}
    answers = {"server_info": info, "generate": {"output_ids": [2], "meta_info": meta}}
    assert (await accepted("sglang", answers)).finish_reason == pb.FINISH_REASON_STOP
