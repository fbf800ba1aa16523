"""What a Pod's status means, and who is to blame for it."""

import re

from rollmesh.core.errors import InputError, NotReady, RollmeshError, SandboxDied, Unavailable
from rollmesh.runtime.kubernetes.api import Json

_KILLED = 137
_WILL_NOT_START = ("CreateContainerConfigError", "ErrImageNeverPull", "RunContainerError")
# The kubelet's and the registries' ways to say "not now". It tries again by itself.
_THROTTLED = re.compile("QPS exceeded|too ?many ?requests|rate exceeded|Service Unavailable", re.I)


def is_scheduled(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName"))


def is_running(pod: Json) -> bool:
    statuses = _statuses(pod)
    names = (container["name"] for container in pod["spec"]["containers"])
    return all("running" in statuses.get(name, {}).get("state", {}) for name in names)


def waiting_for(pod: Json) -> str:
    for condition in _conditions(pod, "PodScheduled", "False"):
        return _words(condition)
    for name, status in _statuses(pod).items():
        if waiting := status["state"].get("waiting"):
            return f"{name}: {_words(waiting)}"
    return "It gives no reason."


def interruption(pod: Json) -> Unavailable | None:
    """The cluster took the Pod away: an eviction, a preemption, a lost node, its deadline."""
    status = pod.get("status", {})
    reasons = [status] if status.get("reason") else _conditions(pod, "DisruptionTarget", "True")
    if reasons or pod["metadata"].get("deletionTimestamp"):
        why = _words(reasons[0]) if reasons else "It was deleted."
        return Unavailable(f"The Pod {pod['metadata']['name']} was stopped from outside. {why}")
    return None


def failure_to_start(pod: Json) -> RollmeshError | None:
    """None while it may yet start."""
    if error := interruption(pod):
        return error
    is_init = {container["name"] for container in pod["spec"]["initContainers"]}
    for name, status in _statuses(pod).items():
        waiting, ended = status["state"].get("waiting", {}), status["state"].get("terminated")
        reason, said, image = waiting.get("reason"), _words(waiting), _container(pod, name)["image"]
        if reason == "InvalidImageName":
            return InputError(f"{image!r} cannot name an image. {said}")
        if "ErrImagePull" in said and not _THROTTLED.search(said):
            return NotReady(
                f"Cannot pull the image {image!r}. Check its name, and runtime.image_pull_secrets. "
                f"{said}"
            )
        if reason in _WILL_NOT_START:
            return NotReady(f"The container {name} of {image!r} cannot start. {said}")
        if ended and name == "kit" and ended["exitCode"]:
            return NotReady(
                f"Cannot pack the Python of {image!r}. ROLLMESH_KUBERNETES_PYTHON_IMAGE must have "
                f"`ldd`, and `python3` 3.11 or later. {_words(ended)}"
            )
        if ended and name not in is_init:
            return NotReady(f"The container {name} of {image!r} ended at once. {_words(ended)}")
    return None


def ending(pod: Json, name: str) -> RollmeshError | None:
    """None while that container lives. Only its own limit of memory is the policy's doing."""
    if error := interruption(pod):
        return error
    if not (ended := _statuses(pod).get(name, {}).get("state", {}).get("terminated")):
        return None
    has_limit = "memory" in _container(pod, name).get("resources", {}).get("limits", {})
    # The reason alone may be left from a command that was killed long before.
    if has_limit and ended.get("reason") == "OOMKilled" and ended["exitCode"] == _KILLED:
        return SandboxDied("The sandbox is dead: it ran out of memory.")
    if not ended["exitCode"]:
        return Unavailable(f"The connection to the Pod {pod['metadata']['name']} was cut.")
    return Unavailable(
        f"The Pod {pod['metadata']['name']} was stopped from outside. {_words(ended)}"
    )


def _statuses(pod: Json) -> dict[str, Json]:
    status = pod.get("status", {})
    statuses = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return {each["name"]: each for each in statuses}


def _container(pod: Json, name: str) -> Json:
    containers: list[Json] = [*pod["spec"]["initContainers"], *pod["spec"]["containers"]]
    return next(each for each in containers if each["name"] == name)


def _conditions(pod: Json, kind: str, value: str) -> list[Json]:
    conditions = pod.get("status", {}).get("conditions", ())
    return [each for each in conditions if (each["type"], each["status"]) == (kind, value)]


def _words(state: Json) -> str:
    return ": ".join(filter(None, [state.get("reason"), state.get("message", "").strip()[-1000:]]))
