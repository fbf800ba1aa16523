"""What the tests of a real model share."""

import pytest

from rollmesh import v1 as pb

torch = pytest.importorskip("torch", reason="needs rollmesh[local]")
transformers = pytest.importorskip("transformers", reason="needs rollmesh[local]")

TINY = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 48,
    "initializer_range": 0.3,  # large enough that a wrong position shows
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def tiny(architecture="llama", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **TINY | settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def request(prompt_ids, seed=0, stop_ids=(), **sampling):
    return pb.GenerateRequest(
        prompt_ids=prompt_ids, seed=seed, stop_ids=stop_ids, sampling=pb.Sampling(**sampling)
    )


def merged(responses):
    return pb.GenerateResponse.FromString(b"".join(r.SerializeToString() for r in responses))


def kept_sets(response):
    return torch.tensor(list(response.kept.token_ids)).split(list(response.kept.sizes))


def unbatched_logits(module, asked, response):
    """For each sampled token, from one pass with no padding and no cache."""
    ids = torch.tensor([[*asked.prompt_ids, *response.token_ids]])
    with torch.no_grad():
        logits = module(ids, use_cache=False).logits[0, len(asked.prompt_ids) - 1 : -1]
    return logits / (asked.sampling.temperature or 1)


def logprob_error(module, asked, response):
    logits = unbatched_logits(module, asked, response)
    if response.kept.sizes:
        for row, kept in zip(logits, kept_sets(response), strict=True):
            row[~torch.isin(torch.arange(len(row)), kept)] = -torch.inf
    assert len(response.logprobs) == len(response.token_ids)
    expected = logits.log_softmax(dim=1)[range(len(logits)), list(response.token_ids)]
    return (expected - torch.tensor(list(response.logprobs))).abs().max().item()


def batch_lengths(caplog):
    """The prompt lengths of each batch so far."""
    return [r.args[1] for r in caplog.records if r.msg.startswith("A batch of %d, with")]
