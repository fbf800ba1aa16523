import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh_client import InputError, Sample, pack, pad

LAYERS, CHOICES, PAD = 3, 2, 7


def make_sample(size, seed=0):
    """Every number is random, so one that lands in the wrong place shows."""
    draw = np.random.default_rng([size, seed])
    mask = np.append(False, draw.random(size - 1) < 0.5)
    mask[-1] = True
    sampled = np.flatnonzero(mask).tolist()
    dtype = ("uint8", "uint16")[seed % 2]
    experts = draw.integers(np.iinfo(dtype).max, size=(size - 1, LAYERS, CHOICES), dtype=dtype)
    proto = pb.Sample(
        episode_id=f"g.{seed}",
        advantage=draw.normal(),
        trace_trainable_tokens=len(sampled),
        token_ids=draw.integers(100, 50_000, size).tolist(),
        mask=mask.tolist(),
        is_content=(draw.random(size) < 0.5).tolist(),
        logprobs=(-draw.random(size) * mask).tolist(),
        images=[pb.SampleImage(start=at, end=at + 1, url=f"{seed}") for at in range(0, size, 9)],
        routed_experts=[pb.Tensor(dtype=dtype, shape=experts.shape, data=experts.tobytes())],
    )
    for at in sampled:
        span = proto.sampled_spans.add(start=at, end=at + 1, policy_version=draw.integers(9))
        span.sampling.temperature = draw.random()
        if seed % 3:
            proto.kept.sizes.append(1)
            proto.kept.token_ids.append(proto.token_ids[at])
    return Sample.from_proto(proto)


batches = st.lists(st.integers(2, 30), min_size=1, max_size=12).map(
    lambda sizes: [make_sample(size, seed) for seed, size in enumerate(sizes)]
)
lengths = st.integers(30, 70)


@pytest.mark.parametrize("lay_out", [pad, pack])
@settings(max_examples=40)
@given(batches, lengths)
def test_every_sample_lies_whole_in_its_place_and_the_rest_is_padding(lay_out, samples, length):
    arrays = lay_out(samples, length, pad_id=PAD)
    padding = np.ones(arrays.token_ids.shape, bool)
    assert padding.shape[1] == length
    for sample, place in zip(samples, arrays.places, strict=True):
        at = np.s_[place.row, place.start : place.end]
        assert padding[at].all()
        padding[at] = False
        for name in ("token_ids", "logprobs", "temperatures", "policy_versions", "is_content"):
            assert np.array_equal(getattr(arrays, name)[at], getattr(sample, name))
        assert np.array_equal(arrays.mask[at], sample.mask)
        assert np.allclose(arrays.advantages[at][sample.mask], sample.advantage)
        assert np.array_equal(arrays.routed_experts[at][:-1], sample.routed_experts)
        assert (arrays.routed_experts[at][-1] == range(CHOICES)).all()

    assert (arrays.token_ids[padding] == PAD).all()
    assert (arrays.routed_experts[padding] == range(CHOICES)).all()
    assert not (arrays.mask | arrays.is_content)[padding].any()
    blanks = {
        "logprobs": 0,
        "advantages": 0,
        "weights": 0,
        "temperatures": 1,
        "policy_versions": -1,
    }
    for name, blank in blanks.items():
        assert (getattr(arrays, name)[~arrays.mask] == blank).all()


@pytest.mark.parametrize("lay_out", [pad, pack])
@settings(max_examples=40)
@given(batches, lengths)
def test_images_and_kept_sets_follow_their_tokens(lay_out, samples, length):
    arrays = lay_out(samples, length)
    order = [(each.place.row, each.place.start) for each in arrays.images]
    assert order == sorted(set(order))
    assert len(order) == sum(len(sample.images) for sample in samples)
    for each in arrays.images:
        place, image = each.place, each.image
        tokens = samples[int(image.url)].token_ids[image.start : image.end]
        assert np.array_equal(arrays.token_ids[place.row, place.start : place.end], tokens)

    given_sets = sum(len(sample.kept) for sample in samples)
    assert len(arrays.kept) == (arrays.mask.sum() if given_sets else 0)
    trained = zip(arrays.token_ids[arrays.mask], arrays.kept, strict=False)
    assert sum(token in kept for token, kept in trained) == given_sets


@settings(max_examples=40)
@given(batches)
def test_padding_keeps_the_order_and_is_as_short_as_can_be(samples):
    padded = pad(samples)
    assert padded.attention_mask[:, -1].any()
    for row, real, sample in zip(padded.token_ids, padded.attention_mask, samples, strict=True):
        assert np.array_equal(row[real], sample.token_ids)


@settings(max_examples=40)
@given(batches, lengths)
def test_packed_sequences_are_the_samples_and_each_rows_padding(samples, length):
    packed = pack(samples, length, pad_id=PAD)
    assert (packed.boundaries[0], packed.boundaries[-1]) == (0, packed.token_ids.size)
    sequences = []
    for start, end in itertools.pairwise(packed.boundaries):
        assert start // length == (end - 1) // length
        assert packed.position_ids.ravel()[start:end].tolist() == list(range(end - start))
        sequences.append(packed.token_ids.ravel()[start:end].tolist())
    real = [sequence for sequence in sequences if set(sequence) != {PAD}]
    assert sorted(real) == sorted(sample.token_ids.tolist() for sample in samples)
    used = sorted((packed.token_ids != PAD).sum(axis=1))
    assert len(used) == 1 or used[0] + used[1] > length


def test_packing_many_samples_wastes_little():
    kinds = [make_sample(size) for size in range(2, 60)]
    samples = [kinds[n] for n in np.random.default_rng(0).integers(len(kinds), size=5000)]
    fewest = math.ceil(sum(len(sample.token_ids) for sample in samples) / 128)
    assert len(pack(samples, 128).token_ids) <= 1.02 * fewest


def test_a_forked_trace_weighs_as_much_as_a_short_one():
    branches = [make_sample(20, 1), make_sample(30, 2)]
    total = sum(branch.mask.sum() for branch in branches)
    samples = [make_sample(2), *(replace(b, trace_trainable_tokens=total) for b in branches)]
    weights = pad(samples).weights
    assert weights[0].sum() == pytest.approx(1) == weights[1:].sum()
    assert len(set(weights[1:].ravel())) == 2


def test_an_advantage_left_to_the_trainer_is_nan_only_under_the_mask():
    padded = pad([replace(make_sample(9), advantage=np.nan)], 12)
    assert np.array_equal(np.isnan(padded.advantages), padded.mask)


def test_what_the_samples_lack_is_none():
    plain = replace(make_sample(9), routed_experts=None, is_content=np.empty(0, bool))
    padded = pad([plain, replace(make_sample(5), routed_experts=None)])
    assert (padded.routed_experts, padded.is_content, padded.kept) == (None, None, [])


@pytest.mark.parametrize("lay_out", [pad, pack])
def test_refusals(lay_out):
    sample = make_sample(10, 4)
    assert lay_out([sample], 10).token_ids.shape == (1, 10)
    for length in (9, 0, -1):
        with pytest.raises(InputError, match=rf"g\.4 has 10 tokens.* holds {length}\. Raise `len"):
            lay_out([make_sample(3), sample], length)
    with pytest.raises(InputError, match="no samples"):
        lay_out([], 10)
    for experts in (None, sample.routed_experts[:, :1]):
        with pytest.raises(InputError, match="routed experts"):
            lay_out([sample, replace(sample, routed_experts=experts)], 10)
