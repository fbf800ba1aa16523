"""`rollmesh eval`: a run that feeds itself, watched until it is idle."""

import json
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollmesh import v1 as pb
from rollmesh.cli.launcher import Stack, launch
from rollmesh.cli.mirror import SERVER_FILE, Mirror
from rollmesh.cli.report import showing_progress, summary_text
from rollmesh.cli.spec import Spec
from rollmesh.cli.summary import KINDS, Summary
from rollmesh.cli.terminal import harmless
from rollmesh.coordinator.store import open_reader
from rollmesh.coordinator.store.sqlite import FILE_NAME
from rollmesh.core import settings
from rollmesh.core.errors import InputError, Unavailable
from rollmesh.core.ids import new_run_id
from rollmesh.core.keys import key_variables
from rollmesh.core.seats import has_play
from rollmesh.core.specs import needs_sandbox


@dataclass(frozen=True)
class Evaluation:
    run_id: str
    settings: dict[str, Any]
    config: pb.RunConfig
    folder: Path
    server: str | None


def plan(
    given: dict[str, Any], folder: Path | None, server: str | None, *, resume: bool
) -> Evaluation:
    stored = _stored_runs(folder) if folder else []
    if resume:
        if not folder:
            raise InputError("--resume needs -o DIR, the folder that the evaluation wrote.")
        if len(stored) != 1:
            raise InputError(f"{folder} holds {len(stored)} runs, and --resume needs exactly one.")
        if (folder / SERVER_FILE).exists():
            server = server or (folder / SERVER_FILE).read_text()
        elif server:
            raise InputError(f"The run in {folder} did not use a server, so leave out --server.")
        # What is not given again stays as it was. The coordinator refuses what differs.
        run_id, given = stored[0].id, settings.flatten(stored[0].config) | given
    elif stored:
        raise InputError(f"{folder} already holds a run. Add --resume, or choose another folder.")
    else:
        run_id, given = new_run_id(), {"feed.split": "eval"} | given
    nested = settings.nest(given)
    config = settings.build(pb.RunConfig, nested)
    if not (config.taskset.id or config.mix):
        raise InputError("Name a taskset: rollmesh eval TASKSET. `rollmesh list` shows some.")
    if config.taskset.id.endswith(".toml"):
        raise InputError(f"To read settings from a file, use --config {config.taskset.id}")
    if config.feed.HasField("max_unacked_groups"):
        raise InputError(
            "feed.max_unacked_groups is for trainers: an evaluation acknowledges none."
        )
    if config.feed.repeat and not config.feed.tasks:
        raise InputError("With feed.repeat, an evaluation would never end. Give -n.")
    return Evaluation(run_id, nested, config, folder or Path("runs") / run_id, server)


def evaluate(job: Evaluation, pass_reward: float, *, as_json: bool) -> int:
    """Returns the exit code."""
    summary, began, existed = Summary(pass_reward), time.monotonic(), job.folder.exists()
    state = None
    try:
        state = _on_server(job, summary) if job.server else _locally(job, summary)
    except KeyboardInterrupt:
        pass
    finally:
        started = bool(_stored_runs(job.folder))
        if not started and not existed:
            shutil.rmtree(job.folder, ignore_errors=True)
    if not started:
        return 1
    _catch_up(job, summary)

    figures = {"run": job.run_id, "output": str(job.folder), **summary.as_dict()}
    figures |= {"seconds": time.monotonic() - began, "interrupted": state is None}
    if summary.submitted or state is None:
        print(json.dumps(figures) if as_json else summary_text(figures), flush=True)
    if state is None:
        again = f"rollmesh eval --resume -o {shlex.quote(str(job.folder))}"
        print(f"Stopped. Finished episodes are kept. To go on: {again}", file=sys.stderr)
        return 1
    if state.feed.error:
        if not summary.submitted and not existed:
            shutil.rmtree(job.folder)
        raise (Unavailable if figures["failed"] else InputError)(state.feed.error)
    return 0 if figures["scored"] == figures["episodes"] else 1


def _locally(job: Evaluation, summary: Summary) -> pb.Run:
    config, model = job.config, job.config.model
    names = ["coordinator", "taskset", "harness", "scoring"]
    names += ["policy"] * model.name.startswith("local:")
    options = Spec(store=str(job.folder), model=model.name, resume=False)
    with launch(dict.fromkeys([*names, "runtime"]), options, key_variables(config)) as stack:
        harnesses = {config.harness.id, *(seat.harness.id for seat in config.seats.values())}
        may_need_sandboxes = config.HasField("runtime") or bool(harnesses - {"", "chat"})
        stack.start(names + ["runtime"] * may_need_sandboxes)
        with stack.connect() as client:
            run = client.create_run(job.run_id, **job.settings)
            events = run.events(kinds=[*KINDS, "invitation"], until_idle=True)
            _follow(job, summary, _starting_runtime_on_demand(stack, events))
            return run.state()


def _starting_runtime_on_demand(stack: Stack, events: Iterable[pb.Event]) -> Iterator[pb.Event]:
    for event in events:
        task = event.group_submitted.task
        if needs_sandbox(task, solving=True) or has_play(task):  # which may make any task
            stack.start(["runtime"])
            stack.wait_until_ready()
        yield event


def _on_server(job: Evaluation, summary: Summary) -> pb.Run:
    from rollmesh_client import Client

    with (
        Client(job.server) as client,
        closing(Mirror(job.folder, job.server or "", client)) as mirror,
    ):
        copied = max((run.last_seq for run in _stored_runs(job.folder)), default=0)
        if copied:
            _catch_up(job, summary)
            client.run(job.run_id).state()  # or another server would start the run afresh
        run = client.create_run(job.run_id, **job.settings)
        try:
            events = mirror.copy(run.update(paused=False), run.events(copied, until_idle=True))
            with closing(events):
                _follow(job, summary, events)
        except KeyboardInterrupt:
            run.update(paused=True)
            raise
        return run.state()


def _follow(job: Evaluation, summary: Summary, events: Iterable[pb.Event]) -> None:
    feed, began = job.config.feed, time.time()
    with showing_progress(summary, feed.tasks * (feed.group_size or 1)) as update:
        for event in events:
            summary.add(event)
            if event.notice and event.time > began - 1:
                print(harmless(event.notice), file=sys.stderr)
            if event.HasField("invitation") and event.time > began - 1:
                access = f"{event.invitation.base_url} {event.invitation.key}"
                print(f"Join {event.episode_id} with: {access}", file=sys.stderr, flush=True)
            update()


def _catch_up(job: Evaluation, summary: Summary) -> None:
    with open_reader(job.folder) as reader:
        for event in reader.events(job.run_id, KINDS, summary.seq):
            summary.add(event)


def _stored_runs(folder: Path) -> list[pb.Run]:
    if not (folder / FILE_NAME).is_file():
        return []
    with open_reader(folder) as reader:
        return reader.runs()
