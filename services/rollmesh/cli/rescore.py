"""`rollmesh rescore`."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rollmesh import v1 as pb
from rollmesh.cli.launcher import launch
from rollmesh.cli.mirror import SERVER_FILE, Mirror
from rollmesh.cli.report import showing_progress, summary_text
from rollmesh.cli.spec import Spec
from rollmesh.cli.stored import open_run
from rollmesh.cli.summary import Summary
from rollmesh.coordinator.store import is_url
from rollmesh.core.errors import InputError
from rollmesh.core.keys import key_variables
from rollmesh_client import Client, Run

_SERVICES = ("coordinator", "taskset", "scoring", "runtime")


def rescore(
    store: str,
    run_id: str | None,
    given: dict[str, Any],
    server: str | None,
    pass_reward: float,
    *,
    as_json: bool,
) -> int:
    """Returns the exit code."""
    name = "the database" if is_url(store) else store
    with open_run(store, run_id) as stored:
        state, before, summary = stored.run, Summary(pass_reward), Summary(pass_reward)
        for event in stored.endings():
            before.add(event)
    if not before.statuses.total():
        raise InputError(f"The run in {name} has no finished episode to score.")
    began, kept = time.monotonic(), 0
    with _serving(store, state, server) as run:
        with showing_progress(summary, before.statuses.total()) as update:
            for event in run.rescore(**given):
                summary.add(event)
                traces = event.episode_rescored.traces
                kept += sum(score.recorded for trace in traces for score in trace.scores)
                update()
        number = run.state().rescorings
    figures = {"run": state.id, "output": name, **summary.as_dict(), "rescoring": number}
    figures |= {"earlier_reward_mean": before.reward.value, "kept_scores": kept}
    figures["seconds"] = time.monotonic() - began
    print(json.dumps(figures) if as_json else summary_text(figures))
    return 0 if figures["scored"] == figures["episodes"] else 1


@contextmanager
def _serving(store: str, state: pb.Run, server: str | None) -> Iterator[Run]:
    """A copy of a server's run is rescored there, and then brought up to date."""
    folder = Path(store)
    is_copy = not is_url(store) and (folder / SERVER_FILE).exists()
    if is_copy:
        server = server or (folder / SERVER_FILE).read_text()
    if server:
        with Client(server) as client:
            yield (run := client.run(state.id))
            if is_copy:
                with closing(Mirror(folder, server, client)) as mirror:
                    mirror.catch_up(run, state.last_seq)
        return
    keys = key_variables(state.config)
    with launch(dict.fromkeys(_SERVICES), Spec(store=store, resume=False), keys) as stack:
        stack.start(_SERVICES)
        with stack.connect() as client:
            yield client.run(state.id)
