"""The taskset `replay`: from files and datasets to tasks."""

import json
import tracemalloc

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.messages import message_to_dict, tool_to_dict
from rollmesh.taskset import listing
from tests.replay.transcripts import ADD, HELLO, SCHEMA, assistant, call, result, save, user


def listed(**settings):
    plugin = listing.describe(pb.Plugin(id="replay", settings_json=json.dumps(settings)))
    return listing.list_tasks(pb.OpenListing(taskset=plugin, split=pb.SPLIT_EVAL))


def messages_of(task):
    return list(map(message_to_dict, task.prompt))


@pytest.fixture
def read(tmp_path):
    return lambda *rows, **settings: list(
        listed(source=save(tmp_path / "a.jsonl", *rows), **settings)
    )


@pytest.mark.parametrize(
    "reply",
    [
        assistant("Hello", "Hm."),
        {"role": "assistant", "content": "Hello", "reasoning": "Hm.", "tool_calls": None},
        {"role": "assistant", "content": [{"type": "text", "text": "Hello"}], "thinking": "Hm."},
        {"role": "Assistant", "content": "<think>\nHm.\n</think>\n\nHello"},
    ],
)
def test_reasoning_is_kept_unless_it_is_turned_off(read, reply):
    assert messages_of(*read([user("Hi"), reply])) == [user("Hi"), assistant("Hello", "Hm.")]
    assert messages_of(*read([user("Hi"), reply], reasoning=False)) == HELLO


def test_what_follows_the_last_reply_is_dropped(read):
    assert messages_of(*read([*HELLO, result("late"), user("Bye")])) == HELLO


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_calls": [call({"a": 1})]},
        {"tool_calls": [call('{"a": 1}')]},
        {"tool_calls": json.dumps([{"name": "add", "arguments": {"a": 1}}])},
        {"function_call": {"name": "add", "arguments": '{"a": 1}'}},
    ],
)
def test_each_spelling_of_a_call(read, fields):
    outcome = {"role": "function", "content": {"sum": 1}}
    (task,) = read([user("Hi"), {"role": "assistant", **fields}, outcome, assistant("1")])
    calling = assistant("", calls=[call('{"a": 1}', "call00001")])
    assert messages_of(task)[1:3] == [calling, result('{"sum": 1}', "call00001")]


def test_results_without_ids_find_their_calls(read):
    calls = [call({}, name="f"), call({}, "own", name="g"), call({}, name="h"), call({}, name="f")]
    results = [result("") | {"name": "h"}, result("", "own"), result(""), result("", "other")]
    (task,) = read([user("Hi"), assistant("", calls=calls), *results, assistant("Done")])
    ids = [each.id for each in task.prompt[1].tool_calls]
    assert len(set(ids)) == 4
    assert [m.tool_call_id for m in task.prompt[2:6]] == [ids[2], "own", ids[0], ids[3]]


@pytest.mark.parametrize(
    "tools",
    [
        [ADD],
        json.dumps([ADD]),
        [json.dumps(ADD["function"])],
        [{"name": "add", "description": "Sum.", "input_schema": SCHEMA}],
        [ADD["function"] | {"parameters": json.dumps(SCHEMA)}],
    ],
)
def test_each_spelling_of_the_tools(read, tools):
    (task,) = read({"messages": HELLO, "tools": tools})
    assert list(map(tool_to_dict, task.recorded_tools)) == [ADD]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"text": "Hi"}, "There is no column 'messages'"),
        ({"messages": "Hi"}, "The messages are text, but not valid JSON"),
        ({"messages": {"role": "user"}}, "The messages must be a list"),
        ([user("Hi")], "no assistant's reply"),
        ([assistant("Hi")], "no assistant's reply"),
        ([{"from": "human", "value": "Hi"}], "Message 1 must be like"),
        ([{"role": "user", "text": "Hi"}, HELLO[1]], "Message 1 has no content"),
        ([user("\ud800"), HELLO[1]], "Message 1 must be like"),
        ([user("Hi"), {"role": "bot", "content": "Hi"}], "Message 2: Unknown role 'bot'"),
        ([user("Hi"), {"role": "assistant", "text": "Hi"}], "Message 2 has no content"),
        ([user("Hi"), assistant("", calls=[{"arguments": {}}])], "call without a name"),
        ([user("Hi"), assistant("Hi") | {"weight": 0}], "Message 2 has the weight 0"),
        ({"messages": HELLO, "tools": [{"type": "web_search"}]}, "A tool must be like"),
        ({"messages": HELLO, "reward": "good"}, "The reward must be a finite number"),
        ({"messages": HELLO, "reward": float("inf")}, "The reward must be a finite number"),
        ({"messages": HELLO, "reward": 1}, "a missing reward is not 0"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(read, row, problem):
    with pytest.raises(InputError, match=rf"a\.jsonl:2: .*{problem}"):
        read(HELLO, row, HELLO)


def test_a_key_is_the_rows_id_or_its_content_and_never_its_place(read):
    first, named, again = read(HELLO, {"messages": HELLO, "id": 7}, HELLO)
    assert (first.key, named.key) == (again.key, "7")


def test_files_folders_and_globs(tmp_path):
    for name in ("b.jsonl", "a.json", "more/c.jsonl", "notes.txt", ".hidden.json"):
        save(tmp_path / name, {"messages": HELLO, "tools": [ADD], "id": name})

    def keys(*names):
        return [task.key for task in listed(source=[str(tmp_path / name) for name in names])]

    assert keys(".") == ["a.json", "b.jsonl"]
    assert keys("**/*.jsonl") == ["b.jsonl", "more/c.jsonl"]
    assert keys("more", "a.json", "more/c.jsonl") == ["more/c.jsonl", "a.json"]
    with pytest.raises(InputError, match=r"d\.jsonl names no file"):
        keys("a.json", "d.jsonl")
    with pytest.raises(InputError, match="file type"):
        keys("notes.txt")


@pytest.mark.parametrize("settings", [{}, {"source": ""}, {"source": []}])
def test_a_source_must_be_named(settings):
    with pytest.raises(InputError, match=r"taskset\.source"):
        list(listed(**settings))


def test_a_large_file_is_streamed(tmp_path):
    path = save(tmp_path / "a.jsonl", *[[user("Hi " * 20_000), assistant("Hello")]] * 200)
    tasks = listed(source=path)
    next(tasks)
    tracemalloc.start()
    count, (_, peak) = sum(1 for _ in tasks), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 199 and peak < 2 << 20


@pytest.mark.parametrize("scheme", ["", "hf:"])
def test_arrow_adds_no_nulls_to_arguments_or_schemas(tmp_path, monkeypatch, scheme):
    datasets = pytest.importorskip("datasets", reason="needs the extra `data`")
    import pyarrow.parquet

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    rows = [
        {
            "messages": [user("Hi"), assistant("", calls=[call({key: 1})])],
            "tools": [{"name": "add", "parameters": {"properties": {key: {"type": "integer"}}}}],
        }
        for key in "ab"
    ]
    (tmp_path / "chats").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "chats/train.parquet")
    for task, key in zip(listed(source=f"{scheme}{tmp_path}/chats"), "ab", strict=True):
        assert json.loads(task.prompt[1].tool_calls[0].arguments) == {key: 1}
        assert list(json.loads(task.recorded_tools[0].parameters_json)["properties"]) == [key]
