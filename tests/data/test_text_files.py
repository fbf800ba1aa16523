import csv
import itertools
import json
import subprocess
import sys

import pytest

from rollmesh.core.errors import InputError
from rollmesh.taskset.data.tasks import Question
from tests.data.loading import listed, load, pairs

CLEAN = [("Café, or\nnot?", "007"), ("Two?", "2")]
ONE = r'{"prompt": "Café, or\nnot?", "answer": "007"}'
TWO = '{"prompt": "Two?", "answer": 2}'


@pytest.mark.parametrize(
    "content",
    [
        'prompt,answer\n"Café, or\nnot?",007\nTwo?,2',
        '\ufeffprompt,answer\r\n"Café, or\r\nnot?",007\r\nTwo?,2\r\n',
        'prompt,answer\r"Café, or\rnot?",007\rTwo?,2\r',
        'Prompt ; ANSWER\n"Café, or\nnot?";007\nTwo?;2\n',
        'answer\tprompt\n007\t"Café, or\nnot?"\n2\tTwo?\n',
        'answer, prompt\n007, "Café, or\nnot?"\n2, Two?\n',
        'sep=:\nprompt:answer\n"Café, or\nnot?":007\nTwo?:2\n',
        'My "quiz,\n\nprompt,answer,\n"Café, or\nnot?",007,\n,,\n\nTwo?,2,,\n',
        ',prompt,answer,notes\n0,"Café, or\nnot?",007\n1,Two?,2,easy\n',
        'prompt,answer\n"Café, or\nnot?",007\nprompt,answer\nTwo?,2\n',
        '|prompt|answer|\n|---|---|\n|"Café, or\nnot?"|007|\n|Two?|2|\n',
    ],
)
def test_tables_as_people_save_them(save, content):
    assert pairs(save("qa.CSV", content)) == CLEAN


@pytest.mark.parametrize("name", ["qa.json", "qa.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        f"{ONE}\n{TWO}",
        f"\ufeff\r\n{ONE}\r\n\r\n{{}}\r\n{TWO.replace('prompt', 'Prompt ')}\r\n",
        f"[{ONE}, {TWO}]",
        f"[\n{ONE},\n{TWO},\n]\n",
        f'{{"authors": [{{"name": "A"}}], "rows": [{ONE},\n{TWO}], "version": 1}}',
        f"{json.dumps(json.loads(ONE), indent=2)}\n{TWO}",
    ],
)
def test_json_as_people_save_it(save, name, content):
    assert pairs(save(name, content)) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("qa.csv", "", "qa.csv has no rows"),
        ("qa.csv", "prompt,answer\n", "qa.csv has no rows"),
        ("qa.csv", "Quiz\nq;answer\n", "csv:2: .* Found: 'q', 'answer'.*taskset.prompt_column="),
        ("qa.csv", "prompt,answer,answer\n", "csv:1: The columns 'answer', 'answer' could each"),
        ("qa.csv", 'prompt,answer\n"a\nb",1\nc,1,000\n', "csv:4: This row has 3 cells"),
        ("qa.csv", "prompt,answer,\nc,1,000\n", "csv:2: This row has 3 cells"),
        ("qa.csv", 'prompt,answer\na,1\nb,"2\nc,3\n', "csv:3: A quote in this row is not closed"),
        ("qa.csv", 'prompt,answer\n"a,1\n"b",2\n', "csv:2: A quote in this row is not closed"),
        ("qa.csv", "a,1\nprompt,answer\nz,2\n", "csv:1: This could be a title or a row"),
        ("qa.csv", "prompt,answer\n\na\n", "csv:3: The answer is empty"),
        ("qa.csv", "prompt,answer\n ,1\n", "csv:2: The prompt is empty"),
        ("qa.csv", "id,prompt,answer\n1,a,1\n1,b,2\n", r"csv:3: The id '1' is also at .*csv:2"),
        ("qa.csv", "prompt,answer\n[{'role': 1}],1\n", "csv:2: .* looks like a list of messages"),
        ("qa.csv", "prompt,answer\ncafé,1\n".encode("cp1252"), "csv:2: .* Save it as UTF-8"),
        ("qa.csv", "prompt,answer\n".encode("utf-16"), "csv:1: .* Save it as UTF-8"),
        ("qa.jsonl", f"{ONE}\n{TWO}\n{TWO[:-1]}\n{ONE}", "jsonl:3: The JSON stops before its end"),
        ("qa.jsonl", f"{ONE}\n\n{{'a': 1}}", "jsonl:3: This is not valid JSON"),
        ("qa.jsonl", f'{ONE}\n{{"prompt": "a"}}', "jsonl:2: There is no column 'answer'"),
        ("qa.jsonl", f'{{"qas": [{ONE}]}}\n{{"qas": [{TWO}]}}', "jsonl:1: .* Found: 'qas'"),
        ("qa.json", f"[\n{ONE},\n{TWO}", "json:3: The JSON stops before its end"),
        ("qa.json", f'{{"rows": [\n{ONE},\n5]}}', "json:3: A row must be an object"),
        ("qa.json", f'{{"a": [{ONE}], "b": [{TWO}]}}', "could be under 'a' or 'b'"),
        ("qa.json", "[" * 100_000, "json:1: The JSON nests"),
        ("qa.json", '{"prompt": "a", "answer": 1, "answer": 2}', "'answer' is given twice"),
        ("qa.json", r'{"prompt": "a", "answer": "\frac{1}{2}"}', "holds a control character"),
        ("qa.json", r'{"prompt": "\ud83d", "answer": 1}', "json:1: .* half of a"),
        ("qa.json", '{"prompt": "a", "answer": NaN}', "The answer is empty"),
        ("qa.json", '{"prompt": "a", "answer": []}', "The answer is empty"),
        ("qa.json", '{"prompt": "a", "answer": {"text": "b"}}', "must be text or a number"),
        ("qa.json", '{"prompt": ["a"], "answer": 1}', "Each message of a prompt"),
        ("qa.json", '{"prompt": [{"role": "user", "text": "a"}], "answer": 1}', "Each message"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_files_are_refused_before_the_first_task(save, name, content, message):
    with pytest.raises(InputError, match=message):
        next(listed(save(name, content)))


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*qa\.json: No such file"):
        load(tmp_path / "qa.json")


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ('"007"', "007"),
        ("123456789012345678901234567890", "123456789012345678901234567890"),
        ("0.12345678901234567890", "0.12345678901234567890"),
        ("4.10", "4.10"),
        ("4.0", ["4.0", "4"]),
        ("true", ["true", "True"]),
        ("0", "0"),
        ('["a", 1]', ["a", "1"]),
        (r'"New\u00a0York"', ["New\u00a0York", "New York"]),
    ],
)
def test_answers_keep_their_text(save, written, answer):
    assert pairs(save("qa.jsonl", f'{{"prompt": "a", "answer": {written}}}')) == [("a", answer)]


@pytest.mark.parametrize(
    "prompt", ['  a\0"b",\n\u2028' * 20_000, [{"role": "user", "content": "a"}]], ids=type
)
def test_prompts_arrive_whole(save, tmp_path, prompt):
    with (tmp_path / "qa.csv").open("w", encoding="utf-8", newline="") as file:
        cell = prompt if isinstance(prompt, str) else json.dumps(prompt)
        csv.writer(file).writerows([("prompt", "answer"), (cell, "1")])
    line = json.dumps({"prompt": prompt, "answer": "1"}, ensure_ascii=False)
    assert pairs(tmp_path / "qa.csv") == pairs(save("qa.jsonl", line)) == [(prompt, "1")]


def test_columns_are_mapped(save):
    path = save("qa.csv", "id,n,Q,A,System Prompt\n1,07,a,b,Be brief.\n1,,c,d,\n")
    tasks = load(path, prompt_column="q", answer_column="a", id_column="n")
    assert [(t.id, t.system_prompt, t.prompt, t.answer) for t in tasks] == [
        ("07", "Be brief.", "a", "b"),
        (None, None, "c", "d"),
    ]


def test_a_row_has_one_system_prompt(save):
    path = save("qa.csv", "prompt,answer,system_prompt\na,b,Own.\n")
    with pytest.raises(InputError, match=r"csv:2: .* from taskset.system_prompt and from its col"):
        load(path, system_prompt="Fixed.")
    [task] = load(path, system_prompt="Fixed.", system_prompt_column="")
    assert task.system_prompt == "Fixed."


@pytest.mark.parametrize("setting", [{"tolerance": 1}, {"decimal_mark": ","}, {"hf_split": "a"}])
def test_a_setting_that_would_do_nothing_is_refused(save, setting):
    with pytest.raises(InputError, match="has no effect without"):
        load(save("qa.jsonl", ONE), **setting)


def test_rows_past_those_checked_ahead_are_read_in_their_turn(save, monkeypatch):
    monkeypatch.setattr(Question, "rows_checked_ahead", 3)
    tasks = listed(save("qa.csv", "prompt,answer\n" + "a,1\n" * 5 + "b,\n"))
    assert len(list(itertools.islice(tasks, 5))) == 5
    with pytest.raises(InputError, match="csv:7: The answer is empty"):
        next(tasks)


def test_importing_loads_no_extra():
    code = "import sys, rollmesh.taskset.data; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"pyarrow", "datasets", "math_verify", "sympy", "numpy"}
