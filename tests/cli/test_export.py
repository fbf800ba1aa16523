"""`rollmesh export`, read back by the programs that each format is for."""

import base64
import hashlib
import json
import subprocess

import numpy as np
import pytest
from typer.testing import CliRunner

from rollmesh.cli.export.files import file_name, new_file
from rollmesh.cli.main import app
from rollmesh.core.errors import InputError
from rollmesh.harness.programs.terminus import Terminus
from rollmesh.runtime import bundles
from rollmesh.testing import FakeModel, write_tokenizer
from rollmesh.testing.tokenizer import IMAGE
from tests.support import varied
from tests.support.runs import samples_of, task
from tests.support.sandboxes import needs_agents
from tests.support.stores import copy_run
from tests.support.templates import FORGETFUL
from tests.support.varied import HUGE

TEMPLATE = (
    "{%- macro body(content) %}{% if content is string %}{{ content }}{% else %}"
    "{% for part in content %}{{ part.text if part.type == 'text' else '" + IMAGE + "' }}"
    "{% endfor %}{% endif %}{% endmacro %}"
) + FORGETFUL.replace("{{- m.content }}", "{{- body(m.content) }}")
PNG, PNG_HASH = b"\x89PNG red", hashlib.sha256(b"\x89PNG red").hexdigest()
ESCAPING = "../../Up/and:away"


def showing(*urls):
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [{"type": "text", "text": "See"}, *images]}]


def data_url(media_type, data):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


TASKS = {
    "tools": task("Said", "tools"),
    "odd": task("Said", "odd"),
    "forked": task("Said", "forked"),
    "guarded": task("Guarded", "guarded"),
    "endless": task("Said", "endless"),
    "unscorable": task("Unscorable"),
    "unready": task("Unready"),
    "image": task("Said", showing(data_url("image/png", PNG), "http://images.invalid/a.JPG?s=1")),
    ESCAPING: task("Said", showing(data_url("image/png", PNG), data_url("image/bmp", b"BM"))),
}


@pytest.fixture(scope="module")
def runs(cluster, tmp_path_factory):
    """A folder with the same tasks stored as `tokens` and as `chat`, and the client's samples."""
    folder = tmp_path_factory.mktemp("runs")
    tokenizer = write_tokenizer(folder / "tokenizer", TEMPLATE)
    engines = {
        "chat": {},
        "tokens": {"engine": "vllm", "tokenizer": str(tokenizer), "routed_experts": True},
    }
    with FakeModel(varied.script, tokenizer, experts=(2, 3)) as model:
        for name, engine in engines.items():
            run = cluster.client.create_run(
                taskset=varied.__file__,
                harness=f"{varied.__file__}:Varied",
                model={"name": "fake", "endpoints": [model.url]} | engine,
                sampling={"temperature": 0.5},
                limits={"turns": 4},
            )
            run.update(policy_version=7)
            run.submit(TASKS.values(), ids=list(TASKS))
            samples = samples_of(run)
            copy_run(cluster.store, run.id, folder / name)
    return folder, samples


@pytest.fixture
def export(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def export(name, *flags):
        result = invoke("export", runs[0] / name, *flags)
        export.stderr = result.stderr
        return [strictly(line) for line in result.stdout.splitlines()]

    return export


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def strictly(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def by_group(rows):
    return {row.get("extra", row)["episode"].removesuffix(".0"): row for row in rows}


def test_an_episode_has_its_version_and_its_groups_marks(export):
    rows = by_group(export("tokens"))
    names = ("status", "policy_version", "no_variance", "incomplete", "stale", "mix_name")
    assert [rows["tools"][name] for name in names] == ["scored", 7, True, False, False, ""]
    assert [rows["unready"][name] for name in names] == ["failed", None, True, True, False, ""]
    assert rows["tools"]["traces"][0]["tools"][0]["function"]["parameters"] == json.loads(
        varied.SCHEMA
    )


def test_samples_are_those_that_the_client_gets(export, runs):
    rows = export("tokens", "--format=samples")
    assert len(rows) > len(TASKS)
    for row, sample in zip(rows, runs[1], strict=True):
        for name in ("token_ids", "mask", "logprobs", "policy_versions", "temperatures"):
            assert row[name] == getattr(sample, name).tolist()
        assert {*row["policy_versions"]} == {-1, 7} and {*row["temperatures"]} == {1, 0.5}
        experts = row["routed_experts"]
        array = np.frombuffer(base64.b64decode(experts["data"]), experts["dtype"])
        assert experts["shape"] == [len(row["token_ids"]) - 1, 2, 3]
        assert array.reshape(experts["shape"]).tolist() == sample.routed_experts.tolist()


def test_a_samples_images_are_in_its_row_or_once_in_a_folder(export, tmp_path):
    held, linked = by_group(export("tokens", "--format=samples"))["image"]["images"]
    assert (base64.b64decode(held["data"]), held["sha256"], held["path"]) == (PNG, PNG_HASH, None)
    assert (linked["url"], linked["data"]) == ("http://images.invalid/a.JPG?s=1", None)
    for _ in range(2):
        saved, _ = by_group(export("tokens", "--format=samples", "--images=a/b"))["image"]["images"]
        assert saved == held | {"data": None, "path": f"a/b/{PNG_HASH}.png"}
    assert sorted(path.read_bytes() for path in (tmp_path / "a/b").iterdir()) == [b"BM", PNG]


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        ("samples", ["-o", "out.parquet"]),
        ("episodes", ["--format=episodes", "-o", "new/out.parquet"]),
    ],
)
def test_parquet_holds_all_that_json_does(export, monkeypatch, rows, flags):
    pq = pytest.importorskip("pyarrow.parquet", reason="needs rollmesh[data]")
    monkeypatch.setattr("rollmesh.cli.export.parquet.ROW_GROUP_BYTES", 10_000)
    assert export("tokens", *flags) == []
    file = pq.ParquetFile(flags[-1])
    read = file.read().to_pylist()
    for row in read if rows == "episodes" else ():
        row |= {name: json.loads(row[name]) for name in ("task", "traces", "earlier")}
        assert row["task"].get("payload", HUGE) == HUGE
    as_json = json.dumps(read, default=lambda data: base64.b64encode(data).decode())
    assert json.loads(as_json) == export("tokens", "--format", rows)
    assert 1 < file.num_row_groups < len(read)


def test_parquet_of_no_rows_has_the_same_columns(export, cluster, new_run):
    pq = pytest.importorskip("pyarrow.parquet", reason="needs rollmesh[data]")
    export("tokens", "-o", "full.parquet")
    invoke("export", cluster.store, "--run", new_run().id, "-o", "empty.parquet")
    assert pq.read_schema("empty.parquet") == pq.read_schema("full.parquet")


def said(row):
    return [(m["content"], own) for m, own in zip(row["messages"], row["model_wrote"], strict=True)]


@pytest.mark.parametrize("name", ["tokens", "chat"])
def test_sft_has_the_final_conversation_of_each_scored_trace(export, name):
    rows = by_group(export(name, "--format=sft"))
    assert set(rows) == set(TASKS) - {"unscorable", "unready"}
    # The template made a copy of these replies, without their reasoning.
    assert rows["tools"]["model_wrote"] == [False, True, False, False, True, False, True]
    assert rows["tools"]["messages"][1]["reasoning_content"] == "Hm."
    assert said(rows["forked"]) == [("forked", False), ("1", True), ("Sure?", False), ("1", True)]
    assert said(rows["guarded"])[1:4] == [("", True), ("Denied.", False), ("[password]", False)]
    assert [rows[group]["replies_left_out"] for group in ("tools", "forked", "guarded")] == [
        0,
        2,
        1,
    ]
    assert "`model_wrote` is false" in export.stderr
    kept = by_group(export(name, "--format=sft", "--min-reward=1"))
    assert (set(kept), export.stderr) == ({"tools", "forked", "image", ESCAPING}, "")


def test_arguments_are_always_an_object_and_exact(export):
    expected = [{"n": HUGE}, {"invalid_json": '{"n": '}, {"invalid_json": '{"n": NaN}'}]
    row = by_group(export("chat", "--format=sft"))["odd"]
    calls = [call for message in row["messages"] for call in message.get("tool_calls", ())]
    assert [call["function"]["arguments"] for call in calls] == expected
    assert row["model_wrote"][:4] == [False, True, False, False]
    steps = by_group(export("chat", "--format=atif", "--images=i"))["odd"]["steps"]
    assert [call["arguments"] for step in steps for call in step.get("tool_calls", ())] == expected


def test_sft_loads_with_datasets_and_goes_through_a_chat_template(export, runs, tmp_path):
    datasets = pytest.importorskip("datasets", reason="needs rollmesh[data]")
    transformers = pytest.importorskip("transformers", reason="needs rollmesh[local]")
    export("chat", "--format=sft", "-o", file := tmp_path / "sft.jsonl")
    file.write_text(file.read_text().replace(str(HUGE), "7"))  # `datasets` stops at 64 bits
    rows = list(map(json.loads, file.read_text().splitlines()))
    loaded = datasets.Dataset.from_json("sft.jsonl", cache_dir=str(tmp_path / "cache"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(runs[0] / "tokenizer")

    def text(row):
        return tokenizer.apply_chat_template(row["messages"], row["tools"], tokenize=False)

    assert list(map(text, loaded)) == list(map(text, rows))
    assert '{"name": "count", "arguments": {"n": 3}}' in text(by_group(loaded)["tools"])


def test_sft_is_replayed_as_it_was(export, cluster, tmp_path):
    rows = export("chat", "--format=sft")
    export("chat", "--format=sft", "-o", "sft.jsonl")
    taskset = {"id": "replay", "source": str(tmp_path / "sft.jsonl")}
    run = cluster.client.create_run(taskset=taskset, feed={}, concurrency=1)
    assert len(list(run.groups(until_idle=True))) == len(rows)
    again = invoke("export", cluster.store, "--run", run.id, "--format=sft").stdout.splitlines()
    for row, replayed in zip(rows, map(json.loads, again), strict=True):
        assert all(row[name] == replayed[name] for name in ("messages", "tools", "reward"))


def outline(trajectory):
    return [(step["source"], step["message"]) for step in trajectory["steps"]]


@pytest.mark.parametrize("name", ["tokens", "chat"])
def test_atif_has_every_trace_and_every_reply(export, name):
    rows = by_group(export(name, "--format=atif", "--images=images"))
    assert set(rows) == set(TASKS)
    tools, step = rows["tools"], rows["tools"]["steps"][1]
    assert (tools["extra"]["reward"], tools["subagent_trajectories"]) == (1, None)
    assert (step["reasoning_content"], step["llm_call_count"]) == ("Hm.", 1)
    assert [(r["source_call_id"], r["content"]) for r in step["observation"]["results"]] == [
        (call["tool_call_id"], call["function_name"]) for call in step["tool_calls"]
    ]

    title, dead_end = rows["forked"]["subagent_trajectories"]
    assert outline(title) == [("user", "A title?"), ("agent", "1")]
    assert outline(dead_end) == [("user", "A dead end?"), ("agent", "1")]
    assert title["extra"]["forks_after"] is None
    place = {"trajectory_id": "forked.0-1", "step_id": 2, "node": 2}
    assert dead_end["extra"]["forks_after"] == place

    replacement, (original,) = rows["guarded"]["steps"][2], rows["guarded"]["subagent_trajectories"]
    assert (replacement["message"], replacement["is_copied_context"]) == ("[password]", True)
    assert outline(original) == [("agent", "hunter2")]
    (unseen,) = rows["endless"]["steps"][-1]["observation"]["results"]
    assert unseen["extra"] == {"unanswered": True}
    for group, phase in (("unscorable", "scoring"), ("unready", "setup")):
        extra = rows[group]["extra"]
        assert (extra["reward"], extra["failure"]["phase"]) == (None, phase)


def test_atif_has_each_replys_tokens_and_only_the_last_prompt(export):
    steps = by_group(export("tokens", "--format=atif", "--images=i"))["endless"]["steps"]
    sample = by_group(export("tokens", "--format=samples"))["endless"]
    *earlier, last = metrics = [step["metrics"] for step in steps[1:]]
    assert last["prompt_token_ids"] + last["completion_token_ids"] == sample["token_ids"]
    assert not any("prompt_token_ids" in each for each in earlier)
    for each, span in zip(metrics, sample["sampled_spans"], strict=True):
        assert each["prompt_tokens"] == span["start"]
        assert each["completion_token_ids"] == sample["token_ids"][span["start"] : span["end"]]
        assert each["logprobs"] == sample["logprobs"][span["start"] : span["end"]]


def test_atif_in_a_folder_stays_inside_it(export, tmp_path):
    export("chat", "--format=atif", "-o", "a/b/out")
    out = tmp_path / "a/b/out"
    assert len(list(out.glob("*.json"))) == len(list(tmp_path.rglob("*.json"))) == len(TASKS)
    _, saved, linked = json.loads((out / "image.0-1.json").read_text())["steps"][0]["message"]
    assert saved["source"] == {"media_type": "image/png", "path": f"images/{PNG_HASH}.png"}
    assert (out / saved["source"]["path"]).read_bytes() == PNG
    assert linked["source"]["media_type"] == "image/jpeg"
    ids = ["a/b", "a:b", "a_b", "A_b", ".a", "..", "-a", "a" * 200, "a" * 201]
    names = [file_name(id).lower() for id in ids]
    assert len(set(names)) == len(ids) and not any(n[0] in ".-" or len(n) > 128 for n in names)


@needs_agents
async def test_harbors_validator_accepts_atif_and_rejects_a_broken_one(export, tmp_path):
    python = await bundles.installed(Terminus.bundle) / "bin/python"

    def complaint(path):
        argv = [python, "-m", "harbor.utils.trajectory_validator", path]
        result = subprocess.run(argv, capture_output=True, text=True)
        return result.returncode and result.stderr

    export("tokens", "--format=atif", "-o", "tokens")
    export("chat", "--format=atif", "-o", "chat")
    paths = [*tmp_path.glob("tokens/*.json"), tmp_path / "chat/odd.0-1.json"]
    assert [complaint(path) for path in paths] == [0] * (len(TASKS) + 1)

    (tmp_path / f"tokens/images/{PNG_HASH}.png").unlink()
    assert "does not exist" in complaint("tokens/image.0-1.json")
    broken = tmp_path / "tokens/tools.0-1.json"
    broken.write_text(broken.read_text().replace('"source_call_id":"', '"source_call_id":"x'))
    assert "not found in step 2" in complaint(broken)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "taken"], "taken exists"),
        (["-o", "."], "exists"),
        (["-o", "taken/below"], "Cannot write taken/below"),
        (["--format=atif", "-o", "taken"], "no empty folder"),
        (["--format=atif", "-o", "."], "no empty folder"),
        (["--format=atif", "-o", "out.jsonl"], "Add --images DIR"),
        (["--format=samples", "-o", "out.jsonl"], "gives no tokens"),
        (["-o", "out.csv"], "Use FILE.jsonl"),
        (["--format=sft", "-o", "out.parquet"], "holds samples or episodes"),
        (["--format=sft", "--min-reward=nan"], "must be a number"),
        (["--format=sft", "--images=i"], "--images is for"),
        (["--min-reward=0"], "is for --format sft"),
    ],
)
def test_a_refused_export_changes_no_file(export, tmp_path, flags, message):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(InputError, match=message):
        export("chat", *flags)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken": "mine"}


def test_a_file_that_appears_during_an_export_is_kept(tmp_path):
    with pytest.raises(InputError, match="exists"), new_file(tmp_path / "out"):
        (tmp_path / "out").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
