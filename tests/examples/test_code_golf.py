import pytest

from tests.play.support import rewards
from tests.support.runs import play, play_all, samples_of
from tests.support.sandboxes import ISOLATING

SHORT = "print(sum(map(int,input())))"
LONG = "line = input()\nprint(sum(int(digit) for digit in line))#"


def fenced(*programs):
    return iter([f"```\nfirst try\n```\nBetter:\n```python\n{each}\n```" for each in programs])


@pytest.mark.parametrize("runtime", ISOLATING)
def test_shorter_right_programs_earn_more_and_wrong_ones_nothing(new_run, model, runtime):
    assert len(LONG) == 2 * len(SHORT)
    replies = fenced(SHORT, LONG, "print(10)", f"{SHORT};1/0")
    model.script = lambda call: next(replies)
    run = new_run(taskset="code-golf", runtime=runtime)
    (hole,) = run.tasks(limit=1)
    assert sorted(reward for _, reward in rewards(play(run, hole))) == [0, 0, 0.75, 1]
    assert max(sample.advantage for sample in samples_of(run)) == 1 - 1.75 / 4

    replies = fenced(LONG, "print(10)", "", "print(")
    assert sorted(reward for _, reward in rewards(play(run, hole))) == [0, 0, 0, 1]


@pytest.mark.parametrize(("engine", "reward"), [("solution", 1), ("idle", 0)])
def test_every_solution_gets_full_marks_and_silence_none(cluster, engine, reward):
    taskset = {"id": "code-golf", "players": 2}
    anywhere = {"runtime": "subprocess", "sandbox": {"memory_mb": 0}}
    run = cluster.client.create_run(taskset=taskset, model={"engine": engine}, **anywhere)
    holes = play_all(run, list(run.tasks(limit=10)))
    assert [rewards(played) for played in holes] == [[("agent", reward)] * 2] * 3
