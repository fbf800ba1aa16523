"""PolicyService over gRPC, with a real model."""

import asyncio
import math

import grpc
import pytest

from rollmesh import v1 as pb
from rollmesh.policy.server import serve
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.serve import Listener
from rollmesh.v1.policy_pb2_grpc import PolicyServiceStub
from tests.policy.support import (
    batch_lengths,
    kept_sets,
    logprob_error,
    merged,
    request,
    torch,
    transformers,
    unbatched_logits,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 8192
VOCABULARY = 49152
END_OF_TURN = 2
QUESTIONS = [
    "Tell me a story.",
    "Write a long poem about the sea at night.",
    "My garden has clay soil, little sun and many snails. What should I plant there, and why?",
]


@pytest.fixture(scope="module")
def reference():
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def prompts(reference):
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)


@pytest.fixture(scope="module")
async def policy(reference):
    async with (
        serve(Listener("127.0.0.1:0"), MODEL, device="cpu") as address,
        open_channel(Address(address)) as channel,
    ):
        yield make_stub(PolicyServiceStub, channel, Address(address))


async def generate(policy, *parts):
    return merged([response async for response in policy.Generate(iter(parts))])


async def generate_padded(policy, requests, caplog):
    responses = await asyncio.gather(*(generate(policy, asked) for asked in requests))
    assert any(len(set(lengths)) > 1 for lengths in batch_lengths(caplog))
    return responses


async def test_describe(policy):
    described = await policy.DescribePolicy(pb.DescribePolicyRequest())
    assert described == pb.DescribePolicyResponse(model=MODEL, context_length=CONTEXT)


async def test_tempered_logprobs_in_a_padded_batch(policy, reference, prompts, caplog):
    requests = [request(p, i, temperature=0.7, max_tokens=8 + 4 * i) for i, p in enumerate(prompts)]
    responses = await generate_padded(policy, requests, caplog)
    for asked, response in zip(requests, responses, strict=True):
        assert len(response.token_ids) == asked.sampling.max_tokens
        assert response.finish_reason == pb.FINISH_REASON_LENGTH
        assert response.logprob_kind == pb.LOGPROB_KIND_TEMPERED
        assert response.server_label == MODEL
        assert not response.HasField("kept")
        assert logprob_error(reference, asked, response) < 0.001


async def test_top_p_logprobs_and_kept_sets_in_a_padded_batch(policy, reference, prompts, caplog):
    requests = [request(p, 7, temperature=0.7, top_p=0.9, max_tokens=10) for p in prompts]
    responses = await generate_padded(policy, requests, caplog)
    for asked, response in zip(requests, responses, strict=True):
        assert response.logprob_kind == pb.LOGPROB_KIND_TRUNCATED
        assert logprob_error(reference, asked, response) < 0.001
        steps = unbatched_logits(reference, asked, response).softmax(dim=1)
        for chances, kept in zip(steps, kept_sets(response), strict=True):
            mass, least = chances[kept].sum(), chances[kept].min()
            assert mass - least - 0.001 < 0.9 < mass + 0.001
            assert mass > chances.topk(len(kept)).values.sum() - 0.001


async def test_the_seed_alone_decides_the_reply(policy, reference, prompts, caplog):
    asked, reseeded = (request(prompts[0], seed, max_tokens=8) for seed in (1, 2))
    alone = await generate(policy, asked)
    others = [request(prompt, 1, top_k=3, max_tokens=4) for prompt in prompts[1:]]
    again, other, *_ = await generate_padded(policy, [asked, reseeded, *others], caplog)
    assert again.token_ids == alone.token_ids != other.token_ids
    assert alone.logprob_kind == pb.LOGPROB_KIND_RAW
    assert logprob_error(reference, asked, alone) < 0.001


async def test_only_stop_ids_stop_a_reply(policy, reference):
    chat = [{"role": "user", "content": "Say only the word yes."}]
    chat += [{"role": "assistant", "content": "Yes."}, chat[0]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    unstopped = await generate(policy, request(prompt, temperature=0, max_tokens=6))
    length = list(unstopped.token_ids).index(END_OF_TURN) + 1
    assert length < len(unstopped.token_ids)

    asked = request(prompt, stop_ids=[9, END_OF_TURN], temperature=0, max_tokens=length)
    stopped = await generate(policy, asked)
    assert stopped.token_ids == unstopped.token_ids[:length]
    assert stopped.finish_reason == pb.FINISH_REASON_STOP
    assert logprob_error(reference, asked, stopped) < 0.001


async def test_request_messages_are_merged(policy, prompts):
    whole = request(prompts[0], 5, temperature=2, max_tokens=3)
    parts = request(prompts[0][:9], temperature=2), request(prompts[0][9:], 5, max_tokens=3)
    assert await generate(policy, *parts) == await generate(policy, whole)


async def test_large_kept_sets_come_in_several_responses(policy, prompts):
    asked = request(prompts[0], top_k=VOCABULARY, max_tokens=10)
    responses = [response async for response in policy.Generate(iter([asked]))]
    assert max(r.ByteSize() for r in responses) <= 1 << 20 < merged(responses).ByteSize()
    assert merged(responses).kept == pb.KeptSets(
        sizes=[VOCABULARY] * 10, token_ids=[*range(VOCABULARY)] * 10
    )


@pytest.mark.parametrize(
    ("parts", "code", "message"),
    [
        ([request([5] * CONTEXT)], "OUT_OF_RANGE", "8192 tokens"),
        ([request([40_000] * 300_000)] * 10, "OUT_OF_RANGE", "8192 tokens"),
        ([request([5], stop_ids=[40_000] * 300_000)] * 10, "INVALID_ARGUMENT", "larger than 8 MiB"),
        ([], "INVALID_ARGUMENT", "prompt_ids is empty"),
        ([request([5, VOCABULARY])], "INVALID_ARGUMENT", "prompt_ids holds 49152"),
        ([request([5], stop_ids=[VOCABULARY])], "INVALID_ARGUMENT", "stop_ids holds 49152"),
        ([request([5], temperature=math.nan)], "INVALID_ARGUMENT", "sampling.temperature"),
        ([request([5], top_p=0)], "INVALID_ARGUMENT", "sampling.top_p"),
        ([request([5], max_tokens=0)], "INVALID_ARGUMENT", "sampling.max_tokens"),
    ],
)
async def test_refusals(policy, parts, code, message):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await generate(policy, *parts)
    assert caught.value.code().name == code
    assert message in caught.value.details()


async def test_cancelling_frees_the_model(policy, prompts, caplog):
    # With no stop id and no limit, this would hold the model until the tests time out.
    endless = policy.Generate(iter([request(prompts[0])]))
    while not batch_lengths(caplog):
        await asyncio.sleep(0.01)
    assert (await policy.DescribePolicy(pb.DescribePolicyRequest())).model == MODEL
    endless.cancel()
    assert len((await generate(policy, request([5], max_tokens=2))).token_ids) == 2
    assert batch_lengths(caplog) == [[len(prompts[0])], [1]]
