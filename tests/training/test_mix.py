"""A run that feeds itself from several tasksets."""

import itertools
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmesh.core.mix import furthest_behind
from rollmesh_client import Conflict, InputError
from tests.support.cluster import Cluster, eventually, rollmesh
from tests.support.runs import TASKS

SMALL = {"id": TASKS, "size": 5}
MIX = {"sums": {"taskset": "arithmetic", "weight": 3}, "small": {"taskset": SMALL}}


def fed(run, count=None):
    events = run.events(kinds=["group_submitted"], until_idle=True)
    tasks = (event.group_submitted.task for event in itertools.islice(events, count))
    return [(task.mix_name, task.key) for task in tasks]


def keys(tasks, name):
    return [key for mix_name, key in tasks if mix_name == name]


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(1, 9), min_size=1))
def test_each_round_of_the_weights_is_exactly_in_proportion(weights):
    taken = Counter()
    for rounds in (1, 2, 3):
        for _ in range(sum(weights.values())):
            taken[furthest_behind(weights, taken)] += 1
        assert taken == {name: rounds * weight for name, weight in weights.items()}


def test_a_taskset_that_ends_drops_out_and_one_without_weight_gives_nothing(new_run):
    mix = MIX | {"idle": {"taskset": SMALL, "weight": 0}}
    run = new_run(taskset=None, mix=mix, feed={"tasks": 40})
    tasks = fed(run)
    assert Counter(name for name, _ in tasks[:16]) == {"sums": 12, "small": 4}
    assert (len(tasks), keys(tasks, "small")) == (40, list("01234"))
    groups = list(run.groups(until_idle=True))
    assert Counter(group.mix_name for group in groups) == {"sums": 35, "small": 5}
    assert (run.state().counts.scored, run.state().feed.error) == (40, "")
    rescored = [e.group_rescored for e in run.rescore() if e.HasField("group_rescored")]
    assert Counter(g.mix_name for g in rescored if not g.incomplete) == {"sums": 35, "small": 5}


def test_a_repeating_feed_reshuffles_each_pass_and_keeps_its_place_across_kill_9(model):
    mix = {"a": {"taskset": SMALL, "weight": 2}, "b": {"taskset": SMALL}}
    feed = {"tasks": 30, "repeat": True, "shuffle": True}
    settings = {"mix": mix, "model": {"endpoints": [model.url]}, "seed": 3}
    with Cluster() as cluster:
        whole = fed(cluster.client.create_run(feed=feed, **settings))
        run = cluster.client.create_run(feed=feed | {"max_unacked_groups": 15}, **settings)
        # "a" has just finished its second pass, and "b" its first.
        eventually(lambda: run.state().counts.ended_groups == 15)
        run.ack(list(itertools.islice(run.groups(), 2))[-1].seq)
        eventually(lambda: run.state().counts.ended_groups == 17)
        cluster.kill("coordinator")
        cluster.start("coordinator")
        run.ack(run.state().last_seq)
        assert fed(run) == whole
    passes = [tuple(keys(whole, "a")[start : start + 5]) for start in range(0, 20, 5)]
    assert {tuple(sorted(each)) for each in passes} == {tuple("01234")}
    assert len({*passes, tuple(keys(whole, "b")[:5])}) == 5


def test_tasks_and_rows_are_submitted_under_their_tasksets_name(new_run):
    run = new_run(taskset=None, mix=MIX)
    run.submit(run.tasks(limit=1, mix_name="small"))
    run.submit([{"prompt": "Say 7\n7", "answer": 7}], mix_name="sums")
    groups = run.groups(until_idle=True)
    assert {group.mix_name: group.samples[0].reward for group in groups} == {"small": 1, "sums": 1}
    with pytest.raises(InputError, match="Give a mix_name: small, sums"):
        next(run.tasks())
    with pytest.raises(InputError, match="Did you mean 'sums'"):
        run.submit([{"prompt": "?", "answer": 1}], mix_name="sum")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"taskset": TASKS, "mix": MIX}, "both a taskset and a mix"),
        ({"mix": {"a": {"weight": 1}}}, "mix.a.taskset"),
        ({"mix": {"a": {"taskset": TASKS, "weight": -1}}}, "mix.a.weight"),
        ({"mix": {"a": {"taskset": TASKS, "weight": "nan"}}}, "mix.a.weight"),
        ({"mix": {"a": {"taskset": TASKS, "weight": 0}}, "feed": {}}, "Every weight"),
        ({"mix": {"a.b": TASKS}}, "A name in a mix"),
        ({"mix": {"a": TASKS, "b": {"taskset": {"id": TASKS, "sise": 1}}}}, "mix.b: .*sise"),
    ],
)
def test_a_bad_mix_is_refused(new_run, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        new_run(**{"taskset": None} | settings)


def test_an_empty_taskset_stops_the_feed_instead_of_spinning(new_run):
    mix = MIX | {"none": {"taskset": {"id": TASKS, "size": 0}}}
    run = new_run(taskset=None, mix=mix, feed={"repeat": True})
    fed(run)
    assert run.state().feed.error == "The taskset none gave no tasks."


def test_another_weight_is_another_run(cluster, model):
    settings = {"model": {"endpoints": [model.url]}}
    run = cluster.client.create_run(mix=MIX, **settings)
    with pytest.raises(Conflict, match=r"mix\.sums\.weight was 3\.0, and is now 2\.0"):
        other = MIX | {"sums": {"taskset": "arithmetic", "weight": 2}}
        cluster.client.create_run(run.id, mix=other, **settings)


def test_eval_takes_a_mix_from_a_file_with_paths_beside_it(model, tmp_path):
    (tmp_path / "rows.csv").write_text("prompt,answer\nyes,yes\nno,no\n")
    config = tmp_path / "mix.toml"
    config.write_text('[mix]\nrows = "rows.csv"\nsums = {taskset = "arithmetic", weight = 2}\n')
    flags = ["--base-url", model.url, "--set", "mix.sums.taskset.digits=3", "-n", 6, "--json"]
    done = rollmesh("eval", "--config", config, *flags, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert summary["scored"] == 6
    assert summary["mix"]["rows"] == {"scored": 2, "reward_mean": 1}
    assert rollmesh("eval", "--resume", "-o", tmp_path / "out").returncode == 0
