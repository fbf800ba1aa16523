"""A task's reference solution, which answers in the place of a model."""

from collections.abc import Sequence

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, SandboxDied, SandboxOverran, explain
from rollmesh.core.hooks import NO_SOLUTION, Hook
from rollmesh.core.signatures import place_of
from rollmesh.workers.hooks import Caller


async def next_reply(caller: Caller, hooks: Sequence[Hook]) -> pb.Message:
    if not (hook := next((each for each in hooks if each.kind == pb.HOOK_KIND_SOLUTION), None)):
        raise InputError(f"{type(caller.task).__name__} {NO_SOLUTION}")
    try:
        given = await caller.call(hook)
    except (SandboxDied, SandboxOverran) as error:
        raise Failed(pb.FAILURE_KIND_TASK, explain(error)) from None
    match given:
        case None | str():
            return pb.Message(role="assistant", content=given)
        case pb.ToolCall():
            reply = pb.Message(role="assistant", tool_calls=[given])
            reply.tool_calls[0].id = given.id or f"call{len(caller.trace.calls):05}"
            return reply
    raise InputError(
        f"{place_of(hook.function)} must return text, an rm.ToolCall or None, not {given!r:.80}."
    )
