"""Batching, on tiny models with random weights."""

import asyncio

import pytest

from tests.policy.support import batch_lengths, logprob_error, merged, request, tiny

# isort: split
# The import above skips this file where torch is missing.
from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.core.errors import RollmeshError
from rollmesh.policy.batcher import Batcher
from rollmesh.policy.model import Model
from rollmesh.policy.reply import Reply
from rollmesh.rpc.sizes import MAX_MESSAGE_BYTES
from tests.policy.serving import answer

MIXED = [
    request(range(3, 23), seed=1, max_tokens=3),
    request([7], seed=2, temperature=0.7, max_tokens=14),
    request([9, 8, 7, 6, 5], seed=3, top_p=0.8, max_tokens=1),
    request([9, 8, 7, 6, 5], seed=4, top_k=5, max_tokens=9),
    request([9, 8, 7, 6, 5], seed=5, temperature=0, max_tokens=12),
]
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10_000.0,
    "factor": 2.0,
    "short_factor": [1.0] * 8,
    "long_factor": [4.0] * 8,
    "original_max_position_embeddings": 24,
}


def watch_shapes(module):
    """The rows and padded length of every forward pass from now on."""
    shapes = []
    module.register_forward_pre_hook(
        lambda _, args, kwargs: shapes.append(tuple(kwargs["attention_mask"].shape)),
        with_kwargs=True,
    )
    return shapes


@pytest.mark.parametrize(
    ("architecture", "settings", "batches"),
    [
        ("llama", {}, 1),
        ("gpt2", {}, 1),  # absolute positions
        ("mistral", {"sliding_window": 4}, 1),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, 1),
        ("bloom", {}, 5),  # these two take no position ids, so they are never padded
        ("mamba", {}, 5),
    ],
)
async def test_logprobs_equal_an_unbatched_pass(architecture, settings, batches, caplog):
    module = tiny(architecture, **settings)
    responses = await answer(module, MIXED)
    assert len(batch_lengths(caplog)) == batches
    for asked, response in zip(MIXED, responses, strict=True):
        assert len(response.token_ids) == asked.sampling.max_tokens
        assert logprob_error(module, asked, response) < 1e-4


async def test_a_prompt_is_read_once_and_finished_rows_leave():
    module = tiny()
    shapes = watch_shapes(module)
    await answer(module, MIXED)
    assert [rows for rows, _ in shapes] == [3, 4, 4] + [3] * 6 + [2] * 3 + [1] * 2


@pytest.mark.parametrize(("max_rows", "max_tokens"), [(1, 10_000), (2, 10_000), (8, 40), (8, 1)])
async def test_bounds_hold_and_change_no_reply(max_rows, max_tokens):
    module = tiny()
    unbounded = await answer(module, MIXED)
    shapes = watch_shapes(module)
    for bounded, free in zip(
        await answer(module, MIXED, max_rows, max_tokens), unbounded, strict=True
    ):
        assert (bounded.token_ids, bounded.kept) == (free.token_ids, free.kept)
        assert list(bounded.logprobs) == pytest.approx(list(free.logprobs), abs=1e-4)
    assert all(rows <= max_rows for rows, _ in shapes)
    assert all(rows * width <= max_tokens or rows == 1 for rows, width in shapes)


async def test_each_row_gets_the_whole_context_whatever_its_padding():
    module = tiny("gpt_neo", attention_types=[[["global"], 2]])  # breaks when padded past it
    requests = [request([5] * 47), request([6, 7], max_tokens=1000)]
    for asked, response in zip(requests, await answer(module, requests), strict=True):
        assert len(asked.prompt_ids) + len(response.token_ids) == 48
        assert response.finish_reason == pb.FINISH_REASON_LENGTH
        assert logprob_error(module, asked, response) < 1e-4


async def test_the_context_ends_where_positions_would_change_their_encoding():
    module, asked = tiny(rope_parameters=LONGROPE), request(range(20))
    [response] = await answer(module, [asked])
    assert len(response.token_ids) == 4
    assert logprob_error(module, asked, response) < 1e-4


async def test_a_cancelled_row_leaves_and_its_batch_goes_on():
    module, loop = tiny(), asyncio.get_running_loop()
    shapes = watch_shapes(module)
    batcher = Batcher(Model("tiny", module), max_rows=2)
    asked = request([4, 5], max_tokens=6)
    cancelled, survivor = Reply(request([3]), 48), Reply(asked, 48)
    call = asyncio.create_task(batcher.complete(cancelled))

    async def cancel():
        call.cancel()
        await asyncio.wait([call])

    def cancel_during_second_pass(*_):
        if len(shapes) == 2:
            asyncio.run_coroutine_threadsafe(cancel(), loop).result()

    module.register_forward_pre_hook(cancel_during_second_pass)
    async with running(batcher.run()):
        await asyncio.create_task(batcher.complete(survivor))  # queued behind the other
    assert [rows for rows, _ in shapes] == [2, 2, 1, 1, 1, 1]
    assert logprob_error(tiny(), asked, merged(survivor.responses("tiny"))) < 1e-4


async def test_an_exception_fails_only_the_calls_still_in_its_batch():
    module = tiny()
    shapes = watch_shapes(module)

    def fail_second_pass(*_):
        if len(shapes) == 2:
            raise MemoryError("out of memory")

    module.register_forward_pre_hook(fail_second_pass)
    requests = [request([3], max_tokens=count) for count in (1, 5, 5)]
    finished, failed, later = await answer(module, requests, max_rows=2)
    assert isinstance(failed, RollmeshError)
    assert "out of memory" in str(failed)
    assert (len(finished.token_ids), len(later.token_ids)) == (1, 5)


async def test_one_kept_set_may_be_larger_than_a_message():
    module = tiny(vocab_size=400_000, hidden_size=4, tie_word_embeddings=True)
    reply = Reply(request([3], top_k=400_000, max_tokens=2), context_length=0)
    batcher = Batcher(Model("tiny", module), max_rows=1)
    async with running(batcher.run()):
        await batcher.complete(reply)
    responses = list(reply.responses("tiny"))
    assert max(response.ByteSize() for response in responses) <= MAX_MESSAGE_BYTES
    assert merged(responses).kept == pb.KeptSets(
        sizes=[400_000] * 2, token_ids=[*range(400_000)] * 2
    )
