"""What the operator and a run may set."""

import json
import os
from contextlib import suppress
from typing import Any, Literal, TypeVar

import pydantic

from rollmesh.core.errors import NotReady, unknown
from rollmesh.core.plugins import validation_message

PREFIX = "ROLLMESH_KUBERNETES_"
M = TypeVar("M", bound=pydantic.BaseModel)


class Operator(pydantic.BaseModel, frozen=True):
    """Only the runtime service's environment sets these."""

    namespace: str = pydantic.Field(default="", pattern="^[a-z0-9-]{0,63}$")
    context: str | None = None
    python_image: str = "python:3.12-slim"
    waive_network_policy: bool = False
    bundle_claim: str = ""
    lifetime_seconds: int = pydantic.Field(default=86_400, gt=0, lt=2**31)
    schedule_seconds: float = pydantic.Field(default=300, gt=0, le=600)


class Toleration(pydantic.BaseModel, extra="forbid", frozen=True):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    tolerationSeconds: int | None = None


class Settings(pydantic.BaseModel):
    """A run's. The runtime service's environment gives their defaults."""

    image: str = pydantic.Field(default="python:3.12", min_length=1)
    """For a task that names none."""
    warm: int = pydantic.Field(default=0, ge=0, le=256)
    """Pods to keep ready for each image and size in use."""
    runtime_class: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    image_pull_secrets: list[str] = []


def from_environment(model: type[M]) -> M:
    """A misspelled variable is refused, since it may be the one that was to isolate sandboxes."""
    known = [PREFIX + name.upper() for name in (*Operator.model_fields, *Settings.model_fields)]
    for name in (name for name in os.environ if name.startswith(PREFIX) and name not in known):
        raise NotReady(str(unknown("variable of the runtime service", name, known)))
    values: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if text := os.environ.get(PREFIX + name.upper(), "").strip():
            values[name] = text
            if isinstance(field.default, dict | list):
                with suppress(ValueError):
                    values[name] = json.loads(text)
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        name = PREFIX + str(error.errors()[0]["loc"][0]).upper()
        raise NotReady(
            f"Correct {name} where the runtime service runs. Lists and tables are JSON. "
            f"{validation_message(error)}"
        ) from None
