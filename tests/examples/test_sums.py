import pytest

from rollmesh_environments.sums import Sum
from tests.support.runs import play, task


def test_no_held_out_pair_is_trained_on_in_either_order(new_run):
    run = new_run(taskset="sums")
    train, held_out = ([t.key.split("+") for t in run.tasks(split)] for split in ("train", "eval"))
    assert (len(train), len(held_out)) == (100, 32)
    assert set(map(frozenset, train)).isdisjoint(map(frozenset, held_out))


@pytest.mark.parametrize(
    ("reply", "answer", "format"),
    [("12", 1, 1), ("13", 0, 1), ("5 + 7 = 12.", 1, 0), ("12 or 13", 0, 0), ("1.12", 0, 0)],
)
def test_the_answer_is_scored_apart_from_the_format(new_run, model, reply, answer, format):
    model.script = lambda call: reply
    played = play(new_run(taskset="sums"), task(Sum.__name__, "5 + 7 =", answer=12))
    scores = {name: score.value for name, score in played.scores.items()}
    assert scores == {"right_answer": answer, "right_format": format}
    assert played.ended.reward == (answer + format) / 2
