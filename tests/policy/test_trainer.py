"""`serve_policy`: generating with a model while a script trains it."""

import copy
import threading

import grpc
import pytest

from tests.policy.support import logprob_error, merged, request, tiny, torch

# isort: split
# The import above skips this file where torch is missing.
from rollmesh import v1 as pb
from rollmesh.rpc.connect import Address, make_stub, open_blocking_channel, open_channel
from rollmesh.v1.policy_pb2_grpc import PolicyServiceStub
from rollmesh_client import InputError
from rollmesh_client.policy import serve_policy

SHORT = request([3, 4, 5], max_tokens=6)


def begin(policy, asked=SHORT):
    address = Address(policy.address)
    stub = make_stub(PolicyServiceStub, open_blocking_channel(address), address)
    return stub.Generate(iter([asked]), timeout=100)


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        merged(call)
    return f"{caught.value.code().name}: {caught.value.details()}"


def frozen(model):
    return copy.deepcopy(model).eval()


@torch.no_grad()
def shake(weights):
    for weight in weights:
        weight.add_(torch.randn_like(weight), alpha=0.2)


def watch(model):
    """An event that each forward pass sets."""
    passed = threading.Event()
    model.register_forward_hook(lambda *_: passed.set())
    return passed


def test_an_update_cuts_replies_that_have_begun_and_holds_the_others():
    model = tiny(max_position_embeddings=100_000)
    old, passed, endless = frozen(model), watch(model), request([3, 4])
    with serve_policy(model, tokenizer="tiny", max_batch=1, version=7) as policy:
        passed.clear()
        begun = begin(policy, endless)
        assert passed.wait(60)
        queued = begin(policy)
        with policy.updating(version=8):
            shake(model.model.parameters())
            late = begin(policy)
            cut = merged(begun)
            shake(model.lm_head.parameters())
        assert (cut.finish_reason, cut.policy_version) == (pb.FINISH_REASON_ABORT, 7)
        assert logprob_error(old, endless, cut) < 1e-4 < 0.01 < logprob_error(model, endless, cut)
        for whole in map(merged, (queued, late)):
            assert (whole.finish_reason, whole.policy_version) == (pb.FINISH_REASON_LENGTH, 8)
            assert logprob_error(model, SHORT, whole) < 1e-4


def test_a_run_gets_whole_replies_whose_spans_have_their_true_versions(new_run, tokenizers):
    model = tiny(vocab_size=4096, max_position_embeddings=1000)
    with torch.no_grad():  # so that no stop token ends the reply
        model.lm_head = torch.nn.Linear(32, 4096)
        model.lm_head.bias[:] = -100
        model.lm_head.bias[97:110] = 0
    old, passed = frozen(model), watch(model)
    with serve_policy(model, tokenizer=str(tokenizers["stable"])) as policy:
        run = new_run(model=policy.settings, sampling={"max_tokens": 400})
        passed.clear()
        run.submit([{"prompt": "hello"}])
        assert passed.wait(60)
        with policy.updating(version=1):
            shake(model.model.parameters())
        [group] = run.groups(until_idle=True)
    [sample] = group.samples
    assert [span.policy_version for span in sample.sampled_spans] == [0, 1]
    assert sample.mask.sum() == 400
    for module, span in zip([old, model], sample.sampled_spans, strict=True):
        part = slice(span.start, span.end)
        said = pb.GenerateResponse(token_ids=sample.token_ids[part], logprobs=sample.logprobs[part])
        assert logprob_error(module, request(sample.token_ids[: span.start]), said) < 1e-3


def test_training_and_generation_leave_each_other_alone():
    model, ids = tiny(attention_dropout=0.5).train(), torch.tensor([[3, 4, 5]])
    with serve_policy(model, tokenizer="tiny", address="127.0.0.1:0") as policy:
        with torch.autocast("cpu"):
            response = merged(begin(policy))
            model(ids, labels=ids).loss.backward()
        assert logprob_error(frozen(model), SHORT, response) < 1e-4
    assert response.HasField("policy_version")
    assert all(layer.training for layer in model.modules())
    assert all(weight.grad is not None for weight in model.parameters())


def test_an_update_may_replace_the_weights_memory():
    model = tiny()
    with serve_policy(model, tokenizer="tiny") as policy:
        with policy.updating(version=1):
            model.lm_head.weight.data = torch.randn(64, 32)
        assert logprob_error(model, SHORT, merged(begin(policy))) < 1e-4


def test_nothing_is_sampled_after_a_failed_update_until_one_succeeds():
    with serve_policy(tiny(), tokenizer="tiny") as policy:
        with pytest.raises(MemoryError), policy.updating(version=1):
            waiting = begin(policy)
            raise MemoryError
        for call in (waiting, begin(policy)):
            assert refusal(call).startswith("UNAVAILABLE: An update of the weights failed")
        with policy.updating(version=2):
            pass
        assert merged(begin(policy)).policy_version == 2


def test_a_step_outside_an_update_is_noticed():
    model, ids = tiny(), torch.tensor([[3, 4, 5]])
    with serve_policy(model, tokenizer="tiny") as policy:
        model(ids, labels=ids).loss.backward()
        torch.optim.SGD(model.parameters()).step()
        assert "changed the weights outside" in refusal(begin(policy))


async def test_it_works_beside_the_scripts_own_event_loop():
    with serve_policy(tiny(), tokenizer="tiny") as policy:
        async with open_channel(Address(policy.address)) as channel:
            call = PolicyServiceStub(channel).Generate(iter([SHORT]))
            assert len(merged([response async for response in call]).token_ids) == 6


@pytest.mark.parametrize(
    ("wrap", "options", "message"),
    [
        (torch.nn.DataParallel, {}, "A DataParallel is not a transformers model"),
        (lambda model: model, {"tokenizer": None}, "Give `tokenizer`"),
        (lambda model: model, {"version": -1}, "whole number from 0 up, not -1"),
        (lambda model: model, {"max_batch": 0}, "max_batch must be at least 1"),
        (lambda model: model, {"address": "nowhere"}, "not a gRPC address"),
    ],
)
def test_refusals(wrap, options, message):
    options = {"tokenizer": "tiny"} | options
    with pytest.raises(InputError, match=message), serve_policy(wrap(tiny()), **options):
        pass


@pytest.mark.slow
def test_peft_adapters():
    peft = pytest.importorskip("peft", reason="needs peft")
    base = tiny()
    base.gradient_checkpointing_enable()
    model = peft.get_peft_model(base, peft.LoraConfig(lora_dropout=0.5)).train()
    with serve_policy(model, tokenizer="tiny") as policy:
        with policy.updating(version=1):
            shake(weight for weight in model.parameters() if weight.requires_grad)
        with model.disable_adapter():  # as for a reference model's logprobs
            response = merged(begin(policy))
    assert logprob_error(model.eval(), SHORT, response) < 1e-4
    assert logprob_error(tiny(), SHORT, response) > 0.01

    prefix = peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(InputError, match="LoRA"), serve_policy(peft.get_peft_model(tiny(), prefix)):
        pass
