"""The task that the guide ports, in both forms."""

from rollmesh.testing import Answer
from tests.support.sandboxes import needs_agents
from tests.test_docs import blocks
from tests.verifiers.support import PACKAGES, play_through


@needs_agents
def test_the_port_earns_what_the_package_does(new_run, offline_cluster, model, tmp_path):
    theirs, ours = blocks("docs/verifiers.md", "python")
    assert theirs.partition("\n")[2] == (PACKAGES / theirs.split()[1]).read_text()
    (tmp_path / "ported.py").write_text(ours)
    replies = {"strawberry": "1", "cherry": Answer("1", finish_reason="length"), "pear": "0"}
    model.script = lambda call: replies[call.prompt.removeprefix("How often is 'e' in ")[1:-2]]

    package = new_run("letters", {"taskset": {"letter": "e"}})
    port = offline_cluster.client.create_run(
        taskset={"id": str(tmp_path / "ported.py"), "letter": "e"}, model={"endpoints": [model.url]}
    )
    for run in (package, port):
        assert [played.trace.reward for played in play_through(run)] == [1, 0.9, 0.1]
