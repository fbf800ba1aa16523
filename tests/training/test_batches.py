"""Advantages, the marks on a group, and the batch iterator."""

import itertools
import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.core.groups import summarize
from rollmesh_client import AsyncClient, InputError, NotReady
from tests.support.runs import TASKS, play, play_all, task


def scored(reward, seat="agent"):
    traces = [pb.TraceResult(seat=seat, reward=reward)]
    return pb.EpisodeResult(status=pb.STATUS_SCORED, reward=reward, traces=traces)


def advantages(results, kind):
    summary = summarize(pb.Task(), results, kind)
    return [trace.advantage for episode in summary.episodes for trace in episode.traces]


@given(st.lists(st.integers(-50, 50).map(lambda n: n / 4), min_size=1, max_size=9))
def test_z_scores_have_mean_0_and_deviation_1_unless_rewards_are_equal(rewards):
    results = [*map(scored, rewards), pb.EpisodeResult(status=pb.STATUS_FAILED)]
    scores = advantages(results, pb.ADVANTAGES_Z_SCORE)
    assert summarize(pb.Task(), results, pb.ADVANTAGES_MEAN).no_variance == (not any(scores))
    if len(set(rewards)) == 1:
        assert scores == [0] * len(rewards)
    else:
        assert statistics.mean(scores) == pytest.approx(0, abs=1e-9)
        assert statistics.stdev(scores) == pytest.approx(1, rel=1e-4)


def test_rounding_noise_is_not_blown_up_and_seats_are_compared_apart():
    assert max(advantages([scored(0.3), scored(0.1 + 0.2)], pb.ADVANTAGES_Z_SCORE)) < 1e-9
    two_seats = [scored(1, "a"), scored(0, "b"), scored(1, "a"), scored(0, "b")]
    assert summarize(pb.Task(), two_seats, pb.ADVANTAGES_MEAN).no_variance


@pytest.mark.parametrize(
    ("kind", "expected"), [("mean", [-2, 0, 2]), ("z_score", [-1, 0, 1]), ("none", [math.nan] * 3)]
)
def test_a_run_chooses_its_advantages_and_rescoring_keeps_to_them(new_run, model, kind, expected):
    replies = iter(["1", "3", "no number", "5"])
    model.script = lambda call: next(replies)
    run = new_run(advantages=kind, concurrency=1)
    play(run, task("Parrot"), size=4)
    (group,) = run.groups(until_idle=True)
    assert [s.advantage for s in group.samples] == pytest.approx(expected, abs=1e-5, nan_ok=True)
    assert (group.incomplete, group.no_variance, group.stale) == (True, False, False)
    *_, again = run.rescore()
    assert list(again.group_rescored.episodes) == list(group.episodes)


def test_batches_skip_what_is_not_kept_without_stalling_the_feed(new_run):
    feed = {"tasks": 10, "group_size": 2, "max_unacked_groups": 1}
    run = new_run(feed=feed)
    batches = list(run.batches(3, keep=lambda group: int(group.task_key) % 4 != 0))
    assert [[g.task_key for g in b.groups] for b in batches] == [list("123"), list("567"), ["9"]]
    assert [len(batch.rewards) for batch in batches] == [8, 8, 4]
    assert len(batches[0].samples) == 6
    resumed = run.batches(3, batches[0].seq)
    assert [group.task_key for group in next(resumed).groups] == list("456")


def test_a_feed_runs_ahead_of_the_batch_in_hand_only_as_far_as_it_may(new_run):
    run = new_run(feed={"max_unacked_groups": 3})
    next(run.batches(2))
    ends = itertools.islice(run.events(kinds=["group_ended"]), 5)
    assert len(list(ends)) == run.state().counts.groups == 5


def test_a_batch_is_fresh_as_a_whole_when_it_is_handed_over(new_run):
    def keep(group):
        if group.id == "b":  # "a" has been kept already
            run.update(policy_version=2)
        return True

    run = new_run(max_staleness=1, concurrency=1)
    run.submit([task()], ids=["a"])
    list(run.groups(until_idle=True))
    run.update(policy_version=1)
    run.submit([task(), task()], ids=["b", "c"])
    list(run.groups(until_idle=True))
    (batch,) = run.batches(3, keep=keep)
    assert [group.id for group in batch.groups] == ["b", "c"]
    assert [(group.id, group.stale, group.samples) for group in batch.dropped] == [("a", True, [])]


def test_groups_submitted_between_batches_are_read(new_run):
    run, count = new_run(), 0
    play_all(run, [task()])
    for count, _ in enumerate(run.batches(1), 1):
        if count < 3:
            run.submit([task()])
    assert count == 3


def test_batches_do_not_end_quietly_or_wait_for_ever_when_they_cannot_fill(new_run):
    with pytest.raises(InputError, match="no tokens"):
        next(new_run(engine="chat", feed={}).batches(1))
    with pytest.raises(NotReady, match="out of cheese"):
        list(new_run(taskset={"id": TASKS, "fail_at": 2}, feed={}).batches(1))


async def test_the_async_client_gives_the_same_batches(cluster, new_run):
    run = new_run(feed={"tasks": 5}, max_staleness=1)
    expected = [[group.id for group in batch.groups] for batch in run.batches(2)]
    async with AsyncClient(cluster.address("coordinator")) as client:
        batches = [batch async for batch in client.run(run.id).batches(2)]
        assert [[group.id for group in batch.groups] for batch in batches] == expected
        await client.run(run.id).update(policy_version=2)
        assert all([group.stale async for group in client.run(run.id).groups(until_idle=True)])


async def test_groups_that_are_skipped_do_not_hold_a_feed_back(new_run, cluster):
    def after_two(run):
        return list(itertools.islice(run.groups(), 2))[-1].seq

    runs = [new_run(taskset="arithmetic", feed={"max_unacked_groups": 2}) for _ in range(2)]
    assert next(runs[0].batches(1, after_two(runs[0]))).samples
    async with AsyncClient(cluster.address("coordinator")) as client:
        assert (await anext(client.run(runs[1].id).batches(1, after_two(runs[1])))).samples
