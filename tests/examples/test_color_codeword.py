import json

import pytest

from rollmesh_client import InputError
from tests.support.runs import assert_scored, play, task


@pytest.mark.parametrize(
    ("reply", "reward", "share"),
    [("I think it is {}.", 1, 1), ("{}AA", 0, 6 / 8), ("{:.3}", 0, 0.5), ("No idea.", 0, 0)],
)
def test_the_whole_codeword_is_rewarded(new_run, model, reply, reward, share):
    run = new_run(taskset={"id": "color-codeword", "squares": 2}, engine="chat")
    [given] = run.tasks(limit=1)
    model.script = lambda call: reply.format(json.loads(given.data_json)["answer"])
    assert_scored(played := play(run, given), reward)
    assert played.scores["letters_right"].value == share
    assert [len(call.images) for call in model.calls] == [2, 4, 6]


def test_a_follow_up_with_another_kind_of_part_is_refused(new_run):
    with pytest.raises(InputError, match="must be text or images"):
        new_run().submit([task(follow_ups=[[{"type": "audio"}]])])
