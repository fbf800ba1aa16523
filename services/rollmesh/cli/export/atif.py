"""One trajectory for each trace, in Harbor's Agent Trajectory Interchange Format."""

import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.cli.export.atif_steps import Steps
from rollmesh.cli.export.conversations import conversations
from rollmesh.cli.export.files import ImageFolder, file_name, new_file, write_lines
from rollmesh.cli.export.rows import Row, fields, outcome, tool_row, verbatim
from rollmesh.cli.stored import StoredEpisode, StoredRun
from rollmesh.core.errors import InputError

SCHEMA_VERSION = "ATIF-v1.8"
_NO_STEPS = {"step_id": 1, "source": "system", "message": "The model never answered."}


def write_folder(stored: StoredRun, folder: Path, images: Path | None) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is no empty folder. Remove it, or choose another.")
    saved = ImageFolder(images.resolve() if images else Path("images"), base=folder)
    for trajectory in trajectories(stored, saved):
        with new_file(folder / f"{file_name(trajectory['trajectory_id'])}.json") as file:
            write_lines([trajectory], file)


def trajectories(stored: StoredRun, images: ImageFolder | None) -> Iterator[Row]:
    config, version = stored.run.config, f"rollmesh {importlib.metadata.version('rollmesh')}"
    unstarted = pb.Trace(id=1, harness=config.harness.id, model=config.model.name)
    for episode in stored.episodes():
        # One that ended before its agent began has no trace, and must not go missing.
        for trace in episode.ended.traces or [unstarted]:
            agent = {"name": trace.harness, "version": version, "model_name": trace.model or None}
            main, *branches = _parts(f"{episode.event.episode_id}-{trace.id}", agent, trace, images)
            yield main | {
                "session_id": f"{stored.run.id}/{episode.event.episode_id}",
                "subagent_trajectories": branches or None,
                "final_metrics": {
                    "total_prompt_tokens": sum(c.usage.prompt_tokens for c in trace.calls),
                    "total_completion_tokens": sum(c.usage.completion_tokens for c in trace.calls),
                    "total_steps": len(main["steps"]),
                },
                "extra": {"run": stored.run.id} | _extra(episode, trace),
            }


def _parts(id: str, agent: Row, trace: pb.Trace, images: ImageFolder | None) -> list[Row]:
    """The final conversation, then what each other one adds, so that no message is there twice."""
    parts: list[Row] = []
    places: dict[int, Row] = {}
    calls = {call.node: call for call in trace.calls}
    for conversation in conversations(trace):
        part_id = f"{id}/{len(parts)}" if parts else id
        shared = [places[node.id] for node in conversation.nodes if node.id in places]
        steps = Steps(images)
        for node in conversation.nodes[len(shared) :]:
            step = steps.add(node, calls.get(node.id))
            places[node.id] = {
                "trajectory_id": part_id,
                "step_id": step["step_id"],
                "node": node.id,
            }
        if not parts:
            steps.add_last_prompt(trace)
            steps.add_unanswered(trace)
        offered = agent | {"tool_definitions": list(map(tool_row, conversation.tools))}
        extra = {"forks_after": shared[-1] if shared else None}
        parts.append(_part(part_id, offered, steps.rows) | {"extra": extra})
    if not parts:
        steps = Steps(images)
        steps.add_unanswered(trace)
        parts.append(_part(id, agent, steps.rows or [_NO_STEPS]))
    return parts


def _part(id: str, agent: Row, steps: list[Row]) -> Row:
    return {"schema_version": SCHEMA_VERSION, "trajectory_id": id, "agent": agent, "steps": steps}


def _extra(episode: StoredEpisode, trace: pb.Trace) -> Row:
    return {
        "group": episode.event.group_id,
        "episode": episode.event.episode_id,
        "trace": trace.id,
        "seat": trace.seat or None,
        **outcome(episode.ended),
        "reward": trace.reward if trace.HasField("reward") else None,
        "advantage": episode.advantage(trace),
        "scores": list(map(fields, trace.scores)),
        "stop_reason": trace.stop_reason or None,
        "truncated": trace.truncated,
        "interventions": [
            {name: fields(each)[name] for name in ("hook", "kind", "node")}
            for each in trace.interventions
        ],
        "info": verbatim(trace.info_json),
        "mix_name": episode.mix_name,
        "task_key": episode.ended.task_key,
        "task": verbatim(trace.task_json or episode.task_json),
    }
