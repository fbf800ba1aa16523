"""One row for each episode that has ended, with all that is stored of it."""

from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.cli.export.rows import Row, fields, outcome, tool_row, verbatim
from rollmesh.cli.stored import StoredRun
from rollmesh.core.messages import message_to_dict
from rollmesh.core.trace import Trace, final_path

_MARKS = ("no_variance", "incomplete", "stale")


def episode_rows(stored: StoredRun) -> Iterator[Row]:
    for episode in stored.episodes():
        event, ended, group = episode.event, episode.ended, episode.group
        yield {
            "run": stored.run.id,
            "group": event.group_id,
            "episode": event.episode_id,
            **outcome(ended),
            "stop_reason": next((trace.stop_reason or None for trace in ended.traces), None),
            "attempts": event.attempt,
            "timing": fields(ended.timing),
            "policy_version": ended.policy_version if ended.HasField("policy_version") else None,
            **{mark: getattr(group, mark) if group else None for mark in _MARKS},
            "mix_name": episode.mix_name,
            "task_key": ended.task_key,
            "task": verbatim(episode.task_json),
            "traces": [_trace(trace, episode.advantage(trace)) for trace in ended.traces],
            "earlier": [
                outcome(each) | {"scores": [fields(s) for t in each.traces for s in t.scores]}
                for each in episode.earlier
            ],
        }


def _trace(trace: pb.Trace, advantage: float | None) -> Row:
    path = final_path(trace)
    return {
        "id": trace.id,
        "seat": trace.seat,
        "trainable": trace.trainable,
        "model": trace.model,
        "harness": trace.harness,
        "task": verbatim(trace.task_json) if trace.task_json else None,
        "reward": trace.reward if trace.HasField("reward") else None,
        "advantage": advantage,
        "stop_reason": trace.stop_reason or None,
        "truncated": trace.truncated,
        "scores": list(map(fields, trace.scores)),
        "info": verbatim(trace.info_json),
        "artifacts": list(map(fields, trace.artifacts)),
        "usage": fields(trace.usage),
        "messages": [message_to_dict(node.message) for node in path],
        "tools": list(map(tool_row, path[0].tools if path else ())),
        "unanswered": list(map(message_to_dict, trace.unanswered)),
        "last_reply": Trace(trace).last_reply,
        "agent_error": trace.agent_error or None,
        "interventions": list(map(fields, trace.interventions)),
        "judge_calls": list(map(fields, trace.judge_calls)),
        "nodes": list(map(fields, trace.nodes)),
        "calls": list(map(fields, trace.calls)),
    }
