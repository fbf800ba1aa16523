"""Running an agent's program in the sandbox. An adapter only says how to start it."""

import abc
import json
import mimetypes
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self, cast

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.plugins import split_commas
from rollmesh.core.specs import check_env
from rollmesh.harness.agent import Agent, AgentCrashed, Feature, Harness

CODING_AGENT: frozenset[Feature] = frozenset(
    {"system_prompt", "images", "tools", "disabled_tools", "skills", "follow_ups"}
)
"""What most of them support: all but a prompt that has earlier turns in it."""
PATIENCE_MS = 2_000_000_000
"""For an agent's timeouts: 23 days, about the most that a JavaScript timer takes."""

_NO_TIMEOUT_SECONDS = 365 * 24 * 3600  # the coordinator keeps the agent's time
_SIGNALLED = range(129, 128 + 32)
_OWN_FAULTS = (132, 134, 135, 136, 139)  # illegal instruction, abort, bus, arithmetic, segfault
_TAIL_BYTES = 2000
_ANSWER_BYTES = 16 << 20
# Last, so that the bundle's node or python never hides the task's own.
_WITH_BUNDLE = ("sh", "-c", 'PATH="$PATH:$0/bin" exec "$@"')


@dataclass(frozen=True)
class Brief:
    """What an agent is to be told. Paths and URLs are as the sandbox sees them."""

    url: str
    """The gateway, without /v1."""
    key: str
    dialect: str
    """For an agent that speaks several: "chat", "responses" or "anthropic"."""
    model: str
    context: int
    """0 if it is not known."""
    mcp_url: str | None
    """Serves the task's tools, if it has any. It needs no header."""
    home: str
    bundle: str
    workdir: str
    has_skills: bool
    """They have been copied to the program's `skills_folder`."""
    system_prompt: str | None
    messages: Sequence[pb.Message]
    """This turn's, without the system prompt."""
    images: Sequence[str]
    """The files that hold their images."""
    turn: int
    """0 for the prompt, and then 1 for the first follow-up, which continues the conversation."""

    @property
    def prompt(self) -> str:
        return self.messages[-1].content

    def reserve(self, usual: int) -> int:
        """How many tokens to keep free. Agents' usual amounts would take all of a small context."""
        return min(usual, self.context // 4 or usual)


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    """Never with the prompt in it, which may be long, start with `-` or hold a NUL."""
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)
    """By their paths in the home. What is not text is written as JSON."""
    stdin: str = ""


class Program(Harness):
    """A harness whose agent is a program that calls the gateway."""

    needs_sandbox: ClassVar[bool] = True
    uses_tools: ClassVar[bool] = True
    supports: ClassVar[frozenset[Feature]] = frozenset()
    bundle: ClassVar[pb.Bundle | None] = None
    skills_folder: ClassVar[str] = "skills"
    """Where in its home the program looks for skills."""
    acts_in_text: ClassVar[bool] = False
    """It reads its actions from a reply's text, and not from tool calls."""
    answer_file: ClassVar[str] = ""
    """Where in its home the program leaves its final answer, if that is not its last reply."""
    gives_up_with: ClassVar[tuple[str, ...]] = ()
    """What the program says as it exits with an error that the model caused, which is scored."""

    env: dict[str, str] = pydantic.Field(default_factory=dict)
    """Variables for the program. They are stored with the run."""
    forward_env: tuple[str, ...] = ()
    """Variables to copy from the harness service's environment. They are not stored."""
    disabled_tools: tuple[str, ...] = ()
    skills: tuple[Path, ...] = ()
    """Folders of skills, besides the task's."""
    memory_mb: int = pydantic.Field(default=2048, ge=0, le=1 << 20)
    """For the program itself, on top of `sandbox.memory_mb`. Some reserve over 1,024 to start."""
    score_errors: bool = False
    """Score the episode, instead of failing it, when the program exits with an error."""

    @abc.abstractmethod
    def launch(self, brief: Brief) -> Launch:
        """Called for each turn."""

    @pydantic.field_validator("forward_env", "disabled_tools", "skills", mode="before")
    @classmethod
    def _split(cls, names: object) -> object:
        return split_commas(names)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        check_env(self.env)
        for setting in ("disabled_tools", "skills"):
            if getattr(self, setting) and setting not in self.supports:
                raise InputError(f"This agent cannot take harness.{setting}. Unset it.")
        if missing := ", ".join(name for name in self.forward_env if name not in os.environ):
            raise InputError(
                f"harness.forward_env names {missing}, which the harness service lacks."
            )
        for folder in self.skills:
            if not folder.is_dir():
                raise InputError(f"harness.skills names {folder}, which is not a folder.")
        return self

    def describe(self) -> pb.HarnessDescription:
        description = super().describe()
        description.MergeFrom(pb.HarnessDescription(uses_gateway=True, bundle=self.bundle))
        description.acts_in_text, description.memory_mb = self.acts_in_text, self.memory_mb
        description.disabled_tools.extend(self.disabled_tools)
        return description

    async def run(self, agent: Agent) -> None:
        start, sandbox = agent.start, agent.sandbox
        by_url = any(image.url for m in (*agent.prompt, *start.follow_ups) for image in m.images)
        if by_url and "history" not in self.supports:  # it gets only text and files
            raise InputError("This agent cannot take an image by its URL. Use a data: URL.")
        url = f"http://{await sandbox.tunnel(start.gateway.address)}"
        home = f"{start.sandbox.private_folder}/home"
        await sandbox.write(f"{home}/.rollmesh", "")  # makes the folder
        skills = [*self.skills, *map(Path, start.skills)]
        for folder in skills:
            own = folder.name if (folder / "SKILL.md").is_file() else ""
            await sandbox.upload(folder, f"{home}/{self.skills_folder}/{own}")
        system = [message.content for message in agent.prompt[:1] if message.role == "system"]
        number = 0
        async for turn in agent.turns():
            messages = turn[len(system) :] if number == 0 else turn
            brief = Brief(
                url=url,
                key=start.gateway.key,
                dialect=start.gateway.dialect,
                model=start.model,
                context=start.context,
                mcp_url=f"{url}/mcp/{start.gateway.key}" if agent.tools else None,
                home=home,
                bundle=start.sandbox.bundle_folder,
                workdir=sandbox.workdir,
                has_skills=bool(skills),
                system_prompt=system[0] if system else None,
                messages=messages,
                images=await _write_images(agent, messages, f"{home}/image-{number}"),
                turn=number,
            )
            try:
                await self._run_turn(agent, brief)
            except OSError as error:  # after the first turn, the model may have spoiled its home
                reason = "agent_error" if number else ""
                raise AgentCrashed(f"Cannot write the agent's files: {error}", reason) from None
            number += 1
        if self.answer_file:
            with suppress(OSError):  # the model did not get as far, or spoiled it
                answer = await sandbox.read(f"{home}/{self.answer_file}", max_bytes=_ANSWER_BYTES)
                agent.answer = answer.decode(errors="replace")

    async def _run_turn(self, agent: Agent, brief: Brief) -> None:
        launch, output = self.launch(brief), _Tail()
        for path, content in launch.files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            await agent.sandbox.write(f"{brief.home}/{path}", text)
        forwarded = {name: os.environ[name] for name in self.forward_env}
        result = await agent.sandbox.exec(
            [*_WITH_BUNDLE, brief.bundle, *launch.argv] if brief.bundle else launch.argv,
            env={"HOME": brief.home, "DO_NOT_TRACK": "1", **launch.env, **forwarded, **self.env},
            stdin=launch.stdin,
            stdout=cast(BinaryIO, output),
            merge_stderr=True,
            timeout=_NO_TIMEOUT_SECONDS,
        )
        if code := result.exit_code:
            said = output.data.decode(errors="replace").replace(brief.key, "[key]").strip()
            killed = code in _SIGNALLED and code not in _OWN_FAULTS
            scored = self.score_errors or any(words in said for words in self.gives_up_with)
            reason = "agent_killed" if killed else "agent_error" if scored else ""
            raise AgentCrashed(f"The agent exited with code {code}. It said: {said}", reason)


def toml(settings: Mapping[str, object]) -> str:
    """From dotted keys, and scalars or lists. A setting that is None is left out."""
    lines = (
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in settings.items()
        if value is not None
    )
    return "".join(lines).replace("\x7f", r"\u007f")  # TOML escapes it, and JSON does not


class _Tail:
    data = b""

    def write(self, data: bytes) -> None:
        self.data = (self.data + data)[-_TAIL_BYTES:]


async def _write_images(agent: Agent, messages: Sequence[pb.Message], stem: str) -> list[str]:
    paths: list[str] = []
    for image in (image for message in messages for image in message.images if image.data):
        paths.append(f"{stem}-{len(paths)}{mimetypes.guess_extension(image.media_type) or ''}")
        await agent.sandbox.write(paths[-1], image.data)
    return paths
