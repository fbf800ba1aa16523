"""Where hooks have made the agent's history differ from the model's, and how.

The agent goes on sending what it wrote and what it received. The model must go on seeing what
hooks made of that, and the denied turns that the agent never heard of.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from rollmesh import v1 as pb
from rollmesh.coordinator.echo import echo_key, reasoning_fits
from rollmesh.core.errors import InputError


@dataclass(eq=False)
class Step:
    """One message of the agent's history."""

    sent: pb.Message
    parent: "Step | None"
    rewritten: pb.Message | None = None
    hidden: Sequence[pb.Message] = ()
    """What the model saw before it, and the agent did not."""
    is_new: bool = False
    """No hook has seen it yet."""
    number: int = 0
    """From 1, once it is remembered."""
    children: dict[Hashable, list["Step"]] = field(default_factory=dict)


class AgentView:
    def __init__(self) -> None:
        self._replies = {0: Step(pb.Message(), None)}
        self._rewrites: dict[Hashable, pb.Message | None] = {}
        self._count = 0

    def reply(self, node: int) -> Step:
        """As the agent received it. 0 is the start."""
        if node not in self._replies:
            raise InputError(f"`after` must be the node of an earlier reply, which {node} is not.")
        return self._replies[node]

    def recall(self, after: int, messages: Sequence[pb.Message]) -> list[Step]:
        """A step for each of a request's messages."""
        start = self.reply(after)
        steps = steps_to(_follow(start, messages), start)
        replied = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=-1)
        for message in messages[len(steps) :]:
            step, key = Step(message, steps[-1] if steps else start), echo_key(message)
            # After a compaction or a new system prompt, an old message turns up in a new place.
            if len(steps) < replied and key in self._rewrites:
                step.rewritten = self._rewrites[key]
            else:
                step.is_new = message.role in ("user", "tool")
            steps.append(step)
        return steps

    def remember(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.parent and not step.number:
                key = echo_key(step.sent)
                step.parent.children.setdefault(key, []).append(step)
                if step.is_new:
                    self._rewrites[key] = step.rewritten or self._rewrites.get(key)
                step.is_new, step.number = False, self._count + 1
                self._count += 1

    def remember_reply(self, node: int, step: Step) -> None:
        self.remember([step])
        self._replies[node] = step


def steps_to(last: Step, start: Step | None = None) -> list[Step]:
    steps = []
    while last is not start and last.parent:
        steps.append(last)
        last = last.parent
    return steps[::-1]


def _follow(start: Step, messages: Sequence[pb.Message]) -> Step:
    """The end of the longest history that says the same, and of those the newest."""
    matches = [start]
    for message in messages:
        key = echo_key(message)
        alike = (child for step in matches for child in step.children.get(key, ()))
        if not (further := [step for step in alike if reasoning_fits(message, step.sent)]):
            break
        matches = further
    return max(matches, key=lambda step: step.number)
