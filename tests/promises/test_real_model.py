"""A real model's logprobs, recomputed from nothing but a sample's token ids."""

import numpy as np
import pytest

from rollmesh.rpc.serve import Listener
from rollmesh_client import AsyncClient
from tests.policy.support import batch_lengths, torch, transformers
from tests.support.hub import SMOL, download
from tests.support.runs import HARNESSES, TASKS

PROMPTS = ["Name a colour.", "Tell me, in one short sentence, why the sky is blue on a clear day."]


async def test_a_multi_turn_episode_in_a_padded_batch(cluster, caplog):
    from rollmesh.policy.server import serve

    download(SMOL, weights=True)
    caplog.set_level("DEBUG", "rollmesh.policy")
    listener = Listener(f"unix:{cluster.folder}/policy")
    async with (
        serve(listener, SMOL, dtype="float32") as policy,
        AsyncClient(cluster.address("coordinator")) as client,
    ):
        run = await client.create_run(
            taskset=TASKS,
            harness=f"{HARNESSES}:Talkative",
            model={"engine": "grpc", "endpoints": [policy]},
            sampling={"temperature": 0.7, "max_tokens": 20},
        )
        await run.update(paused=True)
        await run.submit([{"prompt": prompt} for prompt in PROMPTS], group_size=2)
        await run.update(paused=False)
        samples = [s async for group in run.groups(until_idle=True) for s in group.samples]

    assert any(len(set(lengths)) > 1 for lengths in batch_lengths(caplog)), "no batch was padded"
    assert [len(sample.sampled_spans) for sample in samples] == [2] * 4
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).eval()
    worst = 0
    for sample in samples:
        ids = torch.from_numpy(sample.token_ids)
        with torch.no_grad():
            logprobs = (model(ids[None]).logits[0, :-1] / 0.7).log_softmax(dim=-1)
        expected = logprobs.gather(1, ids[1:, None])[:, 0].numpy()
        worst = max(worst, np.abs(expected - sample.logprobs[1:])[sample.mask[1:]].max())
    print(f"largest difference: {worst:.1e}")
    assert worst == pytest.approx(0, abs=0.001)
