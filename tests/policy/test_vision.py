"""Images, against what a model's own processor and one plain pass make of them."""

import asyncio
import hashlib
import io
import struct
import zlib

import PIL.Image
import pytest

from tests.policy.support import (
    batch_lengths,
    logprob_error,
    merged,
    request,
    tiny,
    torch,
    transformers,
)

# isort: split
# The import above skips this file where torch is missing.
from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.core.errors import InputError, OutOfRange
from rollmesh.policy.batcher import Batcher
from rollmesh.policy.model import Model
from rollmesh.policy.vision import Vision
from tests.policy.serving import received
from tests.policy.vision_models import gemma3, idefics3, picture, qwen2_vl

RED, BLUE = picture("red"), picture("blue", (90, 30), "JPEG")
MARK = 49190  # SmolVLM's <image>


@pytest.fixture(scope="module")
def smol():
    module, processor = idefics3()
    return Model("tiny", module, Vision(processor))


def showing(prompt_ids, images, **sampling):
    asked = request(prompt_ids, **sampling)
    for data in images:
        asked.images.add(blob=pb.BlobRef(sha256=hashlib.sha256(data).hexdigest(), size=len(data)))
    asked.image_chunks.append(b"".join(images))
    return asked


def chat(processor, *parts):
    """The ids that the coordinator would send, and the processor's own inputs."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "image": PIL.Image.open(io.BytesIO(part))}
        for part in parts
    ]
    messages = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    return processor.tokenizer.encode(
        text, add_special_tokens=False
    ), processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )


def error_of(module, inputs, response):
    """From one pass over the processor's own inputs and the reply."""
    prompt, reply = inputs.pop("input_ids"), torch.tensor([response.token_ids])
    del inputs["attention_mask"]
    for name in [name for name in inputs if name.endswith("token_type_ids")]:
        inputs[name] = torch.cat([inputs[name], reply * 0], dim=1)
    with torch.no_grad():
        logits = module(torch.cat([prompt, reply], dim=1), **inputs, use_cache=False).logits
    expected = logits[:, prompt.shape[1] - 1 : -1].log_softmax(2).gather(2, reply[..., None])
    return (expected.flatten() - torch.tensor(response.logprobs)).abs().max()


@pytest.mark.parametrize("build", [idefics3, qwen2_vl, gemma3])
async def test_ids_and_logprobs_are_those_of_the_processor_and_a_plain_pass(build, caplog):
    module, processor = build()
    model = Model("tiny", module, Vision(processor))
    two, one, other = ["What is ", RED, " and ", BLUE, "?"], [RED, "?"], [picture("green"), "?"]
    prompts = [two, one, two, other, ["What is this"], ["What"]]
    chats = [chat(processor, *parts) for parts in prompts]
    requests = [
        showing(ids, [p for p in parts if isinstance(p, bytes)], seed=seed, max_tokens=4)
        for seed, (parts, (ids, _)) in enumerate(zip(prompts, chats, strict=True))
    ]
    replies, batcher = [await received(model, asked) for asked in requests], Batcher(model, 8)
    async with running(batcher.run()):
        await asyncio.gather(*map(batcher.complete, replies))

    assert list(map(len, batch_lengths(caplog))) == [2, 1, 1, 2]
    for asked, reply, (_, inputs) in zip(requests, replies, chats, strict=True):
        response = merged(reply.responses("tiny"))
        assert len(response.placeholders) == len(asked.images)
        if asked.images:
            assert response.prompt_ids == inputs["input_ids"][0].tolist()
            assert error_of(module, inputs, response) < 1e-4
        else:
            assert not response.prompt_ids
            assert logprob_error(module, asked, response) < 1e-4


async def test_text_keeps_an_unusual_split_and_placeholders_hold_only_the_images(smol):
    spelt = [88, 85, 92, 92, 95]  # "hello", a letter at a time
    reply = await received(smol, showing([*spelt, MARK, MARK, *spelt], [RED, BLUE], max_tokens=1))
    reply.advance(torch.zeros(3).numpy())
    response = merged(reply.responses("tiny"))
    first, second = response.placeholders
    assert response.prompt_ids[: first.start] == spelt == response.prompt_ids[second.end :]
    assert first.end == second.start
    tiles = [response.prompt_ids[p.start : p.end].count(MARK) / 4 for p in (first, second)]
    assert tiles == [5, 3]


async def test_the_context_counts_an_images_tokens(smol):
    room = smol.context_length - len((await received(smol, showing([MARK], [RED]))).token_ids)
    await received(smol, showing([MARK] + [7] * (room - 1), [RED]))
    with pytest.raises(OutOfRange):
        await received(smol, showing([MARK] + [7] * room, [RED]))


def claiming(side):
    """A small PNG whose header says that it is large."""
    header = b"IHDR" + struct.pack(">II", side, side) + RED[24:29]
    return RED[:12] + header + struct.pack(">I", zlib.crc32(header)) + RED[33:]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([showing([MARK], [b"text"])], "not a whole PNG"),
        ([showing([MARK], [RED[:60]])], "not a whole PNG"),
        ([showing([MARK], [picture("red", format="TIFF")])], "not a whole PNG"),
        ([showing([MARK], [claiming(6000)])], "more than 32,000,000 pixels"),
        ([showing([MARK], [claiming(60_000)])], "more than 32,000,000 pixels"),
        ([request([MARK]), *[pb.GenerateRequest(image_chunks=[bytes(1 << 20)])] * 65], "64 MiB"),
        ([showing([MARK, MARK], [RED])], "1 images, and its prompt has <image> 2 times"),
        ([showing([7], [RED])], "1 images, and its prompt has <image> 0 times"),
        ([showing([MARK], [RED]), pb.GenerateRequest(image_chunks=[b"!"])], "sizes and hashes"),
        ([request([MARK]), pb.GenerateRequest(images=[{"url": "https://a.invalid"}])], "fetches"),
    ],
)
async def test_refusals(smol, parts, message):
    with pytest.raises(InputError, match=message):
        await received(smol, *parts)


async def test_a_model_that_cannot_see_says_why(tmp_path):
    with pytest.raises(InputError, match="tiny takes no images"):
        await received(Model("tiny", tiny()), showing([5], [RED]))
    with pytest.raises(InputError, match=f"Cannot load the processor of {tmp_path}"):
        await received(Model("tiny", tiny(), Vision(str(tmp_path))), showing([5], [RED]))


async def test_a_processor_that_adds_to_the_text_is_refused():
    module, gemma = gemma3()
    gemma.image_processor.image_seq_length = 4
    processor = transformers.PaliGemmaProcessor(gemma.image_processor, gemma.tokenizer)
    with pytest.raises(InputError, match="PaliGemmaProcessor does more than"):
        await received(Model("tiny", module, Vision(processor)), showing([5], [RED]))


def test_tokens_of_other_processor_settings_are_refused(smol):
    with pytest.raises(InputError, match="processor settings"):
        smol.image_inputs([RED], [7, *[MARK] * 20])
