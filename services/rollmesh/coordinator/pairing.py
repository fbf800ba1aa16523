"""Whether a harness and a model can give a task what it needs."""

from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import Engine
from rollmesh.coordinator.rendering.base import Renderer
from rollmesh.core.errors import InputError

_NEEDS = {
    pb.FEATURE_SYSTEM_PROMPT: "a system prompt",
    pb.FEATURE_HISTORY: "a prompt that is more than one user's message",
    pb.FEATURE_IMAGES: "images",
    pb.FEATURE_TOOLS: "tools",
    pb.FEATURE_SKILLS: "skills (to do without a `skills` folder beside it, give it skills=[])",
    pb.FEATURE_FOLLOW_UPS: "follow-ups",
}


def check_pairing(
    task: pb.Task, harness: pb.HarnessDescription, engine: Engine, renderer: Renderer | None
) -> None:
    who = f"The task {task.key!r:.80}"
    if not task.prompt:
        raise InputError(f"{who} has no prompt. Give it one, or `talk` to its agent.")
    needs = set(_needs(task))
    if missing := needs - set(harness.supports):
        raise InputError(
            f"{who} has {_NEEDS[min(missing)]}, which the harness {harness.harness.id!r} "
            "does not support. Choose another harness."
        )
    for role in {m.role for m in (*task.prompt, *task.follow_ups) if m.images}:
        try:
            check_images(engine, renderer, role)
        except InputError as error:
            raise InputError(f"{who} has images. {error}") from None
    if renderer and (pb.FEATURE_TOOLS in needs or harness.uses_tools):
        renderer.check_tools()
    for hook in task.hooks:
        if hook.subject == pb.SUBJECT_TOOL_CALL and harness.acts_in_text:
            raise InputError(
                f"{task.class_name}.{hook.name} takes an rm.ToolCall, but the harness "
                f"{harness.harness.id!r} reads its actions from text. Take an rm.Response."
            )


def check_images(engine: Engine, renderer: Renderer | None, role: str) -> None:
    if renderer and not engine.takes_images:
        raise InputError(
            "This engine cannot turn images into tokens. Use `vllm`, `grpc` or a local model, "
            "or an engine without tokens, such as `chat`."
        )
    if renderer:
        renderer.check_images(role)


def _needs(task: pb.Task) -> Iterator[pb.Feature]:
    roles = [message.role for message in task.prompt]
    if roles[0] == "system":
        yield pb.FEATURE_SYSTEM_PROMPT
    if roles not in (["user"], ["system", "user"]):
        yield pb.FEATURE_HISTORY
    if any(message.images for message in (*task.prompt, *task.follow_ups)):
        yield pb.FEATURE_IMAGES
    if any(hook.kind == pb.HOOK_KIND_TOOL for hook in task.hooks):
        yield pb.FEATURE_TOOLS
    if task.skills:
        yield pb.FEATURE_SKILLS
    if task.follow_ups:
        yield pb.FEATURE_FOLLOW_UPS
