"""A trace as hooks and rewards see it."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, SupportsFloat

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.settings import json_object

_PREFIX = r"(?:mcp__[\w-]+__|task_)"  # what agents put before an MCP server's tools


class Trace:
    """One agent's conversation. Where it has branches, "the" conversation is the final reply's."""

    def __init__(self, proto: pb.Trace) -> None:
        self.proto = proto
        self.info: dict[str, Any] = json_object(proto.info_json, "info_json")
        """Anything in JSON that is worth keeping with the trace."""
        self.recorded: dict[str, pb.Score] = {}

    @property
    def seat(self) -> str:
        return self.proto.seat

    @property
    def scores(self) -> dict[str, float]:
        """For `play`: the rewards and metrics so far, before weights."""
        return {each.name: each.value for each in self._scores if each.HasField("value")}

    @property
    def reward(self) -> float:
        """For `play`: the weighted sum of the rewards so far."""
        return sum(each.weight * each.value for each in self._scores)

    @property
    def _scores(self) -> list[pb.Score]:
        given = self.proto.scores
        if is_floored(self.proto):
            return list(given)
        return [
            *(each for each in given if each.name not in self.recorded),
            *self.recorded.values(),
        ]

    @property
    def messages(self) -> list[pb.Message]:
        """From the prompt to the last reply, as the model saw them."""
        return [node.message for node in final_path(self.proto)]

    @property
    def replies(self) -> list[pb.Message]:
        """Everything that the model wrote, on any branch, in order."""
        return [node.message for node in self.nodes if node.sampled or node.replayed]

    @property
    def last_reply(self) -> str:
        """The text of the model's last message, without its reasoning; empty if there is none."""
        if self.proto.HasField("answer"):
            return self.proto.answer
        return self.nodes[final_node(self.proto) - 1].message.content if self.nodes else ""

    @property
    def tool_calls(self) -> list[pb.ToolCall]:
        """All that the model proposed, denied or not, named as `in_own_name` does."""
        return [self.in_own_name(call) for reply in self.replies for call in reply.tool_calls]

    def in_own_name(self, call: pb.ToolCall) -> pb.ToolCall:
        """A copy. A task's tool has the name that the task gave it, whatever an agent calls it."""
        offered, name = call.name, call.name
        if offered not in (tools := self.proto.task_tools):
            ours = (each for each in tools if re.fullmatch(_PREFIX + re.escape(each), offered))
            name = max(ours, key=len, default=offered)
        return pb.ToolCall(id=call.id, name=name, arguments=call.arguments)

    @property
    def nodes(self) -> Sequence[pb.Node]:
        return self.proto.nodes

    @property
    def calls(self) -> Sequence[pb.ModelCall]:
        return self.proto.calls

    @property
    def usage(self) -> pb.Usage:
        return self.proto.usage

    @property
    def stop_reason(self) -> str:
        return self.proto.stop_reason

    @property
    def truncated(self) -> bool:
        return self.proto.truncated

    @property
    def unanswered(self) -> Sequence[pb.Message]:
        """The new messages of a request that a limit or a stop kept from the model."""
        return self.proto.unanswered

    @property
    def interventions(self) -> Sequence[pb.Intervention]:
        return self.proto.interventions

    def record_reward(self, name: str, value: SupportsFloat, weight: float = 1.0) -> None:
        """For the live task, when a reward needs what only it has. The last of a name stands."""
        score = pb.Score(name=name, value=finite(value), weight=finite(weight), recorded=True)
        self.recorded[name] = score

    def record_metric(self, name: str, value: SupportsFloat) -> None:
        self.recorded[name] = pb.Score(name=name, value=finite(value), recorded=True)

    def info_json(self) -> str:
        try:
            return json.dumps(self.info, allow_nan=False) if self.info else ""
        except (TypeError, ValueError) as error:
            raise InputError(f"trace.info must hold only JSON values: {error}") from None


def is_floored(trace: pb.Trace) -> bool:
    """The policy kept `finalize` or `play` from finishing, so the floor is its only score."""
    return any(score.floored and score.recorded for score in trace.scores)


def final_node(trace: pb.Trace) -> int:
    """The reply that ends the agent's own conversation; 0 if there is none."""
    if trace.final_node > len(trace.nodes):
        raise InputError(f"The trace's final_node is {trace.final_node}, which it does not have.")
    return trace.final_node or len(trace.nodes)


def final_path(trace: pb.Trace) -> list[pb.Node]:
    return path_to(trace.nodes, final_node(trace))


def path_to(nodes: Sequence[pb.Node], leaf: int) -> list[pb.Node]:
    path, newest = [], len(nodes)
    while leaf:
        if leaf > newest:  # a node that is its own ancestor would make a path without end
            raise InputError(f"The trace has no node {leaf}, or has it after its child.")
        path.append(nodes[leaf - 1])
        leaf, newest = path[-1].parent, leaf - 1
    return path[::-1]


def finite(value: object) -> float:
    if not isinstance(value, SupportsFloat) or not math.isfinite(float(value)):
        raise InputError(f"Expected a finite number or a bool, not {value!r:.80}.")
    return float(value)
