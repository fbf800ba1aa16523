"""The coordinator's RPCs, through the clients."""

import asyncio
import json
import time

import pytest

from rollmesh import v1 as pb
from rollmesh_client import AsyncClient, Conflict, InputError, NotFound, NotReady, OutOfRange
from tests.support.cluster import eventually
from tests.support.runs import BASH, TASKS, assert_scored, obedient, play, task


def test_creating_a_run_again_is_harmless_but_other_settings_are_named(cluster, new_run):
    run = new_run(run_id="again", seed=1, taskset={"id": TASKS, "size": "5"})
    assert new_run(run_id="again", seed=1, taskset={"id": TASKS, "size": 5}).state() == run.state()
    with pytest.raises(
        Conflict, match=r"seed was 1, and is now 2; taskset\.size was 5, and is now 6"
    ):
        new_run(run_id="again", seed=2, taskset={"id": TASKS, "size": 6})
    assert [each.id for each in cluster.client.runs()].count("again") == 1


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"taskset": "arithmatic"}, "Did you mean 'arithmetic'"),
        ({"taskset": {"id": "arithmetic", "digit": 2}}, "Did you mean 'taskset.digits'"),
        ({"taskset": {"id": "arithmetic", "digits": "many"}}, "taskset.digits: .* integer"),
        ({"runtime": {"warm": 2}}, "name the runtime too"),
        ({"sandbox": {"network": "https://pypi.org/simple"}}, "without the rest of the URL"),
        ({"sandbox": {"network": False}}, "'none', 'open' or a list of hosts"),
        ({"sandbox": {"memory": 5}}, "Did you mean 'sandbox.memory_mb'"),
        ({"harness": "bash", "runtime": "dokcer"}, "Unknown runtime 'dokcer'"),
        ({"engine": "vlm"}, "Did you mean 'vllm'"),
        ({"model": {"endpoints": ["127.0.0.1:9"]}}, "not a base URL"),
        ({"model": {"api_key_env": "sk-12345"}}, "must name a variable"),
        ({"model": {"chat_template": "{{ messages[0].content }}"}, **BASH}, "ignores tools"),
        ({"model": {"chat_template": "{% if %}"}}, "broken at line 1"),
        ({"engine": "chat", "model": {"tokenizer": "x"}}, "no effect"),
        ({"run_id": "a b"}, "A run's id"),
    ],
)
def test_a_bad_configuration_is_refused_with_the_fix(new_run, model, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        new_run(**settings)
    assert not model.calls


def test_a_model_server_that_is_not_there_is_found_out_at_once(new_run, model):
    with type(model)(obedient) as gone:
        pass
    with pytest.raises(NotReady, match=gone.url):
        new_run(model={"endpoints": [gone.url]})


def test_the_only_model_of_a_server_need_not_be_named(new_run):
    assert new_run(model={"name": ""}).state().config.model.name == "fake"


def test_an_endless_taskset_builds_only_what_is_asked_for(new_run, tmp_path):
    run = new_run(taskset={"id": TASKS, "tally": str(tmp_path / "tally")})
    assert [t.prompt[0].content for t in run.tasks("eval", limit=2)] == ["eval 0", "eval 1"]
    assert (tmp_path / "tally").read_text() == "0\n1\n"
    assert [t.key for t in run.tasks(offset=700, limit=700)] == list(map(str, range(700, 1400)))


def test_a_shuffle_depends_on_its_seed_alone(new_run):
    run = new_run(taskset={"id": TASKS, "size": 50})

    def keys(seed, **options):
        return [int(t.key) for t in run.tasks(shuffle_seed=seed, **options)]

    assert keys(0) == keys(0) != keys(1)
    assert keys(0) != sorted(keys(0)) == list(range(50))
    assert keys(0, offset=10, limit=5) == keys(0)[10:15]


def test_listed_tasks_and_own_rows_can_be_submitted(new_run):
    run = new_run()
    run.submit([*run.tasks(limit=1), {"prompt": "mine", "payload": 2**80}], ids=["listed", "own"])
    assert {g.id: g.episodes[0].reward for g in run.groups(until_idle=True)} == {
        "listed": 1,
        "own": 1,
    }
    submitted = [
        e.group_submitted.task for e in run.events(kinds=["group_submitted"], until_idle=True)
    ]
    assert json.loads(submitted[1].data_json) == {"prompt": "mine", "payload": 2**80}


def test_submit_is_idempotent_and_takes_all_or_nothing(new_run, model):
    run = new_run()
    for _ in range(3):
        run.submit([task(), task()], group_size=2, ids=["a", "a"])
    with pytest.raises(Conflict, match="'a' is taken"):
        run.submit([task(), task(prompt="other")], group_size=2, ids=["b", "a"])
    assert [group.id for group in run.groups(until_idle=True)] == ["a"]
    assert len(model.calls) == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"tasks": [{"promt": "x"}]}, "Did you mean 'prompt'"),
        ({"tasks": [task("Nobody")]}, "Cannot find the task class"),
        ({"tasks": [pb.Task(key="k")]}, "not whole"),
        ({"tasks": [task()], "group_size": 0}, "1 to 1024"),
        ({"tasks": [task()], "ids": ["feed-1"]}, "cannot be a group's id"),
        ({"tasks": task()}, "a list of tasks"),
    ],
)
def test_a_bad_submission_is_refused(new_run, arguments, complaint):
    run = new_run()
    with pytest.raises(InputError, match=complaint):
        run.submit(**arguments)
    assert run.state().counts.groups == 0


def test_unknown_names_and_numbers_are_refused(cluster, new_run):
    run = new_run()
    with pytest.raises(NotFound):
        cluster.client.run("nobody").state()
    with pytest.raises(NotFound):
        run.cancel(["nobody"])
    with pytest.raises(OutOfRange):
        next(run.events(99))
    with pytest.raises(OutOfRange):
        run.ack(99)
    with pytest.raises(InputError, match="Did you mean 'node'"):
        next(run.events(kinds=["nodes"]))
    with pytest.raises(InputError, match="concurrency must be"):
        run.update(concurrency=0, paused=True)
    assert not run.state().paused


def test_watch_resumes_from_any_number_in_both_views(new_run):
    run = new_run()
    run.submit([task()] * 3, group_size=2)
    events, groups = list(run.events(until_idle=True)), list(run.groups(until_idle=True))
    for after in range(len(events) + 1):
        assert list(run.events(after, until_idle=True)) == events[after:]
        later = [(g.id, len(g.samples)) for g in run.groups(after, until_idle=True)]
        assert later == [(group.id, 2) for group in groups if group.seq > after]


def test_a_reader_that_stops_reading_holds_nothing_up(new_run):
    run = new_run(engine="chat")
    stalled = run.events()
    next(stalled)
    run.submit([task(prompt=f"{'x' * 800_000}\nhello")], group_size=30)
    eventually(lambda: run.state().counts.scored == 30)
    stalled.close()


def test_a_feed_stays_a_set_number_of_groups_past_the_ack(new_run):
    run = new_run(feed={"group_size": 2, "max_unacked_groups": 3})
    groups = run.groups()
    first, *_ = (next(groups) for _ in range(3))
    time.sleep(0.3)
    assert run.state().counts.groups == 3
    run.ack(first.seq)
    assert next(groups).id == "feed-3"
    time.sleep(0.3)
    assert run.state().counts.groups == 4


def test_concurrency_is_a_ceiling_and_can_be_raised(new_run, model):
    async def script(call):
        while len(model.calls) < 5:
            await asyncio.sleep(0.01)
        return "hello"

    model.script = script
    run = new_run(concurrency=2)
    run.submit([task()], group_size=5)
    eventually(lambda: len(model.calls) == 2)
    time.sleep(0.3)
    assert len(model.calls) == 2
    run.update(concurrency=5)
    eventually(lambda: run.state().counts.scored == 5)


def test_an_edited_file_starts_a_new_run_and_cannot_change_an_old_one(new_run, tmp_path):
    source = """import rollmesh as rm
class Fixed(rm.Task):
    @rm.reward
    def constant(self): return {}
@rm.taskset
def one(): yield Fixed(prompt="hello")
"""
    file = tmp_path / "edited.py"
    file.write_text(source.format(1))
    old = new_run(run_id="before-edit", taskset=str(file))
    (old_task,) = old.tasks()
    file.write_text(source.format(2))
    new = new_run(taskset=str(file))
    ended = play(old, old_task).ended
    assert ended.status == pb.STATUS_FAILED and "not the source" in ended.failure.message
    assert_scored(play(new, next(new.tasks())), 2)
    with pytest.raises(Conflict, match="the source of the taskset has changed"):
        new_run(run_id="before-edit", taskset=str(file))


async def test_the_async_client_gives_what_the_blocking_one_does(cluster, model, tokenizers):
    server = {"engine": "vllm", "endpoints": [model.url], "tokenizer": str(tokenizers["stable"])}
    async with AsyncClient(cluster.address("coordinator")) as client:
        run = await client.create_run(taskset=TASKS, model=server)
        assert run.id in [each.id for each in await client.runs()]
        await run.update(paused=True)
        tasks = [each async for each in run.tasks(limit=2)]
        ids = await run.submit(
            [*tasks, {"prompt": "big", "payload": "x" * 2_000_000}], group_size=2
        )
        assert await run.cancel(ids[:1]) == 2
        await run.update(paused=False)
        groups = [group async for group in run.groups(until_idle=True)]
        events = [event async for event in run.events(until_idle=True)]
        await run.ack(groups[-1].seq)
        assert (await run.state()).counts.acked_groups == 3 and await run.cancel_all() == 0

    def ids_of(groups):
        return [[sample.token_ids.tolist() for sample in group.samples] for group in groups]

    blocking = cluster.client.run(run.id)
    assert events == list(blocking.events(until_idle=True))
    assert ids_of(groups) == ids_of(blocking.groups(until_idle=True))
    assert [len(group.samples) for group in groups] == [0, 2, 2]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_each_project_gets_its_own_helpers_as_they_are_now(new_run, tmp_path, kind):
    source = f"""import rollmesh as rm, utils
class Fixed(rm.Task):
    @rm.reward
    {kind} constant(self):
        import late
        return utils.VALUE + late.VALUE
@rm.taskset
def one(): yield Fixed(prompt="hello")
"""

    def project(name, value):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "tasks.py").write_text(source)
        for helper in ("utils.py", "late.py"):
            (tmp_path / name / helper).write_text(f"VALUE = {value}")
        run = new_run(taskset=tmp_path / name / "tasks.py")
        return run, next(run.tasks())

    first, second = project("a", 1), project("b", 2)
    assert [play(*each).ended.reward for each in (first, second, first)] == [2, 4, 2]
    edited = project("a", 30)
    assert play(*edited).ended.reward == 60
    assert edited[0].state().config.taskset != first[0].state().config.taskset


def test_an_edited_data_file_cannot_continue_a_run(new_run, tmp_path):
    file = tmp_path / "qa.csv"
    file.write_text("id,prompt,answer\n1,hello,right\n")
    new_run(run_id="data-edit", taskset=file)
    file.write_text("id,prompt,answer\n1,hello,wrong\n")
    with pytest.raises(Conflict, match="the source of the taskset has changed"):
        new_run(run_id="data-edit", taskset=file)
