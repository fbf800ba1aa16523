"""The examples of tools, each played well and badly by a scripted model."""

import asyncio
import json
import re

import pytest
from mcp.server import MCPServer

from rollmesh import v1 as pb
from rollmesh.testing import Answer
from rollmesh_environments.deepwiki import LANGUAGES
from rollmesh_environments.glossary import MEANINGS
from rollmesh_environments.wiki_search import Wiki, read, wiki_search
from tests.grading.support import by_reference
from tests.support.mcp_servers import serving
from tests.support.runs import assert_failed, assert_scored, play, play_all
from tests.support.sandboxes import ISOLATING

PASSAGES = [
    {"passage": "The Orlen bridge was opened in 1874."},
    {"passage": "Bridges in Tessaly are painted green."},
    {"passage": "Marrowick exports lanterns."},
]
QUESTIONS = [{"question": "When did the Orlen bridge open?", "answer": 1874}]


def use(tool, **arguments):
    return Answer(tool_calls=[(tool, json.dumps(arguments))])


def last_text(call):
    return call.messages[-1][1]


@pytest.mark.parametrize("runtime", ISOLATING)
def test_glossary(new_run, model, runtime):
    def look_up(call):
        word = re.search(r"'(\w+)'", call.prompt)[1]
        return last_text(call) if call.turn else use("look_up", word=word)

    run = new_run(taskset="glossary", runtime=runtime)
    (task,) = run.tasks(limit=1)
    model.script = look_up
    assert_scored(play(run, task), 1)

    model.script = lambda call: " ".join(MEANINGS) if call.turn else use("look_up", word="cat")
    played = play(run, task)
    assert_scored(played, 0)
    assert played.tool_results == ["The glossary has no entry for 'cat'."]


def test_scratchpad_keeps_concurrent_episodes_apart(new_run, model):
    all_have_written = asyncio.Barrier(8)

    async def write_then_read(call):
        if call.turn == 0:
            return use("write_note", title="code", text=call.prompt.split()[1])
        if call.turn == 1:
            await all_have_written.wait()
            return use("read_notes")
        return last_text(call)

    model.script = write_then_read
    run = new_run(taskset="scratchpad")
    tasks = list(run.tasks(limit=8))
    codes = [json.loads(task.data_json)["code"] for task in tasks]
    assert len(set(codes)) == 8
    for code, played in zip(codes, play_all(run, tasks), strict=True):
        assert played.tool_results == ["Kept.", f"code: {code}"]
        assert_scored(played, 1)

    # The same task again starts with no notes, and saying the code is not enough.
    model.script = lambda call: codes[0] if call.turn else use("read_notes")
    played = play(run, tasks[0])
    assert played.tool_results == ["It is empty."]
    assert_scored(played, 0)


@pytest.fixture
def corpus(tmp_path):
    files = {}
    for name, rows in {"passages": PASSAGES, "questions": QUESTIONS}.items():
        files[name] = str(path := tmp_path / f"{name}.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return files


def test_wiki_search(new_run, model, corpus, tmp_path):
    def script(query, judge=by_reference):
        def answer(call):
            if call.body.get("model") == "judge":
                return judge(call)
            return last_text(call) if call.turn else use("search", query=query, limit=1)

        return answer

    run = new_run(taskset={"id": "wiki-search", **corpus}, judge="judge", retries={"episode": 0})
    (task,) = run.tasks(limit=1)
    model.script = script('"Opening" of the bridges AND Orlen*')
    played = play(run, task)
    assert played.tool_results == [PASSAGES[0]["passage"]]
    assert_scored(played, 1)

    (tmp_path / "passages.jsonl").unlink()  # so the index cannot be built a second time
    model.script = script("lantern")
    played = play(run, task)
    assert played.tool_results == [PASSAGES[2]["passage"]]
    assert_scored(played, 0)

    model.script = script("Orlen", judge=lambda call: "Perhaps correct")
    assert_failed(play(run, task), pb.FAILURE_KIND_MODEL, pb.PHASE_SCORING, "cannot be read")


async def test_wiki_search_reads_a_hugging_face_dataset(corpus, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets", reason="it needs the `data` extra")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": f"{name}.jsonl"}]}
        for name in corpus
    ]
    (tmp_path / "README.md").write_text(f"---\n{json.dumps({'configs': configs})}\n---\n")
    (task,) = wiki_search(f"hf:{tmp_path}:passages:test", f"hf:{tmp_path}:questions:test")
    assert (task.prompt, task.answer) == (QUESTIONS[0]["question"], "1874")
    task.wiki.setup()
    assert await task.wiki.search("green") == PASSAGES[1]["passage"]


async def test_wiki_search_takes_any_query_and_names_a_bad_source(corpus):
    (wiki := Wiki(passages=corpus["passages"])).setup()
    for query in ("", '"(*', "NEAR NOT", "_", "\0"):
        assert await wiki.search(query) == "No passage has any of those words."
    with pytest.raises(ValueError, match="row 1 has no 'question'"):
        next(read(corpus["passages"], "question"))
    with pytest.raises(ValueError, match="hf:NAME:CONFIG:SPLIT"):
        next(read("hf:owner/name", "question"))


def test_deepwiki(new_run, model):
    server = MCPServer("a stand-in for DeepWiki")

    @server.tool()
    def ask_question(repoName: str, question: str) -> str:
        return f"**Language:** {LANGUAGES[repoName]}"

    def ask(call):
        name = re.search(r"\w+/\w+", call.prompt)[0]
        return last_text(call) if call.turn else use("ask_question", repoName=name, question="?")

    with serving(server.streamable_http_app()) as base:
        run = new_run(taskset={"id": "deepwiki", "url": f"{base}/mcp"})
        (task,) = run.tasks(limit=1)
        model.script = ask
        played = play(run, task)
        assert_scored(played, 1)
        assert played.scores["tool_calls"].value == 1
        model.script = lambda call: "Not Python. Language: Perl"
        assert_scored(play(run, task), 0)
    assert_failed(play(run, task), pb.FAILURE_KIND_TASK, pb.PHASE_SETUP, f"{base}/mcp")
