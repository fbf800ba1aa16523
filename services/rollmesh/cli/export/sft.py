"""One conversation for each scored, trainable trace, for supervised training."""

import sys
from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.cli.export.conversations import Conversation, conversations, is_reply
from rollmesh.cli.export.rows import Row, arguments_of, is_broken, tool_row
from rollmesh.cli.stored import StoredRun
from rollmesh.core.messages import message_to_dict


def sft_rows(stored: StoredRun, min_reward: float | None) -> Iterator[Row]:
    """Only the final reply's conversation: other branches may be dead ends or side requests."""
    doubtful = 0
    for episode in stored.episodes():
        for trace in episode.ended.traces if episode.ended.status == pb.STATUS_SCORED else ():
            final = next(conversations(trace), None) if trace.trainable else None
            if final is None or (min_reward is not None and trace.reward < min_reward):
                continue
            doubtful += any(n.message.role == "assistant" and not _is_own(n) for n in final.nodes)
            yield {
                "run": stored.run.id,
                "group": episode.event.group_id,
                "episode": episode.event.episode_id,
                "trace": trace.id,
                "seat": trace.seat,
                "mix_name": episode.mix_name,
                "task_key": episode.ended.task_key,
                "reward": trace.reward,
                "stop_reason": trace.stop_reason,
                "truncated": trace.truncated,
                **_transcript(trace, final),
            }
    if doubtful:
        print(
            f"rollmesh: In {doubtful:,} rows, an assistant message is not the model's own, or has "
            "broken tool arguments. `model_wrote` is false there.",
            file=sys.stderr,
        )


def _transcript(trace: pb.Trace, final: Conversation) -> Row:
    return {
        "messages": [_message(node.message) for node in final.nodes],
        "tools": list(map(tool_row, final.tools)),
        "model_wrote": list(map(_is_own, final.nodes)),
        "replies_left_out": sum(map(is_reply, trace.nodes)) - sum(map(is_reply, final.nodes)),
    }


def _is_own(node: pb.Node) -> bool:
    return is_reply(node) and not any(map(is_broken, node.message.tool_calls))


def _message(message: pb.Message) -> Row:
    """Chat templates take arguments as an object, and would quote a string once more."""
    row = message_to_dict(message)
    for written, call in zip(row.get("tool_calls", ()), message.tool_calls, strict=True):
        written["function"]["arguments"] = arguments_of(call)
    return row
