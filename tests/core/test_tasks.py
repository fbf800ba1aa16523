"""Writing a task: mistakes are refused at load, with file and line."""

import json
import textwrap

import pytest

from rollmesh import v1 as pb
from rollmesh.core import packing
from rollmesh.core.errors import explain
from rollmesh.taskset import listing

GOOD = """\
import rollmesh as rm

class Quiz(rm.Task):
    expected: int = 0
    {member}

    @rm.reward
    def correct(self, trace):
        return 1

@rm.taskset
def quiz(letter: str = "r", size=1, more: list[int] = []):
    yield {task}
"""


@pytest.fixture
def load(tmp_path):
    def load(source=None, member="", task="Quiz(prompt=letter)", **settings):
        file = tmp_path / "quiz.py"
        file.write_text(
            textwrap.dedent(source) if source else GOOD.format(member=member, task=task)
        )
        plugin = listing.describe(pb.Plugin(id=str(file), settings_json=json.dumps(settings)))
        return list(listing.list_tasks(pb.OpenListing(taskset=plugin)))

    return load


@pytest.mark.parametrize(
    ("mistake", "line", "complaint"),
    [
        ({"task": "Quiz(prompt='?', expectd=1)"}, 13, "Did you mean 'expected'?"),
        ({"task": "Quiz(expected=1)"}, 13, "Quiz has no prompt"),
        ({"task": "Quiz(prompt='?', limits={'turn': 1})"}, 13, "Did you mean 'limits.turns'?"),
        ({"member": "def setup(self, sandbx): pass"}, 5, "Did you mean 'sandbox'?"),
        ({"member": "def setup(self, trace): pass"}, 5, "Unknown parameter 'trace'"),
        ({"member": "def finalize(trace): pass"}, 5, "must take `self` first"),
        ({"member": "import no_such_package"}, 5, "The package 'no_such_package' is missing"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, mistake, line, complaint):
    with pytest.raises(Exception) as caught:
        load(**mistake)
    assert f"quiz.py:{line}: " in explain(caught.value)
    assert complaint in explain(caught.value)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ({"task": "{'prompt': '?'}"}, "Expected a rollmesh.Task object"),
        ({"task": "rm.Task(prompt='?')"}, "has no reward"),
        ({"task": "type('Local', (Quiz,), {'__module__': __name__})(prompt='?')"}, "top level"),
        (
            {"member": "pair: object", "task": "Quiz(prompt='?', pair=(1, 2))"},
            "does not survive JSON",
        ),
        ({"task": "Quiz(prompt=[{'role': 'human', 'content': '?'}])"}, "Unknown role 'human'"),
        ({"source": "x = 1"}, "defines no taskset"),
    ],
)
def test_a_task_that_could_not_be_scored_rightly_is_refused(load, mistake, complaint):
    with pytest.raises(ValueError, match=complaint):
        load(**mistake)


def test_settings_from_a_command_line_take_the_parameters_types(load):
    (task,) = load(task="Quiz(prompt=repr((letter, size, more)))", letter="1", size="2", more="[3]")
    assert task.prompt[0].content == "('1', 2, [3])"


def test_a_key_is_the_id_or_depends_on_content_alone(load):
    keys = [task.key for task in load(task="from [Quiz(prompt=p) for p in 'aba']")]
    assert keys[0] == keys[2] != keys[1]
    assert load(task="Quiz(prompt='a', id=0)")[0].key == "0"


def test_a_task_comes_back_from_json_whole(load):
    member = "data: bytes; ratio: float; system_prompt: str | None = 'Be good.'"
    task = (
        "Quiz(prompt='?', expected=10**30, data=b'\\xff', ratio=float('inf'), system_prompt=None)"
    )
    (packed,) = load(member=member, task=task)
    back, _ = packing.unpack(packed)
    assert (back.expected, back.data, back.ratio) == (10**30, b"\xff", float("inf"))
    assert back.system_prompt is None


def test_an_override_is_still_a_reward(load):
    subclass = "class Harder(Quiz):\n    async def correct(self, sandbox): return 0\n\n@rm.taskset"
    (task,) = load(
        GOOD.format(member="", task="Harder(prompt='?')").replace("@rm.taskset", subclass)
    )
    assert list(task.hooks) == [
        pb.Hook(name="correct", kind=pb.HOOK_KIND_REWARD, uses_sandbox=True)
    ]
