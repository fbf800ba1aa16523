"""The taskset `verifiers`, each of whose tasks plays one of a package's."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

import pydantic

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError
from rollmesh.core.packing import MAX_KEY_CHARS
from rollmesh.ecosystems.verifiers import mirror, package
from rollmesh.ecosystems.verifiers.rollout import USUAL_SECONDS, check_task
from rollmesh.ecosystems.verifiers.runtime import Destroyed
from rollmesh.ecosystems.verifiers.stage import Stage, current


class Episode(rm.Task):
    env_json: str
    """Their `[env]` table."""
    data: pydantic.JsonValue = None
    """The task's, if that is all there is to it. If not, it is found again by its position."""
    position: int = 0
    hash: str = ""

    async def play(self, agents: rm.Agents) -> None:
        await self._play(agents, None)

    async def _play(self, agents: rm.Agents, judge: rm.Judge | None) -> None:
        loaded = await asyncio.to_thread(package.load, self.env_json)
        if self.data is None:
            task = await asyncio.to_thread(loaded.task_at, self.position, self.hash)
        else:
            task = loaded.task_from(self.data)
        async with loaded.serving():
            current.set(stage := Stage(agents, judge, self.seats))
            episode = await loaded.env.run_episode(task, loaded.context)
        if stage.failures:
            raise stage.failures[0]
        if stage.death or not episode.ok:
            raise _why_it_failed(episode, stage)
        if sorted(trace.id for trace in episode.traces) != sorted(stage.traces):
            raise InputError("The env must leave exactly one trace for each agent that it ran.")
        for theirs in episode.traces:
            mirror.take_scores(theirs, stage.traces[theirs.id])


def _why_it_failed(episode: Any, stage: Stage) -> Exception:
    """After SandboxDied, the trainable traces take their floor."""
    errors = [*episode.errors, *(error for trace in episode.traces for error in trace.errors)]
    if stage.death or (errors and errors[0].type == Destroyed.__name__):
        return stage.death or rm.SandboxDied(errors[0].message)
    kind = pb.FAILURE_KIND_TIMEOUT if episode.is_timeout else pb.FAILURE_KIND_TASK
    return Failed(kind, errors[0].message if errors else "The env marked a trace as failed.")


class JudgedEpisode(Episode):
    async def play(self, agents: rm.Agents, judge: rm.Judge) -> None:  # type: ignore[override]
        await self._play(agents, judge)


@rm.taskset
def verifiers(
    module: str, env: dict[str, Any] | None = None, judged: bool | None = None
) -> Iterator[Episode]:
    """`env` is verifiers' table of that name. `judged` says whether the package asks a judge."""
    table = (env or {}).get("taskset", {})
    if not isinstance(table, dict) or "id" in table:
        raise InputError("taskset.env.taskset holds the package's own settings, and no id.")
    env_json = json.dumps((env or {}) | {"taskset": table | {"id": module}}, sort_keys=True)
    loaded = package.load(env_json)
    asyncio.run(loaded.note_who_trains())
    cls = JudgedEpisode if (loaded.has_judge if judged is None else judged) else Episode
    for position, task in enumerate(loaded.env.taskset):
        check_task(task)
        data, key = loaded.data_of(task), task.key
        prompt = task.data.prompt
        yield cls(
            id=key if len(key) <= MAX_KEY_CHARS else task.hash,
            prompt=prompt if isinstance(prompt, str) else [],  # for people to read
            env_json=env_json,
            **({"position": position, "hash": task.hash} if data is None else {"data": data}),
            seats=loaded.seats,
            limits=_limits(task, loaded.env),
            skills=[],
        )


def _limits(task: Any, env: Any) -> dict[str, float]:
    """Between two agents come one's `finalize` and scoring, and the next one's `setup`."""
    timeouts = [task.data.timeout, *(agent.timeout for agent in env._agent_specs.values())]
    stages = ("finalize", "scoring", "setup")
    longest = (max(getattr(each, stage) or 0 for each in timeouts) for stage in stages)
    return {"hook_seconds": 60 + sum(seconds or USUAL_SECONDS for seconds in longest)}
