"""Their rollout, with our harness in it, and our rules for what is scored and what fails."""

import inspect
from dataclasses import replace
from typing import Any

import verifiers.v1 as vf
from verifiers.v1 import rollout

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.ecosystems.verifiers.harness import Seating
from rollmesh.ecosystems.verifiers.runtime import SandboxConfig
from rollmesh.ecosystems.verifiers.stage import RUNS_MODEL, current, refusal, root_cause

# For `finalize`, and then for scoring, where the package sets no time. Theirs would have no end.
USUAL_SECONDS = 280.0


class Rollout(rollout.Rollout):
    def __init__(
        self,
        *,
        task: Any,
        harness: Any,
        ctx: Any,
        runtime_config: Any,
        timeouts: Any,
        limits: Any,
        has_user: bool = False,
        **others: Any,
    ) -> None:
        is_as_seated = ctx.model == RUNS_MODEL and not ctx.sampling.model_dump(exclude_none=True)
        if not (is_as_seated and isinstance(runtime_config, SandboxConfig)):
            raise refusal("an agent that its code makes", "Declare it in the env's config.")
        check_task(task)
        self._stage = current.get()
        # Our own limits leave out the wait for the model, and mark the trace as truncated.
        seating = Seating(
            harness.config, has_user=has_user, turns=limits.max_turns, seconds=timeouts.agent
        )
        finalize, scoring = timeouts.finalize or USUAL_SECONDS, timeouts.scoring or USUAL_SECONDS
        needed_by = type(task).__name__ if task.NEEDS_CONTAINER else ""
        is_used = bool(needed_by or others.get("collect_artifacts")) or _uses_runtime(task)
        if needed_by and (borrowed := others.get("runtime")):
            borrowed.check_isolation(needed_by)
        wanted = {"is_used": is_used, "isolation_needed_by": needed_by}
        super().__init__(
            task=task,
            harness=seating,
            ctx=ctx,
            runtime_config=runtime_config.model_copy(update=wanted),
            timeouts=replace(timeouts, agent=None, finalize=finalize, scoring=scoring),
            limits=replace(limits, max_turns=None),
            has_user=has_user,
            **others,
        )
        seating.attach(self._session)
        agent = self.trace.agent
        if agent.trainable != self._stage.seats[agent.name].trainable:
            raise refusal(f"a seat, {agent.name!r}, that is trainable in only some episodes")

    def fail(self, error: Exception) -> None:
        cause = root_cause(error)
        if not (isinstance(cause, rm.SandboxDied) and self.runtime.has_had_an_agent):
            self._stage.fail(error)
        elif self._has_played:
            return self._give_floor("sandbox_died")
        else:
            self._stage.death = cause
        return super().fail(error)  # type: ignore[no-any-return]

    def timeout(self, stage: str) -> None:
        """They score what is left, whoever was slow. We do if it was a command, after the agent."""
        super().timeout(stage)
        if not (self._has_played and self.runtime.was_interrupted):
            late = f"The {stage} of {type(self.task).__name__} ran out of time."
            self._stage.fail(Failed(pb.FAILURE_KIND_TIMEOUT, late))
        elif stage == "scoring":
            self._give_floor("scoring_timeout")
        self.runtime.was_interrupted = False

    @property
    def _has_played(self) -> bool:
        ours = self._stage.traces.get(self.trace.id)
        return bool(ours and ours.nodes)

    def _give_floor(self, why: str) -> None:
        """As they count a reward that never came."""
        rewards = self.trace.rewards
        for name in [name for name in rewards if rewards[name] is None] or [why]:
            self.trace.record_reward(name, 0)
        self.trace.info["floored"] = why


def check_task(task: Any) -> None:
    if task.data.agent_user is not None:
        raise refusal("`agent_user`, since the agent and the task's code share one user")
    check_toolsets(task.toolsets(task.config))


def check_toolsets(toolsets: list[Any]) -> None:
    for toolset in (each for each in toolsets if not each.config.url):
        name, runtime = type(toolset).__name__, toolset.config.runtime
        if getattr(toolset.config, "colocated", False):
            raise refusal(f"the tool server {name} inside the sandbox", "Set `colocated` to false.")
        if not isinstance(runtime, vf.SubprocessConfig):
            instead = "Set its `runtime.type` to subprocess, or give its `url`."
            raise refusal(f"a {runtime.type!r} runtime for the tool server {name}", instead)


def _uses_runtime(task: Any) -> bool:
    names = ("setup", "finalize", "score")
    own = [getattr(task, n) for n in names if getattr(type(task), n) is not getattr(vf.Task, n)]
    own += [*task.hooks("reward"), *task.hooks("metric"), *(j.score for j in task.plugged_judges())]
    takes_it = any("runtime" in inspect.signature(function).parameters for function in own)
    return takes_it or bool(task.runtime_env())
