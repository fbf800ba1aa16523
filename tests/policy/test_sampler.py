"""The sampling arithmetic, against values worked out by hand."""

import math
from collections import Counter

import numpy as np
import pytest

from rollmesh import v1 as pb
from rollmesh.policy.sampler import Sampler

LOGITS = np.log(np.array([0.1, 0.4, 0.2, 0.3], dtype=np.float32)) + 5


def first_draws(logits=LOGITS, count=200, **settings):
    return [Sampler(pb.Sampling(**settings), seed, [0]).draw(logits) for seed in range(count)]


def probabilities(draws):
    return {draw.token_id: math.exp(draw.logprob) for draw in draws}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {0: 0.1, 1: 0.4, 2: 0.2, 3: 0.3}),
        ({"temperature": 0.5}, {0: 1 / 30, 1: 16 / 30, 2: 4 / 30, 3: 9 / 30}),
        ({"temperature": 5e-324}, {1: 1}),
        ({"temperature": 0, "top_k": 1}, {1: 0.4}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_temperature(settings, expected):
    draws = first_draws(**settings)
    assert probabilities(draws) == pytest.approx(expected, rel=1e-5)
    assert all(draw.kept is None for draw in draws)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"top_k": 2}, {1: 4 / 7, 3: 3 / 7}),
        ({"top_k": 99}, {0: 0.1, 1: 0.4, 2: 0.2, 3: 0.3}),
        ({"top_p": 0.69}, {1: 4 / 7, 3: 3 / 7}),
        ({"top_p": 0.71}, {1: 4 / 9, 2: 2 / 9, 3: 3 / 9}),
        ({"top_p": 1e-9}, {1: 1}),
        ({"min_p": 0.45}, {1: 4 / 9, 2: 2 / 9, 3: 3 / 9}),
        ({"min_p": 1}, {1: 1}),
        # Each of these would keep one token more if its steps ran in the other order.
        ({"temperature": 0.5, "top_p": 0.75}, {1: 16 / 25, 3: 9 / 25}),
        ({"temperature": 0.5, "min_p": 0.45}, {1: 16 / 25, 3: 9 / 25}),
        ({"min_p": 0.45, "top_p": 0.75}, {1: 4 / 7, 3: 3 / 7}),
        ({"top_k": 2, "top_p": 0.55}, {1: 1}),
    ],
)
def test_truncation_normalises_over_the_kept_set(settings, expected):
    draws = first_draws(**settings)
    assert probabilities(draws) == pytest.approx(expected, rel=1e-5)
    assert {tuple(draw.kept) for draw in draws} == {tuple(expected)}


@pytest.mark.parametrize("settings", [{"top_k": 1}, {"top_p": 0.1}])
def test_tokens_that_tie_are_kept_together(settings):
    draws = first_draws(np.float32([2, 1, 2]), **settings)
    assert probabilities(draws) == pytest.approx({0: 0.5, 2: 0.5})


def test_tokens_come_as_often_as_their_logprobs_say():
    counts = Counter(draw.token_id for draw in first_draws(count=6000, temperature=0.5, top_k=3))
    shares = {token_id: count / 6000 for token_id, count in counts.items()}
    assert shares == pytest.approx({1: 16 / 29, 2: 4 / 29, 3: 9 / 29}, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "penalised"),
    [
        ({"presence_penalty": 0.5}, [1, -1, 0.5, -1.5, 1]),
        ({"frequency_penalty": 0.5}, [1, -1, 0, -1.5, 1]),
        ({"repetition_penalty": 2}, [0.5, -2, 0.5, -2, 1]),
        ({"repetition_penalty": 2, "frequency_penalty": -1}, [0.5, -2, 2.5, -1, 1]),
    ],
)
def test_penalties_after_the_prompt_0_0_1_and_the_reply_2_2_3(settings, penalised):
    def fourth_draw(seed):
        sampler = Sampler(pb.Sampling(**settings), seed, [0, 0, 1])
        for forced in (2, 2, 3):
            sampler.draw(np.where(np.arange(5) == forced, 0, -np.inf).astype(np.float32))
        return sampler.draw(np.float32([1, -1, 1, -1, 1]))

    expected = dict(enumerate(np.exp(penalised) / np.exp(penalised).sum()))
    assert probabilities(map(fourth_draw, range(500))) == pytest.approx(expected)


def test_greedy_obeys_penalties_but_reports_the_raw_logprob():
    sampler = Sampler(pb.Sampling(temperature=0, presence_penalty=2), 0, [0])
    draws = [sampler.draw(LOGITS), sampler.draw(LOGITS)]
    assert probabilities(draws) == pytest.approx({1: 0.4, 3: 0.3}, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({}, pb.LOGPROB_KIND_RAW),
        ({"temperature": 0, "top_p": 0.5, "presence_penalty": 1}, pb.LOGPROB_KIND_RAW),
        ({"temperature": 0.7}, pb.LOGPROB_KIND_TEMPERED),
        ({"min_p": 0.1}, pb.LOGPROB_KIND_TRUNCATED),
        ({"top_k": 5, "repetition_penalty": 1.1}, pb.LOGPROB_KIND_UNKNOWN),
    ],
)
def test_logprob_kind(settings, kind):
    assert Sampler(pb.Sampling(**settings), 0, [0]).logprob_kind == kind


@pytest.mark.parametrize("logits", [[0, math.nan], [0, math.inf], [-math.inf, -math.inf]])
def test_broken_logits_are_never_sampled(logits):
    with pytest.raises(FloatingPointError):
        first_draws(np.float32(logits))
