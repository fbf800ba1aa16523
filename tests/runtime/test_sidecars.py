"""A task's `sidecars`, from its taskset's file to its reward."""

import pytest

from rollmesh import v1 as pb
from tests.support.runs import Played, assert_failed, assert_scored
from tests.support.sandboxes import BUSYBOX, needs_docker

TASKSET = f"""
import rollmesh as rm

class Visit(rm.Task):
    image: str = "{BUSYBOX}"
    sidecars: dict[str, rm.Sidecar] = {{"web": rm.Sidecar(dockerfile="web")}}
    needs_shell: bool = True

    def setup(self, sandbox):
        sandbox.sidecar("web").spawn()
        sandbox.exec("until wget -qY off -O- http://web/; do sleep 0.1; done", timeout=60)

    @rm.reward
    async def visited(self, sandbox):
        return "/visited" in (await sandbox.sidecar("web").poll(1)).output

@rm.taskset
def visits():
    yield Visit(prompt="$ wget -qO- http://web/; wget -q http://web/visited\\nDone.")
"""


@pytest.fixture
def play(new_run, tmp_path):
    (tmp_path / "visits.py").write_text(TASKSET)
    (tmp_path / "web").mkdir()
    (tmp_path / "web/Dockerfile").write_text(
        f'FROM {BUSYBOX}\nRUN echo hello > index.html\nCMD ["httpd", "-fvv", "-h", "/"]'
    )

    def play(**settings):
        run = new_run(taskset=str(tmp_path / "visits.py"), feed={"tasks": 1}, **settings)
        return Played(list(run.events(until_idle=True)))

    return play


@needs_docker
def test_a_sidecar_is_built_reached_by_its_name_and_read_by_a_reward(play):
    played = play()
    assert played.tool_results[0].startswith("hello\n")
    assert_scored(played, 1)


def test_a_runtime_without_sidecars_fails_before_any_model_call(play, model):
    played = play(runtime="subprocess")
    assert_failed(played, pb.FAILURE_KIND_SANDBOX, pb.PHASE_SETUP, "cannot give sidecars")
    assert not model.calls
