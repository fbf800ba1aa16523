"""Routed experts, on tiny mixtures with random weights."""

import numpy as np
import pytest

from tests.policy.support import request, tiny, torch

# isort: split
# The import above skips this file where torch is missing.
from rollmesh.core.errors import InputError
from rollmesh.policy.model import Model
from tests.policy.serving import answer, received

MIXTRAL = {"num_local_experts": 6, "num_experts_per_tok": 2}


def asking(prompt_ids, experts_from, **sampling):
    asked = request(prompt_ids, **sampling)
    asked.experts_from = experts_from
    return asked


def rows_of(response):
    return np.concatenate(
        [np.frombuffer(t.data, t.dtype).reshape(t.shape) for t in response.routed_experts]
    )


@pytest.mark.parametrize("max_tokens", [10_000, 40])  # the second puts a row off in mid-reply
async def test_each_position_has_the_experts_of_a_plain_pass(max_tokens):
    module = tiny("mixtral", **MIXTRAL)
    long = list(range(3, 21))
    requests = [asking(long, 0, max_tokens=5), asking([9, 8, 7], 2, max_tokens=7)]
    requests += [asking(long, 11, max_tokens=1), request([4], max_tokens=2)]
    *responses, plain = await answer(module, requests, max_tokens=max_tokens)
    assert not plain.routed_experts
    for asked, response in zip(requests, responses, strict=False):
        ids = torch.tensor([[*asked.prompt_ids, *response.token_ids[:-1]]])
        logits = torch.stack(module(ids, output_router_logits=True).router_logits, dim=1)
        assert rows_of(response).tolist() == logits.topk(2).indices[asked.experts_from :].tolist()


async def test_a_routers_bias_counts():
    sizes = {"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    module = tiny("glm4_moe", **sizes, first_k_dense_replace=1)
    module.model.layers[1].mlp.gate.e_score_correction_bias[[1, 4]] = 10
    [response] = await answer(module, [asking([3, 4, 5], 0, max_tokens=2)])
    assert np.sort(rows_of(response)).tolist() == [[[1, 4]]] * 4


async def test_refusals():
    with pytest.raises(InputError, match="tiny has no experts"):
        await received(Model("tiny", tiny()), asking([3], 0))
    with pytest.raises(InputError, match="past the prompt"):
        await received(Model("tiny", tiny("mixtral", **MIXTRAL)), asking([3], 1))
