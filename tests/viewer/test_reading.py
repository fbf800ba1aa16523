"""What the viewer makes of stores and coordinators, with no browser."""

import json
import math
import shutil
import socket
import time
import urllib.error
import urllib.request

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, NotFound
from rollmesh.core.trace import path_to
from rollmesh.viewer.catalog import Memory
from rollmesh.viewer.comparison import critical_t
from rollmesh.viewer.episodes import read_attempts, read_group
from rollmesh.viewer.figures import histogram
from rollmesh.viewer.graph import lanes_of
from rollmesh.viewer.markup import title
from rollmesh.viewer.sources import Server, Store
from rollmesh.viewer.table import Filter
from tests.support.cluster import rollmesh
from tests.support.runs import play_all, task
from tests.viewer.conftest import TASKS, viewing
from tests.viewer.test_pages import graded


@pytest.fixture(params=["live", "stored"])
def source(request, cluster):
    is_live = request.param == "live"
    return Server(cluster.address("coordinator")) if is_live else Store(str(cluster.store))


def rewards(memory, **filters):
    return [row.reward for row in memory.select(Filter(**filters)).rows]


def fetch(viewer, path):
    request = urllib.request.Request(
        f"{viewer.origin}/{path}", headers={"Cookie": f"rollmesh_viewer={viewer.key}"}
    )
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


def test_a_log_read_a_little_at_a_time_gives_the_same_rows(source, new_run):
    run = new_run(taskset=TASKS)
    graded(run, "0", "oops", "1", size=2)
    wanted, memory, progress = Filter(search="OOPS"), Memory(source, run.id), []
    while (selection := memory.select(wanted, deadline=time.monotonic())).progress < 1:
        progress.append(selection.progress)
    assert len(progress) > 10 and progress == sorted(set(progress))
    assert selection.rows == Memory(source, run.id).select(wanted).rows
    assert [row.status for row in selection.rows] == ["failed", "failed"]


def test_rescoring_and_pruning_are_followed(source, new_run, tmp_path):
    run = new_run(taskset=shutil.copy(TASKS, tmp_path))
    graded(run, "1")
    between = run.state().last_seq
    graded(run, "2")
    memory = Memory(source, run.id)
    assert rewards(memory) == [1, 2]

    file = tmp_path / "tasks.py"
    file.write_text(file.read_text().replace("return float(", "return -float("))
    list(run.rescore())
    assert rewards(memory) == [-1, -2]
    gone, kept = memory.select(Filter()).rows
    (attempt,) = read_attempts(source, run.state(), kept.id)
    assert (attempt.ended.reward, [each.reward for each in attempt.earlier]) == (-2, [2])

    run.ack(between)
    run.prune()
    assert rewards(memory) == [-2]
    with pytest.raises(NotFound, match="pruned"):
        read_group(source, run.state(), gone.group_id)


def test_an_event_too_large_for_a_message_is_read_whole(source, new_run):
    run, prompt = new_run(engine="chat", taskset=TASKS), "x" * 1_200_000 + " needle\n1"
    play_all(run, [task("Graded", prompt)])
    (row,) = Memory(source, run.id).select(Filter(search="needle")).rows
    (attempt,) = read_attempts(source, run.state(), row.id)
    assert attempt.ended.traces[0].nodes[0].message.content == prompt


def test_listed_events_are_those_that_were_watched(source, new_run):
    run = new_run(taskset=TASKS)
    graded(run, "0", "1", size=2)
    watched = list(run.events(until_idle=True))
    last = watched[-1]

    def listed(**wanted):
        pages = source.pages(pb.ListEventsRequest(run_id=run.id, **wanted))
        return [event for page in pages for event in page]

    assert listed() == watched
    assert listed(after=3, kinds=["node"]) == [e for e in watched[3:] if e.HasField("node")]
    assert listed(after=2**64 - 1) == []
    kinds = [event.WhichOneof("kind") for event in listed(group_id=last.group_id)]
    assert kinds == ["group_submitted", "group_ended"]
    episode = f"{last.group_id}.1"
    assert listed(episode_id=episode) == [e for e in watched if e.episode_id == episode]
    with pytest.raises(InputError, match="Did you mean 'node'"):
        listed(kinds=["nodes"])


def test_compare_pairs_tasks_and_never_counts_a_failure_as_zero(cluster, new_run):
    a, b, other = (new_run(taskset=TASKS, seed=seed) for seed in (1, 2, 3))
    graded(a, "0", "0", "0.5", "1", size=2)
    graded(b, "0.5", "oops", "0.5", "1", keys=["task-2", "task-3", "task-1", "task-0"])
    graded(other, "1", keys=["another"])

    done = rollmesh("compare", a.id, b.id, "--store", cluster.store, "--json")
    figures = json.loads(done.stdout)
    margin = 4.302653 * 0.5 / math.sqrt(3)
    assert figures["interval"] == pytest.approx([0.5 - margin, 0.5 + margin])
    assert [(t["key"], t["a"], t["b"]) for t in figures["tasks"]] == [
        ("task-0", 0, 1),
        ("task-1", 0, 0.5),
        ("task-2", 0.5, 0.5),
    ]
    assert (figures["a"]["unpaired_tasks"], figures["b"]["unscored_episodes"]) == (1, 1)
    assert figures["settings"] == {"seed": {"a": 1, "b": 2}}

    server = "--server", cluster.address("coordinator")
    assert (
        "+0.500, 95% interval -0.742 to +1.742" in rollmesh("compare", a.id, b.id, *server).stdout
    )
    refused = rollmesh("compare", a.id, other.id, *server)
    assert refused.returncode == 2 and "No task was scored in both" in refused.stderr
    assert "--store" in rollmesh("compare", cluster.store, cluster.store).stderr


@pytest.mark.parametrize(
    ("tasks", "verdict"), [(5, "Too few tasks changed"), (6, "B scores higher")]
)
def test_a_few_tasks_that_agree_prove_nothing(cluster, new_run, tasks, verdict):
    a, b = new_run(taskset=TASKS), new_run(taskset=TASKS)
    graded(a, *["0"] * tasks)
    graded(b, *["1"] * tasks)
    assert verdict in rollmesh("compare", a.id, b.id, "--store", cluster.store).stdout


def test_a_folder_of_runs_shows_new_ones_copies_and_what_is_broken(model, tmp_path):
    first = tmp_path / "first"
    done = rollmesh("eval", TASKS, "--base-url", model.url, "-o", first, "--json")
    run_id = json.loads(done.stdout)["run"]
    with viewing(tmp_path) as viewer:
        assert "Reward distribution" in fetch(viewer, "")[1]
        shutil.copytree(first, tmp_path / "second")
        (tmp_path / "broken").mkdir()
        (tmp_path / "broken/rollmesh.db").write_text("not a database, " * 100)
        listing = fetch(viewer, "")[1]
        assert f"{run_id}~2 in {tmp_path}/second" in listing and "Cannot open" in listing
        assert "One task is too few" in fetch(viewer, f"compare?a={run_id}&b={run_id}~2")[1]
    assert "One task is too few" in rollmesh("compare", first, tmp_path / "second").stdout


def test_a_bad_address_gets_its_reason(live, new_run):
    run = new_run(taskset=TASKS)
    run.submit([task("Graded", "1")], ids=["g"])
    for path, status, reason in [
        ("run", 400, "run: Field required"),
        ("run?run=nope", 404, "There is no run"),
        (f"run?run={run.id}&sort=__class__", 400, "sort: Input should be"),
        (f"run?run={run.id}&min_reward=nan", 400, "finite number"),
        (f"run?run={run.id}&page={10**30}", 200, "Advantage"),
        (f"group?run={run.id}&id=nope", 404, "no group"),
        (f"episode?run={run.id}&id=g.7", 404, "no episode"),
        (f"episode?run={run.id}&id=g.0&node=-4&trace=9&attempt=9&show=tokens", 200, "Episode g.0"),
        (f"image?run={run.id}&sha256=00", 404, "no blob"),
    ]:
        answer = fetch(live, path)
        assert answer[0] == status and reason in answer[1], path


def test_view_says_why_it_cannot_start(cluster, tmp_path):
    assert "holds no stored run" in rollmesh("view", tmp_path).stderr
    assert "does not answer" in rollmesh("view", "--server", f"unix:{tmp_path}/none").stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "Cannot listen" in rollmesh("view", cluster.store, "--listen", address).stderr


@pytest.mark.parametrize(
    ("freedom", "tabled"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042), (1000, 1.962)]
)
def test_critical_values_are_those_of_the_tables(freedom, tabled):
    assert round(critical_t(freedom), 3) == tabled


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_a_bins_range_selects_just_what_it_counts(values):
    bins = histogram(values)
    assert sum(each.size for each in bins) == len(values)
    for each in bins:
        assert sum(each.low <= value <= each.high for value in values) == each.size


@given(st.lists(st.integers(0, 30), max_size=30))
def test_every_node_is_drawn_once_and_beside_its_parent(choices):
    nodes = [pb.Node(id=id, parent=choice % id) for id, choice in enumerate(choices, 1)]
    lanes = lanes_of(nodes)
    assert sorted(node.id for lane in lanes for node in lane.nodes) == [n.id for n in nodes]
    for lane in lanes:
        assert path_to(nodes, lane.nodes[-1].id)[lane.depth :] == lane.nodes
        above = [0] if lane.parent is None else [node.id for node in lanes[lane.parent].nodes]
        assert lane.nodes[0].parent in above


def test_a_run_is_named_by_its_taskset_and_the_file_that_it_reads(source, new_run, tmp_path):
    (rows := tmp_path / "qa.csv").write_text("prompt,answer\nYes?,yes\n")
    runs = new_run(taskset=str(rows)), new_run(taskset=TASKS), new_run(taskset="arithmetic")
    assert [title(source.run(run.id)) for run in runs] == ["data:qa.csv", "tasks.py", "arithmetic"]
