"""`rollmesh validate`: each task is played once by doing nothing, and once by its solution."""

import json
import math
import shlex
import shutil
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rollmesh import v1 as pb
from rollmesh.cli.evaluate import Evaluation, plan
from rollmesh.cli.launcher import launch
from rollmesh.cli.report import labelled, showing_progress
from rollmesh.cli.spec import Spec
from rollmesh.cli.summary import KINDS, ROUNDING, Summary
from rollmesh.coordinator.engines.replay import IDLE, SOLUTION
from rollmesh.coordinator.feed import GROUP_PREFIX
from rollmesh.core import settings
from rollmesh.core.errors import InputError
from rollmesh.core.hooks import NO_SOLUTION
from rollmesh.core.keys import key_variables

MAX_PRINTED = 20
_SERVICES = ("coordinator", "taskset", "harness", "scoring", "runtime")
_MAY_SOLVE = (pb.HOOK_KIND_SOLUTION, pb.HOOK_KIND_PLAY)  # a play may make tasks that have one


@dataclass(frozen=True)
class Problem:
    task: str
    run: str
    episode: str
    message: str


class Findings:
    def __init__(self, full_marks: float | None) -> None:
        self.problems: list[Problem] = []
        self.invalid: set[str] = set()
        self.tasks = self.solved = 0
        self._full_marks = full_marks
        self._idle_rewards: dict[str, float] = {}

    def add(self, run: str, event: pb.Event) -> None:
        """Every ending of the idle run comes first."""
        ended = event.episode_ended
        if run == SOLUTION and ended.failure.message.endswith(NO_SOLUTION):
            return
        self.tasks += run == IDLE
        self.solved += run == SOLUTION
        if message := self._complaint(run, _place(event), ended):
            self.invalid.add(_place(event))
            self.problems.append(Problem(ended.task_key, run, event.episode_id, message))
        elif run == IDLE:
            self._idle_rewards[_place(event)] = ended.reward

    def _complaint(self, run: str, place: str, ended: pb.EpisodeEnded) -> str:
        who = "Doing nothing" if run == IDLE else "The solution"
        if ended.status != pb.STATUS_SCORED:
            phase = settings.short_name(pb.Phase, ended.failure.phase)
            return f"{who} failed in {phase}: {ended.failure.message}"
        full = _sum_of_weights(ended) if self._full_marks is None else self._full_marks
        earned = f"{who} earns {ended.reward:g} of {full:g} ({', '.join(_rewards(ended))})"
        if (ended.reward >= full - ROUNDING) == (run == IDLE):
            return f"{earned}."
        if run == SOLUTION and ended.reward <= self._idle_rewards.get(place, -math.inf):
            return f"{earned}, which is no more than doing nothing."
        return ""


def validate(
    given: dict[str, Any], folder: Path | None, full_marks: float | None, *, as_json: bool
) -> int:
    """Returns the exit code. The runs are kept if a folder is named, or they show a problem."""
    wanted = {name: value for name, value in given.items() if not _is_for_a_model(name)}
    job = plan(wanted | {"model.engine": IDLE, "feed.group_size": 1}, folder, None, resume=False)
    findings, existed = Findings(full_marks), job.folder.exists()
    try:
        _play_both(job, findings)
    finally:
        if not (existed or findings.problems or (folder and findings.tasks)):
            shutil.rmtree(job.folder, ignore_errors=True)
    report = {
        "tasks": findings.tasks,
        "valid": findings.tasks - len(findings.invalid),
        "without_solution": findings.tasks - findings.solved,
        "problems": list(map(asdict, findings.problems)),
        "output": str(job.folder) if job.folder.exists() else None,
    }
    print(json.dumps(report) if as_json else _text(report))
    return 1 if findings.problems else 0


def _is_for_a_model(name: str) -> bool:
    """Such settings are passed over, so that one file serves both `eval` and `validate`."""
    return settings.IN_A_SEAT.sub("", name).startswith(("model.", "sampling."))


def _play_both(job: Evaluation, findings: Findings) -> None:
    options, summary = Spec(store=str(job.folder), resume=False), Summary(pass_reward=1)
    with launch(dict.fromkeys(_SERVICES), options, key_variables(job.config)) as stack:
        stack.start(_SERVICES)
        with (
            stack.connect() as client,
            showing_progress(summary, job.config.feed.tasks) as update,
        ):
            idle = client.create_run(IDLE, **job.settings)
            unfed = job.settings | {"feed": None, "model": {"engine": SOLUTION}}
            solution = client.create_run(SOLUTION, **unfed)
            for event in idle.events(kinds=KINDS, until_idle=True):
                summary.add(event)
                update()
                task = event.group_submitted.task
                if any(hook.kind in _MAY_SOLVE for hook in task.hooks):
                    solution.submit([task], ids=[_place(event)])
                if event.HasField("episode_ended"):
                    findings.add(IDLE, event)
            for event in solution.events(kinds=["episode_ended"], until_idle=True):
                findings.add(SOLUTION, event)
            if error := idle.state().feed.error:
                raise InputError(error)


def _place(event: pb.Event) -> str:
    """That of its task in the taskset, since two tasks may have one key."""
    return event.group_id.removeprefix(GROUP_PREFIX)


def _sum_of_weights(ended: pb.EpisodeEnded) -> float:
    """What the episode would earn if each reward gave 1, and no penalty gave anything."""
    rewarded = [trace for trace in ended.traces if trace.HasField("reward")]
    counted = [trace for trace in rewarded if trace.trainable] or rewarded
    return statistics.fmean(sum(max(s.weight, 0) for s in trace.scores) for trace in counted)


def _rewards(ended: pb.EpisodeEnded) -> Iterator[str]:
    for score in (s for trace in ended.traces for s in trace.scores if s.HasField("weight")):
        yield f"{score.name} {score.value:g}" + f", its floor: {score.error}" * score.floored


def _text(report: dict[str, Any]) -> str:
    problems, unsolved = report["problems"], report["without_solution"]
    rows = [
        ("tasks", f"{report['valid']:,} of {report['tasks']:,} valid"),
        (
            "warning",
            f"{unsolved:,} have no @solution to show that they can be done" * bool(unsolved),
        ),
        *(("problem", f"{each['task']}: {each['message']}") for each in problems[:MAX_PRINTED]),
        ("", f"and {len(problems) - MAX_PRINTED:,} more" * (len(problems) > MAX_PRINTED)),
    ]
    for first in problems[:1]:
        command = ["rollmesh", "show", report["output"], "--run", first["run"], first["episode"]]
        rows.append(("see", shlex.join(command)))
    return labelled(rows)
