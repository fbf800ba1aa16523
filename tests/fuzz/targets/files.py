"""A file from a stranger gives tasks, or an InputError that says where it is wrong."""

import csv
from contextlib import suppress

from rollmesh.coordinator import git_formats
from rollmesh.core import packing
from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import harbor as harbor_taskset
from rollmesh.taskset.data import data as data_taskset
from rollmesh.taskset.replay import replay
from tests.fuzz.target import as_json, as_text, scratch_folder, target, with_nesting
from tests.harbor.samples import samples
from tests.harbor.support import write

MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
ROW = {"prompt": MESSAGES, "answer": [1.5, "b"], "id": 1, "system_prompt": "Be."}


def check_loads(name, data):
    with scratch_folder() as scratch:
        (path := scratch / name).write_bytes(data)
        for scoring in ("exact", "numeric"):
            try:
                for task in data_taskset(split="eval", source=str(path), scoring=scoring):
                    assert packing.pack(task, "data", data_taskset.__module__).prompt
            except InputError as refusal:
                assert str(path) in str(refusal), refusal


@target(
    [
        'id,prompt,answer\n1,"a, ""b""",2\n2,"[{""role"": ""user"", ""content"": ""c""}]",3\n',
        "sep=;\nA title\nPrompt; Answer\na; 1,5\n",
        "| prompt | answer |\n|---|:---:|\n| a | 1 |\n",
    ],
    ["prompt", "answer", "system_prompt", "sep=", "# ", "---", ";", "|", '""'],
)
def delimited(data):
    check_loads("rows.csv", data)
    cell = "a" + as_text(data).replace("\r", "") + "z"
    with scratch_folder() as scratch:
        with (scratch / "rows.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("prompt", "answer"), (cell, "1")])
        (task,) = data_taskset(split="eval", source=str(scratch / "rows.csv"))
        assert task.prompt == cell


@target(
    [[ROW, {"prompt": "a", "answer": 2, "id": 2}], {"about": "b", "rows": [ROW]}],
    "prompt answer id role content tool_calls tool_call_id function name image_url assistant tool",
)
def json_rows(data):
    check_loads("rows.json", with_nesting(data))
    check_loads("rows.jsonl", with_nesting(data).strip(b"[]").replace(b"}, {", b"}\n{"))


CALL = {"id": "c", "function": {"name": "bash", "arguments": {"a": 1}}}
TALK = [*MESSAGES, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": [1]}]
TALK += [{"role": "assistant", "content": "<think>Hm.</think>So."}]


@target(
    [{"messages": TALK, "tools": [{"name": "bash", "parameters": {"a": 1}}], "reward": 1, "id": 1}],
    "function_call function developer weight thinking reasoning name input_schema <think>",
)
def transcripts(data):
    with scratch_folder() as scratch, suppress(InputError):
        (path := scratch / "talks.jsonl").write_bytes(with_nesting(data))
        for task in replay(split="train", source=[str(path)]):
            assert packing.pack(task, "replay", replay.__module__).prompt[-1].role == "assistant"


TASKS = list(samples().values())
NAMES = {name for files in TASKS for name in files}
HARBOR_WORDS = [
    "${",
    "${A:-",
    "$$",
    "&a ",
    "*a",
    "<<: ",
    "!!",
    "../",
    "<!--",
    "canary",
    "-->",
    "inf",
]
HARBOR_WORDS += ["nan", "9" * 400, "[[steps]]\n", "\nFROM ", "\nWORKDIR ", ": ", "- ", " = ", "**/"]


@target([{name: text for name, text in files.items() if text} for files in TASKS], HARBOR_WORDS)
def harbor(data):
    """The task is read, and never run."""
    files = {
        name: text.encode(errors="surrogatepass")
        for name, text in as_json(data).items()
        if name in NAMES and isinstance(text, str)
    }
    with scratch_folder() as scratch, suppress(InputError):
        for task in harbor_taskset(str(write(scratch, files))):
            assert packing.pack(task, "harbor", harbor_taskset.__module__).key


@target(
    ['*.c text -diff\n"a\\303 b" eol=lf\n[attr]x y\n!/a/**/b/ \n# c'], ["[attr]", "\\x", "\\u1234"]
)
def git_rules(data):
    """Git takes any bytes as rules, and any but NUL as a name."""
    files = {b"a[/.gitignore": data, b"a[/.gitattributes": data}
    for rule in git_formats.ignore_rules(b"", files).split(b"\n")[:-5]:  # the last are our own
        assert rule.removeprefix(b"!").startswith(b"/a\\[/"), "it reaches outside its folder"
    assert git_formats.attribute_rules(data, files)
    name = git_formats._quote(b"a/" + data), git_formats._quote(b"b/" + data)
    assert git_formats.not_utf8(b"diff --git %b %b\n+\xff\n" % name) == {data}
