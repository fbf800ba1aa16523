"""An MCP server whose tools a task offers."""

from typing import Self

import pydantic

from rollmesh.core.specs import check_env


class McpServer(pydantic.BaseModel):
    """Put it in a field of a task. Give either `url` or `command`.

    A task's fields are stored with the run, so write a secret in `url` or `headers` as `${NAME}`.
    It is filled in from the taskset service's environment.
    """

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    url: str | None = pydantic.Field(default=None, pattern=r"^https?://\S+$")
    """A running server that speaks streamable HTTP, or SSE if its path ends in /sse."""
    sse: bool | None = None
    """With `url`, if its path misleads: whether it speaks SSE."""
    headers: dict[str, str] = pydantic.Field(default_factory=dict)
    """With `url`. Such as {"Authorization": "Bearer ${GITHUB_TOKEN}"}."""
    command: list[str] = pydantic.Field(default_factory=list)
    """A stdio server and its arguments. It runs in the episode's sandbox, after `setup`."""
    env: dict[str, str] = pydantic.Field(default_factory=dict)
    """With `command`. The agent can read these, so nothing is filled in."""
    only: list[str] | None = None
    """The tools to offer, by the server's names for them. Default: all."""
    prefix: str = pydantic.Field(default="", pattern=r"^[A-Za-z0-9_-]*$")
    """Goes before each tool's name, to keep two servers' tools apart."""

    @pydantic.model_validator(mode="after")
    def _check_kind(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("an McpServer needs a url or a command, and not both")
        if self.url and self.env:
            raise ValueError("env goes with a command. A server at a url takes headers")
        if self.command and self.headers:
            raise ValueError("headers go with a url. A command takes env")
        check_env(self.env)
        return self
