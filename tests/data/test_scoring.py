import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollmesh.core.errors import InputError
from rollmesh.grading import symbolic
from tests.data.loading import load, pairs, score
from tests.grading.support import by_reference, script
from tests.support.runs import assert_scored, play_all


@pytest.fixture
def task_for(save):
    def task_for(answer, **settings):
        if settings.get("scoring") == "math":
            pytest.importorskip("math_verify", reason="needs the extra `math`")
        path = save("qa.jsonl", json.dumps({"prompt": "?", "answer": answer}))
        with ThreadPoolExecutor() as pool:  # as the taskset service does
            return pool.submit(load, path, **settings).result()[0]

    return task_for


@pytest.mark.parametrize(
    ("scoring", "answer", "right", "wrong"),
    [
        ("exact", " Paris", ["Paris", "\nParis "], ["paris", "Paris.", ""]),
        ("exact", ["007", "Bond"], ["007", "Bond"], ["7", "B"]),
        ("boxed", r"\frac{1}{2}", [r"\boxed{1}, \boxed{\frac{1}{2}}"], [r"\frac{1}{2}", ""]),
        ("boxed", r"So $\boxed{5}$.", [r"\boxed{5}"], [r"\boxed{5} \boxed{", r"\boxed{5.0}"]),
        ("numeric", "$1,200", ["1200.0", "1 and 1,200.", "2400/2"], ["1200 or 1", "-1200", ""]),
        ("numeric", 0.1, ["1/10", "1e-1"], ["0.10000000000000001", "9" * 50_000, "1e999999999"]),
        ("numeric", 2**64, [str(2**64)], [str(2**64 + 1)]),
        ("math", r"\frac{1}{2}", [r"\boxed{1} no, \boxed{0.5}", "It is $2/4$."], ["1/3", ""]),
        ("math", ["x^2 + 2x", "7"], [r"\boxed{x(x+2)}", "7"], [r"\boxed{x}", "\\boxed{" * 9000]),
        ("math", 1e-7, [r"\boxed{0.0000001}", r"\boxed{10^{-7}}"], [r"\boxed{0.0000002}", "0.0"]),
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_replies_are_scored(task_for, scoring, answer, right, wrong):
    task = task_for(answer, scoring=scoring)
    assert [score(task, reply) for reply in right] == [True] * len(right)
    assert [score(task, reply) for reply in wrong] == [False] * len(wrong)
    assert score(task, await task.reference())


@pytest.mark.parametrize(
    ("scoring", "answer", "message"),
    [
        ("exact", ["a", " "], "The answer is empty"),
        ("boxed", "{1", "Balance its braces"),
        ("boxed", "1}{", "Balance its braces"),
        ("boxed", r"\boxed{}", "leave no box empty"),
        ("numeric", "five", "'five' is not a number"),
        ("numeric", True, "'true' is not a number"),
        ("numeric", "3,5", "ambiguous.*taskset.decimal_mark"),
        ("numeric", "1.234,5", "ambiguous.*taskset.decimal_mark"),
        ("numeric", "1e99999", "exponent past"),
        ("math", r"\frac{1}{", "cannot parse"),
        ("math", "???", "cannot parse"),
    ],
)
def test_an_answer_that_nothing_matches_is_refused(task_for, scoring, answer, message):
    with pytest.raises(InputError, match=f"jsonl:1: .*{message}"):
        task_for(answer, scoring=scoring)


def test_a_judge_compares_each_reply_with_the_rows_answers(save, new_run, model):
    rows = [{"prompt": f"It is {name}.", "answer": ["Bond", "007"]} for name in ("007", "Q")]
    taskset = {"id": str(save("qa.json", json.dumps(rows))), "scoring": "judge"}
    script(model, lambda call: call.prompt, by_reference)
    run = new_run(taskset=taskset, judge="judge")
    assert [played.ended.reward for played in play_all(run, list(run.tasks(limit=2)))] == [1, 0]


@pytest.mark.parametrize(("engine", "reward"), [("solution", 1), ("idle", 0)])
def test_the_answer_is_the_solution(save, cluster, engine, reward):
    taskset = {"id": str(save("qa.csv", "prompt,answer\na,x^{2}\n")), "scoring": "boxed"}
    run = cluster.client.create_run(taskset=taskset, model={"engine": engine})
    (played,) = play_all(run, list(run.tasks(limit=1)))
    assert_scored(played, reward)


def test_a_tolerance_is_exact_too(task_for):
    task = task_for("0.3", scoring="numeric", tolerance=0.1)
    replies = ["0.2", "0.4", "0.40000000000000000001", "1e9999"]
    assert [score(task, reply) for reply in replies] == [True, True, False, False]


def test_a_file_with_semicolons_must_say_what_a_lone_mark_means(save):
    path = save("qa.csv", "prompt;answer\na;0.5\nb;1,234\n")
    with pytest.raises(InputError, match="csv:3: The answer '1,234' is ambiguous"):
        load(path, scoring="numeric")
    assert score(load(path, scoring="numeric", decimal_mark=".")[1], "1234")


def test_a_decimal_comma_applies_to_text_only(task_for):
    task = task_for(["1.234,5", 0.125], scoring="numeric", decimal_mark=",")
    assert [score(task, reply) for reply in ("1234.5", "0.125", "125")] == [True, True, False]


def test_the_answer_may_follow_a_marker(save):
    path = save("qa.csv", 'prompt,answer\na,"2 + 3 = 5\n#### 5"\n')
    assert pairs(path, answer_after="####") == [("a", "5")]
    with pytest.raises(InputError, match=r"csv:2: .* lacks '=>'"):
        load(path, answer_after="=>")


def test_mathematics_that_never_ends_is_wrong(task_for, monkeypatch):
    task = task_for("2", scoring="math")
    monkeypatch.setattr(symbolic, "STEP_SECONDS", 1)
    assert score(task, r"\boxed{9^{9^{9^{9}}}}") is False


def test_a_missing_extra_is_found_at_load(save, monkeypatch):
    symbolic._math_verify.cache_clear()
    monkeypatch.setitem(sys.modules, "math_verify", None)
    with pytest.raises(InputError, match=r"pip install .rollmesh\[math\]"):
        load(save("qa.csv", "prompt,answer\na,1\n"), scoring="math")
