"""A container that comes and goes with a task's sandbox."""

from pathlib import Path
from typing import Self

import pydantic

from rollmesh import v1 as pb
from rollmesh.core import builds, settings, specs


class Sidecar(pydantic.BaseModel, extra="forbid", frozen=True):
    """Its fields are as a task's. It is idle until a hook starts something in it."""

    image: str | None = None
    dockerfile: str | None = None
    sandbox: dict[str, pydantic.JsonValue] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.image) == bool(self.dockerfile):
            raise ValueError("a sidecar needs an image or a dockerfile, and not both")
        specs.check_sidecar_spec(self._spec())
        return self

    def describe(self, name: str, folder: Path) -> pb.Sidecar:
        build = builds.describe_build(folder / self.dockerfile) if self.dockerfile else None
        return pb.Sidecar(name=name, image=self.image, build=build, spec=self._spec())

    def _spec(self) -> pb.SandboxSpec:
        return settings.build(pb.SandboxSpec, self.sandbox, "sandbox.")
