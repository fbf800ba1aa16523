"""Running a task's intercepts and stops on one request or one reply."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, SandboxDied, SandboxOverran, explain
from rollmesh.core.exchange import Request, Response
from rollmesh.core.hooks import REQUEST_SUBJECTS, Hook
from rollmesh.core.signatures import place_of
from rollmesh.core.trace import path_to
from rollmesh.workers.hooks import Caller


class StopAs(Exception):
    """Raised by a hook that stands for several stops. The argument is the stop reason."""


class _Stop(Exception):
    pass


async def intercept(
    caller: Caller, hooks: Sequence[Hook], moment: pb.Intercept
) -> list[pb.Intervention]:
    review = _Review(caller, hooks)
    try:
        await (review.reply(moment.reply) if moment.reply else review.request(moment))
    except _Stop:
        pass
    except SandboxDied:  # the policy's doing, and a guard that cannot run lets nothing pass
        review.done.append(pb.Intervention(hook="sandbox_died", kind=pb.INTERVENTION_KIND_STOP))
    except SandboxOverran as error:
        raise Failed(pb.FAILURE_KIND_TIMEOUT, explain(error)) from None
    return review.done


class _Review:
    """Each hook sees what those before it left."""

    def __init__(self, caller: Caller, hooks: Sequence[Hook]) -> None:
        self.done: list[pb.Intervention] = []
        self._caller, self._hooks = caller, hooks

    async def request(self, moment: pb.Intercept) -> None:
        known = path_to(self._caller.trace.nodes, moment.parent)
        messages = [*(node.message for node in known), *moment.messages]
        if not messages or max(moment.new, default=0) >= len(messages):
            raise InputError("A request needs a message, and one at each position in `new`.")
        for hook in (each for each in self._hooks if each.subject in REQUEST_SUBJECTS):
            request = Request(messages, moment.new)
            if await self._call(hook, request, messages[-1], len(messages) - 1) is not None:
                raise _misuse(hook, "must return nothing. To rewrite, edit `request.new` in place.")
            for position, after in request.edits().items():
                before = messages[position]
                if position not in moment.new or _frame(after) != _frame(before):
                    raise _misuse(hook, "may change only the content and images of `request.new`.")
                self._note(hook, pb.INTERVENTION_KIND_REWRITE, position, before, after)
                messages[position] = after

    async def reply(self, node: int) -> None:
        trace = self._caller.trace
        call = next((each for each in reversed(trace.calls) if each.node == node), None)
        if not call or node > len(trace.nodes):
            raise InputError(f"The job has not been sent the reply {node}, with its call, as news.")
        reply = trace.nodes[node - 1].message
        for hook in (each for each in self._hooks if each.subject == pb.SUBJECT_RESPONSE):
            response = Response(copy.copy(reply), call.finish_reason == pb.FINISH_REASON_LENGTH)
            returned = await self._call(hook, response, reply, 0)
            after = _as_reply(hook, response.message if returned is None else returned)
            if after != reply:
                after.provider_json = ""  # it would still say what the model said
                for index, added in enumerate(after.tool_calls):
                    added.id = added.id or f"hook{node % 1000:03}{index:02}"
                self._note(hook, pb.INTERVENTION_KIND_REPLACE, 0, reply, after)
                reply = after
        for position in range(len(reply.tool_calls)):
            await self._tool_call(reply, position)

    async def _tool_call(self, reply: pb.Message, position: int) -> None:
        call = self._caller.trace.in_own_name(reply.tool_calls[position])
        for hook in (each for each in self._hooks if each.subject == pb.SUBJECT_TOOL_CALL):
            reason = await self._call(hook, given := copy.copy(call), reply, position)
            if given != call or not isinstance(reason, str | None) or reason == "":
                raise _misuse(hook, "must leave the call as it is, and return a reason or None.")
            if reason:
                result = pb.Message(role="tool", tool_call_id=call.id, content=reason)
                return self._note(hook, pb.INTERVENTION_KIND_DENY, position, reply, result)
        return None

    async def _call(self, hook: Hook, subject: object, about: pb.Message, position: int) -> object:
        try:
            result = await self._caller.call(hook, subject=subject)
        except StopAs as stop:
            self._note(
                replace(hook, name=str(stop)), pb.INTERVENTION_KIND_STOP, position, about, None
            )
            raise _Stop from None
        if hook.kind == pb.HOOK_KIND_STOP and isinstance(result, str):
            raise _misuse(hook, f"must return true or false, not the text {result!r:.80}.")
        if hook.kind == pb.HOOK_KIND_STOP and result:
            self._note(hook, pb.INTERVENTION_KIND_STOP, position, about, None)
            raise _Stop
        return None if hook.kind == pb.HOOK_KIND_STOP else result

    def _note(
        self,
        hook: Hook,
        kind: pb.InterventionKind,
        position: int,
        before: pb.Message,
        after: pb.Message | None,
    ) -> None:
        self.done.append(
            pb.Intervention(
                hook=hook.name, kind=kind, position=position, before=before, after=after
            )
        )


def _frame(message: pb.Message) -> tuple[object, ...]:
    return message.role, message.tool_call_id, message.reasoning, len(message.tool_calls)


def _as_reply(hook: Hook, value: object) -> pb.Message:
    reply = pb.Message(role="assistant")
    if isinstance(value, str):
        reply.content = value
    elif isinstance(value, pb.Message) and value.role in ("", reply.role) and not value.images:
        reply.MergeFrom(value)
    else:
        raise _misuse(hook, f"must return text, an assistant's message or None, not {value!r:.80}.")
    return reply


def _misuse(hook: Hook, complaint: str) -> InputError:
    return InputError(f"{place_of(hook.function)} {complaint}")
