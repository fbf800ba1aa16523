"""Messages as the steps of an ATIF trajectory."""

import itertools
from pathlib import PurePosixPath

from rollmesh import v1 as pb
from rollmesh.cli.export.files import IMAGE_SUFFIXES, ImageFolder
from rollmesh.cli.export.rows import Row, arguments_of, fields
from rollmesh.core.errors import InputError
from rollmesh.core.messages import Part, parts_of
from rollmesh.core.trace import final_path

_MEDIA_TYPES = {suffix: kind for kind, suffix in IMAGE_SUFFIXES.items()} | {".jpeg": "image/jpeg"}


class Steps:
    def __init__(self, images: ImageFolder | None) -> None:
        self.rows: list[Row] = []
        self._images = images
        self._callers: dict[str, Row] = {}

    def add(self, node: pb.Node, call: pb.ModelCall | None) -> Row:
        """Returns the step that holds it."""
        step = self._add(node.message, {"node": node.id})
        if call:
            step |= {"llm_call_count": 1, "metrics": _metrics(node, call)}
        elif node.message.role == "assistant":  # it came with the prompt, or from a hook
            step["is_copied_context"] = True
        return step

    def add_last_prompt(self, trace: pb.Trace) -> None:
        """A prompt is the whole history, so one on every step would grow with turns squared."""
        *history, reply = final_path(trace)
        if any(reply.mask):
            opening = reply.token_ids[: -sum(reply.mask)]
            ids = [*(id for node in history for id in node.token_ids), *opening]
            self.rows[-1]["metrics"]["prompt_token_ids"] = ids

    def add_unanswered(self, trace: pb.Trace) -> None:
        for message in trace.unanswered:
            self._add(message, {"unanswered": True})

    def _add(self, message: pb.Message, extra: Row) -> Row:
        if message.role == "tool":
            return self._observe(message, extra)
        source = "agent" if message.role == "assistant" else message.role
        step = self._step(source, self._content(message)) | {"extra": extra}
        self.rows.append(step)
        if source == "agent" and message.reasoning:
            step["reasoning_content"] = message.reasoning
        if source == "agent" and message.tool_calls:
            step["tool_calls"] = [
                {"tool_call_id": c.id, "function_name": c.name, "arguments": arguments_of(c)}
                for c in message.tool_calls
            ]
            self._callers |= {call.id: step for call in message.tool_calls}
        return step

    def _observe(self, message: pb.Message, extra: Row) -> Row:
        """ATIF has no tool role: a result belongs to the step that called, and to no other."""
        result = {"content": self._content(message), "extra": extra}
        if step := self._callers.get(message.tool_call_id):
            result["source_call_id"] = message.tool_call_id
        else:
            result["extra"] = extra | {"tool_call_id": message.tool_call_id}
            self.rows.append(step := self._step("system", ""))
        step.setdefault("observation", {"results": []})["results"].append(result)
        return step

    def _step(self, source: str, content: str | list[Row]) -> Row:
        return {"step_id": len(self.rows) + 1, "source": source, "message": content}

    def _content(self, message: pb.Message) -> str | list[Row]:
        return list(map(self._part, parts_of(message))) if message.images else message.content

    def _part(self, part: Part) -> Row:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if part.url:
            path = part.url
        elif self._images:
            path = self._images.save(part.data, part.media_type)
        else:
            raise InputError("The run has images, which ATIF keeps in files. Add --images DIR.")
        # ATIF takes only four types, and an address may not tell which it is.
        if media_type := _MEDIA_TYPES.get(PurePosixPath(path.partition("?")[0]).suffix.lower()):
            return {"type": "image", "source": {"media_type": media_type, "path": path}}
        return {"type": "text", "text": f"[image: {path}]"}


def _metrics(node: pb.Node, call: pb.ModelCall) -> Row:
    described = fields(call)
    return {
        "prompt_tokens": call.usage.prompt_tokens,
        "completion_tokens": call.usage.completion_tokens,
        "completion_token_ids": list(itertools.compress(node.token_ids, node.mask)) or None,
        "logprobs": node.logprobs[:] or None,
        "extra": {
            k: described[k] for k in ("finish_reason", "logprob_kind", "sampling", "versions")
        },
    }
