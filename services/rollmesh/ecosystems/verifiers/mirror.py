"""Filling their trace from ours, and taking their scores back."""

import json
import math
from typing import Any

import pydantic_core
import verifiers.v1 as vf
from verifiers.v1 import graph
from verifiers.v1.dialects import parse_message
from verifiers.v1.trace import ModelCall

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.messages import message_to_dict

_THEIR_NAMES = {"turn_limit": "max_turns", "token_limit": "max_output_tokens"}
_THEIR_TOKEN_LIMITS = ("max_input_tokens", "max_output_tokens", "max_total_tokens")
_NO_STOP = ("completed", "not_asked", "reply_limit", "context_limit")


class Mirror:
    """Their graph is one of messages, so it does not fork where only our tokens do.

    It also has a replaced reply's replacement as the sampled message, where ours has both.
    """

    def __init__(self, session: Any) -> None:
        self._session, self._theirs = session, session.trace
        self.places: dict[int, int | None] = {0: None}
        """Each of our nodes' index among theirs."""
        self._known: dict[tuple[object, ...], int] = {}
        self._tool_names: dict[str, str] = {}
        self._calls = 0

    def catch_up(self, ours: rm.Trace, replaced: dict[int, Any] | None = None) -> None:
        replaced = replaced or {}
        for node in ours.nodes[len(self.places) - 1 :]:
            self._add(node, replaced.get(node.id) or self.message(ours, node.message))
        for call in ours.calls[self._calls :]:
            reason = "stop" if call.node in replaced else finish_reason(ours, call)
            self._theirs.calls.append(
                ModelCall(node=self.places[call.node], finish_reason=reason, usage=usage(call))
            )
        self._calls = len(ours.calls)

    def end_turn(self, ours: rm.Trace) -> None:
        self.catch_up(ours)
        if ours.proto.final_node or ours.proto.HasField("answer"):
            self._theirs.root_reply = ours.last_reply
        if ours.stop_reason == "time_limit":
            self._theirs.record_timeout("agent")
        elif ours.stop_reason and ours.stop_reason not in _NO_STOP:
            self._theirs.stop(_THEIR_NAMES.get(ours.stop_reason, ours.stop_reason))

    def message(self, ours: rm.Trace, message: pb.Message) -> Any:
        if message.role != "assistant":
            typed = parse_message(message_to_dict(message))
            if message.role == "tool":
                typed.name = self._tool_names.get(message.tool_call_id)
            return typed
        calls = [ours.in_own_name(call) for call in message.tool_calls]
        self._tool_names |= {call.id: call.name for call in calls}
        return vf.AssistantMessage(
            content=message.content or None,
            reasoning_content=message.reasoning or None,
            tool_calls=[vf.ToolCall(id=c.id, name=c.name, arguments=c.arguments) for c in calls]
            or None,
        )

    def _add(self, node: pb.Node, message: Any) -> None:
        theirs, parent = self._theirs, self.places[node.parent]
        key = (parent, graph.message_hash(message), *(tool.name for tool in node.tools))
        if node.sampled or key not in self._known:
            self._known[key] = len(theirs.nodes)
            tools = list(map(their_tool, node.tools))
            theirs.tools = list({tool.name: tool for tool in (*theirs.tools, *tools)}.values())
            tokens = {n: list(getattr(node, n)) for n in ("token_ids", "mask", "logprobs")}
            theirs.nodes.append(
                graph.MessageNode(
                    parent=parent, message=message, sampled=node.sampled, tools=tools, **tokens
                )
            )
            self._session.consume_prepared([message])
        self.places[node.id] = self._known[key]


def their_tool(tool: pb.Tool) -> Any:
    parameters = json.loads(tool.parameters_json or "{}")
    return vf.Tool(name=tool.name, description=tool.description, parameters=parameters)


def finish_reason(ours: rm.Trace, call: pb.ModelCall) -> str:
    if call.finish_reason == pb.FINISH_REASON_LENGTH:
        return "length"
    return "tool_calls" if ours.nodes[call.node - 1].message.tool_calls else "stop"


def usage(call: pb.ModelCall) -> Any:
    used = call.usage
    return vf.Usage(prompt_tokens=used.prompt_tokens, completion_tokens=used.completion_tokens)


def take_scores(theirs: Any, ours: rm.Trace) -> None:
    for name, reward in theirs.rewards.items():
        if reward is None or not math.isfinite(reward.score):
            raise InputError(f"The reward {name!r} is {reward and reward.score}, not a number.")
        ours.record_reward(name, reward.score, reward.weight)
    if theirs.agent.trainable and not theirs.rewards:
        ours.record_reward("none", 0)  # an empty sum, which is how an env says that it lost
    ours.proto.truncated |= theirs.stop_condition in _THEIR_TOKEN_LIMITS
    info = dict(theirs.info)
    for name, value in theirs.metrics.items():
        if value is not None and math.isfinite(value):
            ours.record_metric(f"{name}_metric" if name in theirs.rewards else name, value)
        else:
            info.setdefault("metrics_without_a_number", []).append(name)
    as_json = pydantic_core.to_json(info, fallback=repr, inf_nan_mode="null", bytes_mode="base64")
    ours.info |= json.loads(as_json)
