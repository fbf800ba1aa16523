"""The graph of one trace: recognising history, and adding nodes that never change."""

import copy
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from rollmesh import v1 as pb
from rollmesh.coordinator.echo import echo_key, reasoning_fits
from rollmesh.coordinator.rendering.base import Rendering, StoredReply, Tokens
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.messages import ROLES, has_reply
from rollmesh.core.settings import json_object


@dataclass(eq=False, slots=True)
class Vertex:
    """A node with its links. One that is only planned has no id yet, and is nobody's child."""

    node: pb.Node
    parent: "Vertex | None"
    length: int
    """Tokens from the root through this node."""
    reply: StoredReply | None = None
    children: dict[Hashable, list["Vertex"]] = field(default_factory=dict)
    wire: bytes | None = None
    """The node as the run's engine sends it, so that a turn serializes only what is new."""
    replaced: bool = False
    """The agent got another reply in its place, so no history leads through it."""
    unexpanded: Sequence[int] | None = None
    """Its ids before the server expanded its images. They are what is sent on every turn."""
    echo: pb.Message | None = None
    """The message as the agent last sent it back, if that differed."""
    has_images: bool = field(init=False)
    """From the root through this node."""

    def __post_init__(self) -> None:
        self.has_images = bool(self.node.message.images or (self.parent and self.parent.has_images))

    @property
    def sent_ids(self) -> Sequence[int]:
        return self.unexpanded or self.node.token_ids


@dataclass(frozen=True)
class History:
    """A request's whole conversation."""

    tools: Sequence[pb.Tool]
    known: list[Vertex]
    """The leading messages, as far as the graph already has them."""
    messages: list[pb.Message]

    @property
    def new(self) -> list[pb.Message]:
        return self.messages[len(self.known) :]

    @property
    def replies(self) -> list[StoredReply]:
        return [vertex.reply for vertex in self.known if vertex.reply]


@dataclass(frozen=True)
class Prompt:
    """What the model is about to be given. Nothing is added to the graph until it answers."""

    tools: Sequence[pb.Tool]
    path: list[Vertex]
    rendering: Rendering

    @property
    def length(self) -> int:
        """A new image counts in full only once the server has expanded it."""
        return self.path[-1].length + len(self.rendering.generation_prompt.ids)

    @property
    def images(self) -> list[pb.Image]:
        path = self.path if self.path[-1].has_images else ()
        return [image for vertex in path for image in vertex.node.message.images]


class Graph:
    def __init__(self) -> None:
        self.vertices: list[Vertex] = []
        self._roots: dict[Hashable, dict[Hashable, list[Vertex]]] = {}  # by tools, then message

    @property
    def has_tools(self) -> bool:
        return any(vertex.node.tools for vertex in self.vertices)

    def resolve(
        self, after: int, messages: Sequence[pb.Message], tools: Sequence[pb.Tool] | None
    ) -> History:
        """`tools` is None for those of the reply `after`."""
        if after > len(self.vertices) or (after and not self.vertices[after - 1].reply):
            raise InputError(f"`after` must be the node of an earlier reply, which {after} is not.")
        if not after and not messages:
            raise InputError("A request needs at least one message.")
        for message in messages:
            if message.role not in ROLES:
                raise unknown("role", message.role, ROLES)
            if any(image.HasField("blob") for image in message.images):
                raise InputError("An image in a request needs its `data` or a `url`, not a `blob`.")
        known = path_of(self.vertices[after - 1]) if after else []
        inherited = known[0].node.tools if known else ()
        if known and tools is not None and _tools_key(tools) != _tools_key(inherited):
            known, messages = [], [*(vertex.node.message for vertex in known), *messages]
        roots = {} if known else self._roots.get(_tools_key(tools or ()), {})
        last = _follow(known[-1].children if known else roots, messages)
        path = path_of(last) if last else known
        new = messages[len(path) - len(known) :]
        whole = [*(vertex.node.message for vertex in path), *new]
        return History(path[0].node.tools if path else tools or (), path, whole)

    def plan(self, history: History, rendering: Rendering) -> Prompt:
        path = history.known[: rendering.kept]
        for message, tokens in zip(history.messages[len(path) :], rendering.pieces, strict=True):
            node = pb.Node(
                message=message,
                tools=() if path else history.tools,
                token_ids=tokens.ids,
                mask=[False] * len(tokens.ids),
                is_content=tokens.is_content,
            )
            parent = path[-1] if path else None
            path.append(Vertex(node, parent, len(tokens.ids) + (parent.length if parent else 0)))
        return Prompt(history.tools, path, rendering)

    def commit(self, prompt: Prompt, reply: pb.Node) -> list[pb.Node]:
        """Adds what is new of the prompt, and then the reply. Returns the added nodes."""
        count = len(self.vertices)
        kept = prompt.rendering.kept
        parent = prompt.path[kept - 1] if kept else None
        for planned in prompt.path[kept:]:
            planned.parent = parent
            parent = self._twin(planned) or self._add(planned)
        ids = reply.token_ids[len(prompt.rendering.generation_prompt.ids) :]
        stored = StoredReply(len(prompt.path), ids, prompt.rendering.note)
        self._add(Vertex(reply, parent, prompt.path[-1].length + len(reply.token_ids), stored))
        return [vertex.node for vertex in self.vertices[count:]]

    def reply_before_side_requests(self) -> int:
        """0 unless the trace ends in lone requests with no tools, where others had them."""
        if self.has_tools:
            for reply in (vertex for vertex in reversed(self.vertices) if vertex.reply):
                path = path_of(reply)
                if path[0].node.tools or has_reply(v.node.message for v in path[:-1]):
                    return 0 if reply is self.vertices[-1] else reply.node.id
        return 0

    def _siblings(self, vertex: Vertex) -> dict[Hashable, list[Vertex]]:
        if vertex.parent:
            return vertex.parent.children
        return self._roots.setdefault(_tools_key(vertex.node.tools), {})

    def _twin(self, planned: Vertex) -> Vertex | None:
        node = planned.node
        for other in self._siblings(planned).get(echo_key(node.message), ()):
            same = other.node.message == node.message and other.node.token_ids == node.token_ids
            if same and not other.reply:
                return other
        return None

    def _add(self, vertex: Vertex) -> Vertex:
        node, siblings = vertex.node, self._siblings(vertex)
        key = echo_key(node.message)
        if siblings and node.sampled:
            again = any(other.node.sampled for group in siblings.values() for other in group)
            node.fork = pb.FORK_RESAMPLED if again else pb.FORK_HISTORY
        elif node.message.role == "assistant" and any(
            other.replaced for group in siblings.values() for other in group
        ):
            node.fork = pb.FORK_REPLACED
        elif siblings:
            rewritten = any(other.node.message == node.message for other in siblings.get(key, ()))
            node.fork = pb.FORK_TEMPLATE if rewritten else pb.FORK_HISTORY
        elif self.vertices and not vertex.parent:
            node.fork = pb.FORK_TOOLS
        self.vertices.append(vertex)
        siblings.setdefault(key, []).append(vertex)
        node.id, node.parent = len(self.vertices), vertex.parent.node.id if vertex.parent else 0
        return vertex


def without_tokens(history: History) -> Rendering:
    """For a message engine, which renders for itself: all that is known is kept."""
    return Rendering(len(history.known), [Tokens()] * len(history.new), Tokens())


def sampled_node(
    prompt: Prompt,
    message: pb.Message,
    ids: Sequence[int],
    logprobs: Sequence[float],
    kept: pb.KeptSets | None,
    *,
    closed: bool,
) -> pb.Node:
    """`closed` says that the last id ends the turn, which makes it scaffold."""
    opening = prompt.rendering.generation_prompt.ids
    return pb.Node(
        message=message,
        sampled=True,
        token_ids=[*opening, *ids],
        mask=[False] * len(opening) + [True] * len(ids),
        is_content=[False] * len(opening) + [True] * (len(ids) - closed) + [False] * closed,
        logprobs=logprobs,
        kept=kept,
    )


def replayed_node(prompt: Prompt, message: pb.Message, ids: Sequence[int]) -> pb.Node:
    node = sampled_node(prompt, message, ids, (), None, closed=bool(ids))
    node.sampled, node.replayed = False, True
    return node


def path_of(vertex: Vertex | None) -> list[Vertex]:
    path = []
    while vertex:
        path.append(vertex)
        vertex = vertex.parent
    return path[::-1]


def _follow(
    children: dict[Hashable, list[Vertex]], messages: Sequence[pb.Message]
) -> Vertex | None:
    """The end of the longest path that says the same: a sampled one if possible, and the newest."""
    best, candidates = None, [children]
    for message in messages:
        if not any(candidates):
            break
        # An outside agent sends its whole history each turn, mostly just as it did the last time.
        if (only := _only_child(candidates)) and message == (only.echo or only.node.message):
            best, candidates = only, [only.children]
            continue
        key = echo_key(message)
        matches = [
            vertex
            for children in candidates
            for vertex in children.get(key, ())
            if reasoning_fits(message, vertex.node.message) and not vertex.replaced
        ]
        best = max(matches, key=lambda vertex: (bool(vertex.reply), vertex.node.id), default=best)
        candidates = [vertex.children for vertex in matches]
        if only in matches:
            only.echo = copy.copy(message)  # or it would keep its whole request in memory
    return best


def _only_child(candidates: list[dict[Hashable, list[Vertex]]]) -> Vertex | None:
    if len(candidates) == len(candidates[0]) == 1:
        (alike,) = candidates[0].values()
        if len(alike) == 1 and not alike[0].replaced:
            return alike[0]
    return None


def _tools_key(tools: Sequence[pb.Tool]) -> Hashable:
    schemas = (json_object(tool.parameters_json, f"The schema of {tool.name}") for tool in tools)
    return tuple(
        (tool.name, tool.description, json.dumps(schema, sort_keys=True))
        for tool, schema in zip(tools, schemas, strict=True)
    )
