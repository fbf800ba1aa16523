"""A task: one problem's data, and the behaviour that goes with it."""

import copy
from typing import Any, ClassVar, Self

import pydantic

from rollmesh import v1 as pb
from rollmesh.core import settings, specs
from rollmesh.core.errors import InputError, NoSuchField, unknown
from rollmesh.core.hooks import Hook
from rollmesh.core.messages import message_from_dict
from rollmesh.core.play import Seat, SeatName
from rollmesh.core.plugins import validation_message
from rollmesh.core.sidecar import Sidecar
from rollmesh.core.signatures import find_hooks


class Task(pydantic.BaseModel):
    """Subclass it with your own fields, and at least one `@reward` method.

    A subclass may also define `setup(self, sandbox)`, which runs before the agent, and
    `finalize(self, trace, sandbox)`, which runs after it on the same object. So do its
    `@tool`, `@intercept` and `@stop` methods. A field that holds a Toolset or an McpServer adds
    those tools. With `play(self, agents)`, the task itself decides which agents play, and on what.
    """

    model_config = pydantic.ConfigDict(
        extra="forbid",
        validate_assignment=True,
        validate_by_name=True,
        ser_json_inf_nan="constants",
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )
    __hooks__: ClassVar[tuple[Hook, ...]] = ()

    prompt: str | list[dict[str, Any]] = pydantic.Field(default_factory=list)
    """The user's message, or a list of messages as OpenAI's chat API takes them.

    Only a task that has `play`, or that `play` talks about, can do without.
    """
    system_prompt: str | None = None
    follow_ups: list[str | list[dict[str, Any]]] = pydantic.Field(default_factory=list)
    """What the user says next, each time that the agent has finished: text, or content parts."""
    skills: list[str] | None = None
    """Folders, counted from the taskset's file. Default: `skills` beside it, unless it is empty."""
    id: str | int | None = None
    """The task's key. Without one, the key is a hash of its content."""
    image: str | None = None
    """The container image that its sandbox should have."""
    dockerfile: str | None = None
    """Builds the image instead: the file, or its folder. It counts from the taskset's file."""
    sandbox: dict[str, pydantic.JsonValue] = pydantic.Field(default_factory=dict)
    """Such as {"memory_mb": 512, "network": ["pypi.org"]}. They apply where the run sets none."""
    sidecars: dict[str, Sidecar] = pydantic.Field(
        default_factory=dict, max_length=specs.MAX_SIDECARS
    )
    """More containers, such as a database, which the sandbox reaches by these names."""
    needs_shell: bool = False
    """Where the run's harness is `chat`, which runs no command, its agent gets `bash`."""
    capture_patch: bool | str = False
    """Put the agent's changes in `trace.info["patch"]`. Text names the repository's folder."""
    base_commit: str | None = None
    """What the patch is against. Default: the repository's commit after `setup`."""
    artifacts: list[str] = pydantic.Field(default_factory=list, max_length=100)
    """Files and folders of the sandbox to store with the run."""
    clean_grading: bool = False
    """Give rewards a fresh sandbox, with the artifacts and nothing else of the agent's."""
    limits: dict[str, int | float] = pydantic.Field(default_factory=dict)
    """Such as {"turns": 5}. They apply where the run sets none."""
    floor: pydantic.FiniteFloat = 0.0
    """The value of a reward that the policy kept from running."""
    floor_errors: bool = False
    """Give the floor, instead of failing the episode, when one of its own rewards raises."""
    seats: dict[SeatName, Seat] = pydantic.Field(default_factory=dict, max_length=256)
    """Those that its `play` uses. Default: one, named "agent"."""
    state: dict[str, pydantic.JsonValue] = pydantic.Field(default_factory=dict)
    """Notes that hooks leave for the rewards."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except pydantic.ValidationError as error:
            raise invalid_fields(type(self), error) from None

    # Tells pydantic not to route JSON through the method above, which only rewords errors.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.__hooks__ = find_hooks(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in type(self).model_fields:
            raise NoSuchField(
                f"{type(self).__name__} has no field {name!r}, so scoring would never see it. "
                f"Declare the field, or use self.state[{name!r}]."
            )
        super().__setattr__(name, value)

    @pydantic.field_validator("limits")
    @classmethod
    def _check_limits(cls, limits: dict[str, float]) -> dict[str, float]:
        settings.build(pb.Limits, limits, "limits.")
        return limits

    @pydantic.field_validator("sandbox")
    @classmethod
    def _check_sandbox(cls, sandbox: dict[str, Any]) -> dict[str, Any]:
        specs.check_spec(settings.build(pb.SandboxSpec, sandbox, "sandbox."))
        return sandbox

    @pydantic.field_validator("sidecars")
    @classmethod
    def _check_sidecars(cls, sidecars: dict[str, Sidecar]) -> dict[str, Sidecar]:
        specs.check_hostnames(sidecars)
        return sidecars

    @pydantic.field_validator("artifacts")
    @classmethod
    def _check_artifacts(cls, paths: list[str]) -> list[str]:
        for path in paths:
            specs.split_artifact(path)
        return paths

    def with_fields(self, **changes: Any) -> Self:
        """A copy that shares nothing with it."""
        return type(self)(**copy.deepcopy(dict(self) | changes))

    def prompt_messages(self) -> list[pb.Message]:
        """What the agent starts from."""
        if isinstance(self.prompt, str):
            messages = [pb.Message(role="user", content=self.prompt)]
        else:
            messages = [message_from_dict(row) for row in self.prompt]
        if self.system_prompt is None:
            return messages
        if messages and messages[0].role == "system":
            raise InputError("The prompt starts with a system message, so leave out system_prompt.")
        return [pb.Message(role="system", content=self.system_prompt), *messages]

    def follow_up_messages(self) -> list[pb.Message]:
        return [message_from_dict({"role": "user", "content": each}) for each in self.follow_ups]

    def prompt_tools(self) -> list[pb.Tool]:
        """For a recorded transcript: the tools that were on offer. Nothing runs them."""
        return []


def invalid_fields(cls: type[Task], error: pydantic.ValidationError) -> InputError:
    for problem in error.errors():
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            return unknown(f"{cls.__name__} field", str(problem["loc"][0]), cls.model_fields)
    return InputError(validation_message(error, f"{cls.__name__}."))
